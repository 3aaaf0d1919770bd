load("//tools:module.bzl", "module")

package(default_visibility = ["//visibility:private"])

module(
    "devices",
    visibility = ["//cli:__pkg__"],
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
