load("//tools:module.bzl", "unit_test")

unit_test(
    "conformance_test",
    srcs = [
        "cases.c",
        "cases.h",
    ],
    deps = [
        "//base:random",
        "//kernels/cpu",
        "//kernels/reference",
        "//worker/graph",
    ],
)

unit_test(
    "gradient_test",
    deps = [
        "//base:random",
        "//kernels/reference",
        "//worker/graph:executor",
    ],
)
