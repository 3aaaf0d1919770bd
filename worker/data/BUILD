load("//tools:module.bzl", "module")

package(default_visibility = [
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

module(
    "class_names",
    deps = [
        "//base:string_list",
        "//third_party:jansson",
    ],
)

module(
    "loader",
    test_deps = ["//tests/support:fixtures"],
    test_tags = ["threaded"],
    deps = [
        ":dataset_split",
        "//base:clock",
        "//base:resource_limits",
        "//base:thread",
        "//job:sample_order",
    ],
)

module(
    "dataset_split",
    test_deps = ["//tests/support:fixtures"],
    deps = [
        "//base:catalog",
        "//base:mapping_guard",
        "//base:streaming_copy",
        "//worker/data/formats:source",
        "//worker/data/image:image_listing",
        "//worker/data/image:preprocess",
    ],
)
