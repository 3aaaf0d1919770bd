load("//tools:module.bzl", "module")
load(":isa.bzl", "library_per_isa")

package(default_visibility = ["//visibility:private"])

module(
    "isa",
    visibility = ["//kernels:__subpackages__"],
)

module(
    "math",
    test_deps = ["//base:random"],
    visibility = [
        "//server:__subpackages__",
        "//worker:__pkg__",
    ],
    deps = [
        ":isa",
        ":math_loops",
    ],
)

library_per_isa(
    "math_loops",
    srcs = [
        "math.h",
        "math_loops.c",
    ],
    copts = [
        "-ffp-contract=off",
        "-fopenmp-simd",
    ],
    deps = [],
)
