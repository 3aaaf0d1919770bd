load("//tools:module.bzl", "module")

package(default_visibility = [
    "//cli:__subpackages__",
    "//proto:__pkg__",
    "//server:__subpackages__",
    "//tests:__subpackages__",
    "//worker:__subpackages__",
])

exports_files(
    ["task.h"],
    visibility = ["//worker/client:__pkg__"],  # It is part of yoke.h.
)

module(
    "job",
    srcs = [
        "document.c",
        "document.h",
        "keys.c",
        "keys.h",
        "schedule.c",
        "setting.c",
        "setting.h",
        "value.c",
        "value.h",
    ],
    hdrs = ["schedule.h"],
    deps = [
        "//base:codec",
        "//base:encoding",
        "//base:file",
        "//base:log",
        "//base:memory",
        "//base:optimizer",
        "//base:precision",
        "//third_party:yaml",
    ],
)

module(
    "hosts",
    deps = [":job"],
)

module(
    "order",
    deps = [
        ":job",
        ":work",
        "//base:random",
    ],
)

module(
    "figures",
    deps = [":work"],
)

module(
    "timeline",
    deps = [
        ":job",
        ":work",
        "//base:catalog",
    ],
)

module(
    "work",
    hdrs = [
        "spans.h",
        "task.h",
    ],
    deps = [
        ":job",
        "//base:arithmetic",
        "//base:moment",
    ],
)
