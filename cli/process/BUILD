load("//tools:module.bzl", "module")

package(default_visibility = ["//cli:__subpackages__"])

module(
    "argv",
    deps = [
        "//base:text",
        "//third_party:xxhash",
    ],
)

module(
    "children",
    deps = [
        "//base:clock",
        "//base:file",
        "//base:text",
    ],
)

module(
    "command_lines",
    deps = [
        ":argv",
        "//cli:command",
    ],
)

module(
    "lead_pipe",
    deps = [
        ":children",
        "//base:liveness_timer",
        "//cli:command",
    ],
)

module(
    "requeue",
    deps = [
        ":argv",
        "//base:log",
        "//cli:command",
    ],
)

module(
    "restart_policy",
    deps = ["//base:arithmetic"],
)

module(
    "signals",
    deps = ["//base:error"],
)

module(
    "supervisor",
    deps = [
        ":command_lines",
        ":lead_pipe",
        ":user_command",
    ],
)

module(
    "user_command",
    deps = [
        ":children",
        "//base:resource_limits",
        "//cli:flags",
        "//kernels/select:devices",
    ],
)
