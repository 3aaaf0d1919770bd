load("//kernels/host:isa.bzl", "library_per_isa")
load("//tools:module.bzl", "module")

package(default_visibility = ["//visibility:private"])

module(
    "cpu",
    srcs = [
        "conv.c",
        "matmul.c",
        "onednn.c",
        "onednn.h",
    ],
    copts = ["-fopenmp"],
    visibility = [
        "//kernels/select:__pkg__",
        "//tests/conformance:__pkg__",
    ],
    deps = [
        ":ops",
        ":simd",
        "//kernels:host_memory",
        "//third_party:onednn",
    ],
)

module(
    "ops",
    hdrs = ["openmp.h"],
    deps = [
        "//kernels:backend",
        "//kernels/host:isa",
        "//third_party:openmp",
    ],
)

library_per_isa(
    "simd",
    srcs = [
        "activation.h",
        "batch_norm.c",
        "channel_ops.c",
        "depthwise.c",
        "embedding_lstm.c",
        "gemm_microkernel.h",
        "loss.c",
        "max_pool.h",
        "pointwise.c",
        "pool.c",
        "thin_conv.c",
        "vector.h",
        "weight_gradient.c",
        "winograd.c",
    ],
    copts = [
        "-ffp-contract=fast",
        "-fno-trapping-math",
        "-fopenmp",
    ],
    deps = [
        ":ops",
        "//base:arithmetic",
        "//kernels:dropout",
    ],
)
