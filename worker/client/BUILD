load("//tools:module.bzl", "module")

package(default_visibility = [
    "//cli:__pkg__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

module(
    "client",
    srcs = [
        "client_state.c",
        "client_state.h",
        "service_calls.c",
        "settings_calls.c",
        "task_calls.c",
    ],
    deps = [
        ":io_thread",
        "//base:random",
        "//job:sample_order",
        "//job:validation_scores",
    ],
    alwayslink = True,
)

cc_binary(
    name = "libyoke.so",
    linkopts = [
        "-Wl,-soname,libyoke.so",
        "-Wl,--version-script=$(location exports.lds)",
        "-Wl,--disable-new-dtags,-rpath,$$ORIGIN/yoke",  # For the copy that `yoke launch` makes.
    ],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [
        ":bulk_copy",
        ":client",
        ":loss_scale",
        "exports.lds",
    ],
)

module(
    "bulk_copy",
    copts = ["-O3"],
    deps = [
        "//base:arithmetic",
        "//base:random",
        "//base:streaming_copy",
        "//base:wide_vectors",
    ],
    alwayslink = True,
)

module(
    "hosted_gateway",
    deps = [
        "//base:resource_limits",
        "//datapath:gateway",
    ],
)

module(
    "io_thread",
    deps = [
        ":hosted_gateway",
        ":lead_call",
        ":overwriter",
        ":record_inbox",
        ":route",
        "//proto:request_messages",
        "//proto:task_messages",
        "//proto/transport:bandwidth_test",
        "//proto/transport:lead_connection",
    ],
)

module(
    "lead_call",
    deps = [
        "//base:memory",
        "//job:protocol_types",
    ],
)

module(
    "local_sgd",
    deps = [
        ":push_queue",
        "//job:batching",
        "//job:tensor_rules",
        "//kernels/host:update",
    ],
)

module(
    "loss_scale",
    deps = ["//base:error"],
    alwayslink = True,
)

# The public header is the same text that the project compiles, joined into one file.
genrule(
    name = "public_header",
    srcs = [
        "//base:status.h",
        "//base:tensor.h",
        "//job:task.h",
        "client.h",
    ],
    outs = ["yoke.h"],
    cmd = """{
        echo '#pragma once'
        grep -h '^#include <' $(SRCS) | sort -u
        printf '\\n#ifdef __cplusplus\\nextern "C" {\\n#endif\\n'
        for part in $(SRCS); do echo; grep -v '^#' "$$part"; done | cat -s
        printf '\\n#ifdef __cplusplus\\n}\\n#endif\\n'
    } > $@""",
    visibility = ["//visibility:public"],
)

module(
    "overwriter",
    deps = ["//proto/transport:data_connections"],
)

module(
    "push_queue",
    deps = [
        "//datapath:chunk_hyperparameters",
        "//datapath:gradient_buffer",
        "//datapath:push_encoder",
        "//job:protocol_types",
    ],
)

module(
    "record_inbox",
    deps = [
        "//base:memory",
        "//job:protocol_types",
    ],
)

module(
    "route",
    srcs = [
        "direct_route.c",
        "gateway_route.c",
    ],
    deps = [
        ":session",
        "//datapath:weight_puller",
    ],
)

module(
    "session",
    deps = [
        ":local_sgd",
        "//base:random",
        "//datapath:host_weights",
        "//job:batching",
    ],
)

# The simulator's mutants are edited copies of these files.
exports_files(
    [
        "gateway_route.c",
        "session.c",
    ],
    visibility = ["//tests/simulator:__pkg__"],
)
