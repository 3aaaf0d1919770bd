load("//tools:module.bzl", "module")

package(default_visibility = ["//visibility:public"])

exports_files(
    [
        "status.h",
        "tensor.h",
    ],
    visibility = ["//worker/client:__pkg__"],  # They are part of yoke.h.
)

module("arithmetic")

module(
    "bitset",
    deps = [":memory"],
)

module(
    "refcounted_buffer",
    deps = [":memory"],
)

module(
    "catalog",
    deps = [
        ":dtype",
        ":memory",
        ":utf8",
    ],
)

module("clock")

module(
    "nonblocking_console",
    linkopts = ["-pthread"],
    deps = [
        ":arithmetic",
        ":error",
    ],
)

module(
    "dtype",
    copts = ["-O3"],
    deps = [":shape"],
)

module(
    "encoding",
    deps = [
        ":file",
        ":memory",
    ],
)

module(
    "error",
    hdrs = ["status.h"],
)

module(
    "file",
    deps = [":text"],
)

module(
    "mapping_guard",
    test_deps = [
        ":file",
        ":thread",
    ],
    test_tags = ["threaded"],
    deps = [":error"],
)

module(
    "dynamic_library",
    linkopts = ["-ldl"],
)

module(
    "log",
    deps = [":nonblocking_console"],
)

module(
    "proc_file",
    deps = [":file"],
)

module(
    "cgroup",
    deps = [
        ":arithmetic",
        ":proc_file",
        ":text",
    ],
)

module(
    "resource_limits",
    deps = [":cgroup"],
)

module(
    "memory",
    deps = [
        ":arithmetic",
        ":error",
    ],
)

module("commit_id")

module(
    "liveness_timer",
    deps = [":arithmetic"],
)

module(
    "precision",
    deps = [":tensor"],
)

module("random")

module(
    "safetensors",
    deps = [
        ":file",
        ":memory",
        ":refcounted_buffer",
        ":stored_tensor",
        "//third_party:jansson",
    ],
)

module(
    "shape",
    deps = [
        ":tensor",
        ":text",
    ],
)

module(
    "stored_tensor",
    deps = [":dtype"],
)

module(
    "streaming_copy",
    copts = ["-O3"],
    test_deps = [":random"],
    deps = [":arithmetic"],
)

module("tensor")

module("wide_vectors")

module(
    "text",
    linkopts = ["-lm"],
    deps = [
        ":arithmetic",
        ":error",
        ":utf8",
    ],
)

module(
    "shared_memory",
    deps = [
        ":refcounted_buffer",
        "//third_party:xxhash",
    ],
)

module(
    "thread_pool",
    test_tags = ["threaded"],
    deps = [
        ":memory",
        ":thread",
    ],
)

module(
    "thread",
    linkopts = ["-pthread"],
    deps = [
        ":clock",
        ":error",
    ],
)

module(
    "codec",
    deps = [":arithmetic"],
)

module("optimizer")

module(
    "utf8",
    deps = ["//third_party:utf8proc"],
)

module(
    "zip_archive",
    deps = [
        ":file",
        ":memory",
        "//third_party:zip",
    ],
)

module(
    "string_list",
    deps = [":memory"],
)

genrule(
    name = "generate_release",
    srcs = ["//:python/yoke/_version.py"],
    outs = ["release_text.c"],
    cmd = "sed -n 's/^__version__ = \\(.*\\)/const char yk_release[] = \\1;/p' $< > $@",
)

module(
    "release",
    srcs = ["release_text.c"],
)
