load("//tools:module.bzl", "module")

package(default_visibility = [
    "//cli/launch:__pkg__",
    "//cli/launch/agent:__pkg__",
])

module(
    "file_stream",
    deps = [
        ":manifest",
        "//cli/launch/protocol:channel",
        "//server/checkpoint:model_names",
    ],
)

module(
    "input_cache",
    deps = [
        ":input_sender",
        ":workdir",
        "//base:log",
    ],
)

module(
    "input_sender",
    deps = [
        ":output_sender",
        "//worker/data/formats:cifar_variants",
        "//worker/data/image:image_listing",
        "//worker/weights_files:weights_paths",
    ],
)

module(
    "install_bundle",
    deps = [
        ":manifest",
        "//base:arithmetic",
        "//cli/process:argv",
        "//kernels/select:devices",
        "//kernels/select:search_paths",
    ],
)

module(
    "manifest",
    deps = [
        "//base:file",
        "//base:memory",
        "//base:text",
    ],
)

module(
    "output_receiver",
    deps = [
        ":output_sender",
        "//cli/process:requeue",
        "//proto/transport:job_key",
        "//server/output:output_folder",
    ],
)

module(
    "output_sender",
    deps = [
        ":file_stream",
        "//cli/launch/protocol:host_config",
        "//server/checkpoint:model_names",
    ],
)

module(
    "workdir",
    deps = ["//cli/launch/protocol:host_config"],
)
