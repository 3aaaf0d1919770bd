load("//tools:module.bzl", "module")

module(
    "formulas",
    srcs = [
        "image_formulas.c",
        "text_formulas.c",
    ],
    deps = ["//kernels:dropout"],
)

module(
    "kernel_check",
    visibility = [
        "//kernels/cuda:__pkg__",
        "//tests/conformance:__pkg__",
    ],
    deps = [
        ":formulas",
        "//base:memory",
    ],
)

module(
    "reference",
    visibility = [
        "//kernels/select:__pkg__",
        "//tests:__subpackages__",
        "//worker/graph:__pkg__",
    ],
    deps = [
        ":formulas",
        "//kernels:host_memory",
    ],
)
