load("//tools:module.bzl", "module")

package(default_visibility = ["//visibility:private"])

module(
    "bench",
    visibility = ["//cli:__pkg__"],
    deps = [
        ":outline",
        ":pace",
        "//base:log",
        "//job",
        "//worker/client",
    ],
)

module(
    "outline",
    visibility = ["//cli:__pkg__"],
    deps = ["//base:catalog"],
)

module(
    "pace",
    deps = [
        "//base:arithmetic",
        "//base:error",
    ],
)
