cc_binary(
    name = "isolate_runtime",
    srcs = ["isolate_runtime.c"],
)

sh_binary(
    name = "under_tsan",
    srcs = ["under_tsan.sh"],
    data = ["tsan.supp"],
)
