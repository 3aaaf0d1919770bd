load("//tools:module.bzl", "module")

package(default_visibility = [
    "//tests:__subpackages__",
    "//worker/engine:__pkg__",
    "//worker/models:__pkg__",
])

module(
    "graph",
    srcs = [
        "autodiff.c",
        "fuse.c",
        "recompute.c",
        "registry.c",
    ] + glob(["ops/*.c"]),
    hdrs = [
        "registry.h",
        "transforms.h",
    ],
    deps = [
        "//base:memory",
        "//kernels:backend",
    ],
)

module(
    "buckets",
    deps = [":graph"],
)

module(
    "bucket_traffic",
    deps = [":program"],
)

module(
    "captured_program",
    deps = [":program"],
)

module(
    "executor",
    deps = [
        ":bucket_traffic",
        ":captured_program",
        ":port_set",
        "//base:log",
    ],
)

module(
    "planner",
    test_deps = ["//base:random"],
    deps = [
        "//base:memory",
        "//kernels:backend",
    ],
)

module(
    "port_set",
    deps = [":program"],
)

module(
    "program",
    deps = [
        ":buckets",
        ":planner",
    ],
)
