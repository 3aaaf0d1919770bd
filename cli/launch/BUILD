load("//tools:module.bzl", "module")

package(default_visibility = ["//cli:__subpackages__"])

cc_library(
    name = "launch",
    srcs = ["launch.c"],
    deps = [":job_controller"],
)

module(
    "agent_connection",
    deps = [
        ":remote_shell",
        "//base:nonblocking_console",
        "//cli/launch/transfer:file_stream",
    ],
)

module(
    "host_pool",
    deps = [
        ":agent_connection",
        "//cli/launch/agent:host_processes",
        "//cli/launch/doctor:port_check",
        "//cli/launch/transfer:output_receiver",
        "//cli/process:restart_policy",
        "//cli/process:signals",
    ],
)

module(
    "interfaces",
    deps = [
        "//base:arithmetic",
        "//cli/launch/doctor:findings",
    ],
)

module(
    "job_controller",
    deps = [
        ":host_pool",
        "//cli:command",
    ],
)

module(
    "remote_shell",
    deps = [
        ":slurm",
        "//cli:flags",
        "//cli/launch/transfer:install_bundle",
    ],
)

module(
    "slurm",
    deps = [
        "//base:arithmetic",
        "//base:clock",
        "//cli/process:argv",
        "//cli/process:children",
        "//job/file:hosts_file",
    ],
)
