load("//tools:module.bzl", "module")

package(default_visibility = [
    "//cli:__pkg__",
    "//tests:__subpackages__",
    "//worker:__pkg__",
    "//worker/offline:__pkg__",
])

module(
    "engine",
    test_deps = ["//tests/support:engine_fixture"],
    test_tags = ["threaded"],
    deps = [
        ":multi_device",
        "//base:bitset",
        "//kernels/host:math",
        "//worker/client:loss_scale",
    ],
)

module(
    "device_pace",
    deps = ["//kernels:backend"],
)

module(
    "device_runner",
    deps = [
        ":sample_feed",
        ":warmup",
        "//base:clock",
        "//base:resource_limits",
    ],
)

module(
    "device_split",
    test_deps = ["//base:random"],
    deps = [
        "//job:batching",
        "//kernels:backend",
    ],
)

module(
    "gradient_reducer",
    deps = [
        "//base:thread",
        "//job:protocol_types",
        "//kernels/host:math",
        "//worker/graph:executor",
    ],
)

module(
    "multi_device",
    deps = [
        ":device_pace",
        ":device_runner",
        ":device_split",
        ":gradient_reducer",
        ":registered_memory",
        "//kernels/select:open_backend",
        "//worker:freezing",
    ],
)

module(
    "pass_planner",
    deps = [
        ":pass_sizes",
        "//worker:workload",
    ],
)

module(
    "pass_sizes",
    deps = [
        "//worker/graph:executor",
        "//worker/models:model",
    ],
)

module(
    "registered_memory",
    deps = [
        "//base:log",
        "//kernels:backend",
    ],
)

module(
    "sample_feed",
    deps = [
        "//kernels:backend",
        "//worker:workload",
        "//worker/data:loader",
    ],
)

module(
    "warmup",
    deps = [
        ":pass_planner",
        "//base:random",
    ],
)
