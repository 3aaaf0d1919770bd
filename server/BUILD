load("//tools:module.bzl", "module")

package(default_visibility = ["//visibility:private"])

_USERS = [
    "//cli:__pkg__",
    "//tests:__subpackages__",
]

module(
    "control",
    deps = [
        ":door",
        "//proto:roster",
        "//server/lead",
    ],
)

module(
    "door",
    deps = [
        "//base:clock",
        "//base:log",
        "//proto:socket",
    ],
)

module(
    "feeds",
    deps = [
        ":door",
        ":shard",
        "//base:pulse",
        "//proto:credit",
    ],
)

module(
    "leader",
    visibility = _USERS,
    deps = [
        ":control",
        ":output",
        ":saver",
        ":server",
    ],
)

module(
    "optimizer",
    deps = [
        "//job",
        "//kernels/host:math",
    ],
)

module(
    "output",
    visibility = _USERS,
    deps = [
        "//server/lead",
        "//third_party:jansson",
    ],
)

module(
    "saver",
    deps = [
        "//base:bitset",
        "//base:safetensors",
        "//proto:lanes",
    ],
)

module(
    "server",
    visibility = _USERS,
    deps = [
        ":feeds",
        "//proto:uplink",
    ],
)

module(
    "shard",
    test_deps = ["//tests/support:fixtures"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":optimizer",
        "//base:bitset",
        "//job:timeline",
        "//proto:roster",
    ],
)
