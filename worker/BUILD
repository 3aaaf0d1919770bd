load("//tools:module.bzl", "module")

package(default_visibility = [
    "//cli/commands:__pkg__",
    "//tests:__subpackages__",
    "//worker/engine:__pkg__",
])

module(
    "freezing",
    deps = [":workload"],
)

module(
    "saved_model",
    deps = [
        "//job:model_record",
        "//worker/data/formats:value_range",
        "//worker/weights_files:state_dict",
    ],
)

module(
    "trainer",
    deps = [
        "//base:resource_limits",
        "//worker/client",
        "//worker/engine",
    ],
)

module(
    "workload",
    deps = [
        ":saved_model",
        "//base:catalog",
        "//job:batching",
        "//job:tensor_rules",
        "//worker/data:class_names",
        "//worker/data:dataset_split",
        "//worker/models:initial_weights",
    ],
)
