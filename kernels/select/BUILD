load("//tools:module.bzl", "module")

package(default_visibility = ["//visibility:private"])

module(
    "devices",
    visibility = ["//cli:__subpackages__"],
    deps = [
        ":stack",
        "//base:log",
    ],
)

module(
    "driver",
    deps = [
        "//base:library",
        "//kernels:backend",
    ],
)

module(
    "folders",
    visibility = ["//cli/launch:__pkg__"],  # It copies the GPU backends.
    deps = ["//base:file"],
)

module(
    "libraries",
    deps = [
        ":folders",
        "//base:library",
    ],
)

module(
    "select",
    visibility = [
        "//tests:__subpackages__",
        "//worker:__pkg__",
    ],
    deps = [
        ":devices",
        "//base:machine",
        "//kernels/cpu",
        "//kernels/cuda:plugin",
        "//kernels/reference",
    ],
)

module(
    "stack",
    deps = [
        ":driver",
        ":libraries",
    ],
)
