load("//tools:module.bzl", "module")

package(default_visibility = ["//visibility:private"])

cc_binary(
    name = "yoke",
    srcs = [
        "bench.c",
        "commands.c",
        "commands.h",
        "eval.c",
        "keygen.c",
        "main.c",
        "server.c",
        "train.c",
        "worker.c",
    ],
    data = ["//kernels/cuda"],
    visibility = ["//tests/gpu/check:__pkg__"],
    deps = [
        ":children",
        ":flags",
        ":progress",
        ":signals",
        "//proto:secret",
        "//server",
        "//server:leader",
        "//server:output",
        "//worker:scorer",
        "//worker:trainer",
        "//worker/bench",
        "//worker/client",
    ],
)

module(
    "children",
    deps = [
        "//base:clock",
        "//base:file",
    ],
)

module(
    "flags",
    visibility = ["//tests/fuzz:__pkg__"],
    deps = ["//job"],
)

module(
    "progress",
    deps = ["//server/lead"],
)

module(
    "signals",
    deps = ["//base:error"],
)
