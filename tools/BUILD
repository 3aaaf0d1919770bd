sh_binary(
    name = "under_tsan",
    srcs = ["under_tsan.sh"],
    data = ["tsan.supp"],
)
