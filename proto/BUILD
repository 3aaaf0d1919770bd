load("//tools:module.bzl", "module")

package(default_visibility = [
    "//datapath:__pkg__",
    "//proto/transport:__pkg__",
    "//server:__subpackages__",
    "//tests:__subpackages__",
    "//worker/client:__pkg__",
])

module(
    "address",
    deps = [":header_codec"],
)

module(
    "chunks",
    test_deps = [
        "//base:random",
        "//tests/support:fixtures",
    ],
    deps = [
        "//base:codec",
        "//base:dtype",
        "//base:memory",
        "//job:protocol_types",
        "//job:tensor_rules",
    ],
)

genrule(
    name = "generate_messages",
    srcs = ["yoke.proto"],
    outs = [
        "yoke.pb-c.c",
        "yoke.pb-c.h",
    ],
    cmd = "protoc-c --c_out=$(GENDIR) $<",
)

module(
    "header_codec",
    deps = [
        ":messages",
        "//base:bitset",
        "//base:commit_id",
        "//base:file",
        "//base:release",
        "//base:text",
    ],
)

cc_library(
    name = "messages",
    srcs = ["yoke.pb-c.c"],
    hdrs = ["yoke.pb-c.h"],
    deps = ["//third_party:protobuf_c"],
)

module(
    "lead_state_message",
    deps = [
        ":task_messages",
        "//base:refcounted_buffer",
    ],
)

module(
    "request_messages",
    deps = [
        ":header_codec",
        "//job:protocol_types",
    ],
)

module(
    "shard_map",
    deps = [
        ":chunks",
        "//base:catalog",
        "//proto/transport:socket",
    ],
)

module(
    "task_messages",
    deps = [
        ":header_codec",
        "//job:validation_scores",
    ],
)
