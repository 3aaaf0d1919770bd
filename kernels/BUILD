load("//tools:module.bzl", "module")

package(default_visibility = ["//kernels:__subpackages__"])

module(
    "backend",
    hdrs = [
        "link.h",
        "op.h",
    ],
    visibility = [
        "//kernels:__subpackages__",
        "//tests:__subpackages__",
        "//worker:__pkg__",
        "//worker/graph:__pkg__",
    ],
    deps = [
        "//base:dtype",
        "//base:precision",
    ],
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
