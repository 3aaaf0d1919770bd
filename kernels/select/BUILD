load("//tools:module.bzl", "module")

module(
    "select",
    visibility = ["//worker:__pkg__"],
    deps = ["//kernels/cpu", "//kernels/reference"],
)
