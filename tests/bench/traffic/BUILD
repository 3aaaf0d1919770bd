# On request only: `tests/bench/run.sh kernel_bytes` builds and runs these.
package(default_testonly = True)

cc_library(
    name = "accesses",
    srcs = ["accesses.cc"],
    hdrs = ["accesses.h"],
    copts = [
        "-std=gnu++17",
        "-Wno-deprecated-declarations",
    ],
    tags = ["manual"],
    deps = ["//tests/gpu/fake_cuda:instrumented"],
    alwayslink = True,
)

cc_binary(
    name = "count",
    srcs = ["count.c"],
    linkopts = ["-Wl,--wrap=cudnnBackendExecute,--wrap=cublasGemmEx"],
    tags = ["manual"],
    deps = [
        ":accesses",
        "//worker/graph:program",
        "//worker/models:model",
    ],
)
