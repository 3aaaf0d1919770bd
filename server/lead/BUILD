load("//tools:module.bzl", "module")

package(default_visibility = ["//visibility:private"])

module(
    "lead",
    srcs = [
        "members.c",
        "rounds.c",
        "state.h",
    ],
    test_deps = ["//tests/support:fixtures"],
    visibility = [
        "//cli:__pkg__",
        "//server:__pkg__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":placement",
        "//base:catalog",
        "//base:pulse",
        "//job:timeline",
    ],
)

module(
    "placement",
    deps = ["//job"],
)
