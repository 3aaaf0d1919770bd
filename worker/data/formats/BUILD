load("//tools:module.bzl", "module")

package(default_visibility = [
    "//cli/launch/transfer:__pkg__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

module(
    "array",
    srcs = [
        "idx.c",
        "npy.c",
    ],
    deps = [
        "//base:dtype",
        "//base:file",
    ],
)

module(
    "cifar_variants",
    deps = [
        "//base:file",
        "//base:string_list",
    ],
)

module(
    "gzip",
    deps = [
        "//base:file",
        "//base:memory",
        "//third_party:zlib",
    ],
)

module(
    "npz",
    deps = [
        ":mapped_file",
        "//base:zip_archive",
        "//third_party:zlib",
    ],
)

module(
    "source",
    srcs = [
        "cifar.c",
        "image_folder.c",
        "labelled_arrays.c",
        "text_file.c",
    ],
    copts = ["-O3"],
    deps = [
        ":array",
        ":cifar_variants",
        ":npz",
        "//base:encoding",
        "//base:resource_limits",
        ":mapped_file",
        "//base:wide_vectors",
        "//base:zip_archive",
        "//job",
        "//third_party:xxhash",
        "//worker/data/image:image_listing",
        "//worker/data/image:precheck",
        ":pickle",
    ],
)

module(
    "value_range",
    deps = ["//worker/data:dataset_split"],
)

module(
    "mapped_file",
    deps = [":gzip"],
)

module(
    "pickle",
    deps = [
        "//base:string_list",
        "//base:utf8",
        ":array",
    ],
)
