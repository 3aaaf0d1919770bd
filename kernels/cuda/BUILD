load("@cuda//:found.bzl", "TOOLKITS")
load("//tools:module.bzl", "module")
load(":plugin.bzl", "cuda_plugin")

package(default_visibility = ["//visibility:private"])

# The tests compile these same files against fake CUDA, in tests/gpu/fake_cuda.
exports_files(
    glob([
        "*.c",
        "**/*.cu",
        "**/*.cuh",
    ]),
    visibility = ["//tests/gpu:__subpackages__"],
)

cc_library(
    name = "plugin",
    hdrs = [
        "plugin.h",
        "tuning_config.h",
    ],
    visibility = [
        "//kernels/select:__pkg__",
        "//tests/gpu:__subpackages__",
    ],
    deps = [
        "//base:file",
        "//kernels:backend",
    ],
)

module(
    "algorithm_cache",
    deps = [
        "//base:file",
        "//base:random",
    ],
)

# nvcc is slow, so the kernels depend on these alone.
cc_library(
    name = "device_headers",
    textual_hdrs = glob([
        "**/*.cuh",
    ]) + [
        "launchers.h",
        "rnn_kernels.h",
        "trial_kernels.h",
        "weights_type.h",
    ],
    deps = [
        "//kernels:backend",
        "//kernels:dropout",
    ],
)

cc_library(
    name = "headers",
    textual_hdrs = glob([
        "*.h",
        "**/*.cuh",
    ]),
    visibility = ["//tests/gpu:__subpackages__"],
    deps = [
        ":algorithm_cache",
        ":plugin",
        "//base:dynamic_library",
        "//base:memory",
        "//base:thread",
        "//kernels:dropout",
        "//kernels/reference:kernel_check",
    ],
)

[cuda_plugin(major, toolkit) for major, toolkit in TOOLKITS.items()]

# Empty where there is no toolkit.
filegroup(
    name = "cuda",
    srcs = ["libyoke_cuda%s.so" % major for major in TOOLKITS],
    visibility = ["//visibility:public"],
)
