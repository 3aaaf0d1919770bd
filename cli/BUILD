load("//tools:module.bzl", "module")

package(default_visibility = [
    "//cli:__subpackages__",
    "//tests:__subpackages__",
])

cc_binary(
    name = "yoke",
    srcs = ["main.c"],
    data = ["//kernels/cuda"],
    # For the copy that `yoke launch` makes. Unlike a RUNPATH, it serves the libraries' own needs too.
    linkopts = ["-Wl,--disable-new-dtags,-rpath,$$ORIGIN/../lib/yoke"],
    visibility = ["//visibility:public"],
    deps = [
        "//base:release",
        "//cli/commands",
        "//cli/launch",
        "//cli/launch/agent",
        "//cli/launch/doctor",
    ],
)

module(
    "flags",
    deps = [
        "//job",
        "//job/file:load",
    ],
)

module(
    "scaling_forecast",
    deps = [
        "//job/file:hosts_file",
        "//server:memory_estimate",
        "//server/lead/cost:cost_model",
    ],
)

module(
    "command",
    deps = [
        ":flags",
        "//cli/process:signals",
        "//server/output:output_folder",
        "//worker/client",
        "//worker/engine",
    ],
)
