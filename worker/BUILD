load("//tools:module.bzl", "module")

package(default_visibility = [
    "//cli:__pkg__",
    "//tests:__subpackages__",
])

module(
    "engine",
    test_deps = ["//tests/support:fixtures"],
    deps = [
        ":passes",
        "//kernels/select",
        "//worker/data:loader",
    ],
)

module(
    "passes",
    deps = [
        ":workload",
        "//worker/graph:executor",
    ],
)

module(
    "scorer",
    deps = [":engine"],
)

module(
    "trainer",
    deps = [
        ":engine",
        "//worker/client",
    ],
)

module(
    "workload",
    deps = [
        "//base:catalog",
        "//job:timeline",
        "//worker/data:split",
        "//worker/models:weights",
    ],
)
