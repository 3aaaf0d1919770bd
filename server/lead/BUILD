load("//tools:module.bzl", "module")

package(default_visibility = ["//visibility:private"])

module(
    "lead",
    test_deps = ["//tests/support:fixtures"],
    srcs = ["members.c", "rounds.c", "state.h"],
    visibility = ["//cli:__pkg__", "//server:__pkg__", "//tests:__subpackages__"],
    deps = [":placement", "//base:catalog", "//base:pulse", "//job:timeline"],
)

module("placement", deps = ["//job"])
