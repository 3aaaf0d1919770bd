load("//tools:module.bzl", "module", "unit_test")

module(
    "case_runner",
    srcs = [
        "cases.c",
        "operands.c",
    ],
    hdrs = [
        "cases.h",
        "operands.h",
    ],
    visibility = ["//tests/gpu:__subpackages__"],
    deps = [
        "//base:random",
        "//kernels/reference:kernel_check",
        "//worker/graph",
    ],
)

unit_test(
    "conformance_test",
    deps = [
        ":case_runner",
        "//kernels/cpu",
        "//kernels/reference",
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
