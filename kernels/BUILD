load("//tools:module.bzl", "module")

package(default_visibility = ["//kernels:__subpackages__"])

module(
    "backend",
    hdrs = ["op.h"],
    visibility = [
        "//kernels:__subpackages__",
        "//tests:__subpackages__",
        "//worker/graph:__pkg__",
    ],
    deps = ["//base:dtype"],
)

module(
    "dropout",
    deps = [
        ":backend",
        "//base:random",
    ],
)

module(
    "pages",
    deps = [
        ":backend",
        "//base:machine",
        "//base:memory",
    ],
)
