cc_binary(
    name = "load_samples",
    srcs = ["load_samples.c"],
    deps = [
        "//worker:workload",
        "//worker/data:loader",
    ],
)

cc_binary(
    name = "rates",
    srcs = ["rates.c"],
    deps = [
        "//base:clock",
        "//base:log",
        "//base:memory",
        "//base:text",
        "//base:thread_pool",
        "//kernels/host:codec",
        "//kernels/host:optimizer",
    ],
)
