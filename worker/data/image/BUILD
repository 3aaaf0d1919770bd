load("//tools:module.bzl", "module")

package(default_visibility = [
    "//cli/launch/transfer:__pkg__",
    "//cli/print:__pkg__",
    "//tests:__subpackages__",
    "//worker/data:__pkg__",
    "//worker/data/formats:__pkg__",
])

module(
    "crop",
    deps = [
        "//base:random",
        "//job",
    ],
)

module(
    "cut",
    copts = ["-O3"],
    test_deps = [
        ":resampler",
        "//base:shape",
    ],
    deps = [
        ":crop",
        "//base:tensor",
        "//base:wide_vectors",
    ],
)

module(
    "decoder",
    srcs = [
        "bmp.c",
        "gif.c",
        "jpeg.c",
        "netpbm.c",
        "png.c",
        "tiff.c",
        "webp.c",
    ],
    deps = [
        ":exif",
        ":format_detection",
        ":resampler",
        "//third_party:gif",
        "//third_party:jpeg",
        "//third_party:png",
        "//third_party:tiff",
        "//third_party:webp",
    ],
)

module(
    "exif",
    deps = ["//base:file"],
)

module(
    "format_detection",
    deps = ["//base:file"],
)

module(
    "image_listing",
    deps = [
        ":format_detection",
        "//base:string_list",
    ],
)

module(
    "photo_file",
    deps = [
        ":decoder",
        "//base:mapping_guard",
    ],
)

module(
    "precheck",
    deps = [
        ":photo_file",
        "//base:resource_limits",
        "//base:string_list",
        "//base:thread",
    ],
)

module(
    "preprocess",
    copts = ["-O3"],
    deps = [
        ":cut",
        ":photo_file",
        "//base:shape",
    ],
)

module(
    "resampler",
    copts = ["-O3"],
    test_deps = ["//base:random"],
    deps = [
        ":crop",
        "//base:memory",
        "//base:wide_vectors",
    ],
)
