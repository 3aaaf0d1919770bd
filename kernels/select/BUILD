load("//tools:module.bzl", "module")

module(
    "select",
    visibility = ["//worker:__pkg__"],
    deps = [
        "//base:machine",
        "//kernels/cpu",
        "//kernels/reference",
    ],
)
