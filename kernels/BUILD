load("//tools:module.bzl", "module")

package(default_visibility = ["//kernels:__subpackages__"])

module(
    "backend",
    srcs = ["op.c"],
    hdrs = [
        "device_reduce.h",
        "op.h",
    ],
    visibility = [
        "//kernels:__subpackages__",
        "//tests:__subpackages__",
        "//worker:__subpackages__",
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
    "host_memory",
    deps = [
        ":backend",
        "//base:memory",
        "//base:resource_limits",
    ],
)
