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
        "plan.c",
        "server.c",
        "status.c",
        "train.c",
        "worker.c",
    ],
    data = ["//kernels/cuda"],
    visibility = ["//tests/gpu/check:__pkg__"],
    deps = [
        ":children",
        ":flags",
        ":outlook_report",
        ":progress",
        ":script",
        ":signals",
        "//job:hosts",
        "//proto:inquiry",
        "//proto:secret",
        "//server",
        "//server:leader",
        "//server:output",
        "//server/pictures",
        "//third_party:jansson",
        "//worker:scorer",
        "//worker:stopwatch",
        "//worker:trainer",
        "//worker/bench",
        "//worker/bench:outline",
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
    "outlook",
    deps = [
        "//job:hosts",
        "//server/lead:lineup",
    ],
)

module(
    "outlook_report",
    deps = [":outlook"],
)

module(
    "progress",
    deps = ["//server/lead"],
)

module(
    "script",
    deps = [
        ":children",
        ":flags",
        "//base:machine",
        "//kernels/select:devices",
    ],
)

module(
    "signals",
    deps = ["//base:error"],
)
