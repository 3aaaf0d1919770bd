load("//tools:module.bzl", "module")

package(default_visibility = [
    "//tests/bench:__subpackages__",
    "//worker:__pkg__",
    "//worker/engine:__pkg__",
])

module(
    "initial_weights",
    deps = [
        ":model",
        "//base:random",
        "//base:stored_tensor",
    ],
)

module(
    "model",
    srcs = [
        "cnn.c",
        "image_layers.c",
        "layers.c",
        "lstm.c",
        "mlp.c",
        "mobilenet_efficientnet.c",
        "resnet.c",
    ],
    hdrs = ["layers.h"],
    deps = [
        "//job",
        "//worker/graph",
    ],
)
