load("//tools:module.bzl", "module")

package(default_visibility = ["//visibility:private"])

module(
    "pictures",
    visibility = ["//cli:__pkg__"],
    deps = [
        ":follower",
        ":report",
        "//base:log",
        "//base:thread",
    ],
)

module(
    "paths",
    visibility = ["//server:__pkg__"],
    deps = ["//base:file"],
)

# Reading.

module(
    "follower",
    deps = [
        ":board",
        ":bulletin",
        ":history",
        ":tail",
    ],
)

module(
    "tail",
    deps = [":crc"],
)

module(
    "crc",
    deps = ["//base:file"],
)

module(
    "fields",
    deps = [
        "//base:file",
        "//third_party:jansson",
    ],
)

module(
    "entry",
    deps = [
        ":fields",
        "//job",
    ],
)

module(
    "series",
    deps = [":entry"],
)

module(
    "history",
    deps = [
        ":series",
        "//base:arithmetic",
    ],
)

module(
    "bulletin",
    deps = [":entry"],
)

# Writing.

module(
    "board",
    deps = [
        ":crc",
        ":entry",
        ":paths",
        "//base:clock",
        "//base:memory",
    ],
)

module(
    "report",
    deps = [
        ":chart",
        ":members",
        ":page",
        ":paths",
        "//base:clock",
    ],
)

module(
    "sweep_plot",
    visibility = ["//cli:__pkg__"],
    deps = [
        ":axis",
        ":page",
        "//base:file",
        "//job:sweep",
    ],
)

module(
    "page",
    srcs = ["style_sheet.c"],
    deps = [":html"],
)

genrule(
    name = "style_sheet",
    srcs = ["report.css"],
    outs = ["style_sheet.c"],
    cmd = "echo \"const char yk_style_sheet[] = {$$(od -A n -v -t d1 $< | sed -E 's/[0-9]+/&,/g') 0};\" >$@",
)

module(
    "chart",
    deps = [
        ":axis",
        ":bulletin",
        ":html",
        ":series",
    ],
)

module(
    "axis",
    deps = ["//base:arithmetic"],
)

module(
    "members",
    deps = [
        ":bulletin",
        ":history",
        ":html",
    ],
)

module(
    "html",
    deps = ["//base:text"],
)
