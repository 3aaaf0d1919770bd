load("//tools:module.bzl", "module")

package(default_visibility = [
    "//tests:__subpackages__",
    "//worker:__pkg__",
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
    "gzip",
    deps = [
        "//base:file",
        "//base:memory",
        "//third_party:zlib",
    ],
)

module(
    "loader",
    test_deps = ["//tests/support:fixtures"],
    test_tags = ["threaded"],
    deps = [
        ":split",
        "//base:clock",
        "//base:thread",
        "//job:order",
    ],
)

module(
    "split",
    copts = ["-O3"],
    deps = [
        ":array",
        ":gzip",
        "//job",
        "//third_party:xxhash",
    ],
)
