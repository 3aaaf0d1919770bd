load("//tools:module.bzl", "module")

package(default_visibility = ["//cli:__pkg__"])

cc_library(
    name = "commands",
    srcs = [
        "bench.c",
        "eval.c",
        "find_lr.c",
        "keygen.c",
        "plan.c",
        "predict.c",
        "server.c",
        "status.c",
        "train.c",
        "worker.c",
    ],
    deps = [
        ":weights_argument",
        "//cli/launch/protocol:host_config",
        "//cli/print:generated_text",
        "//cli/print:json_line",
        "//cli/print:plan_report",
        "//cli/print:progress",
        "//cli/print:top_classes",
        "//cli/process:requeue",
        "//cli/process:restart_policy",
        "//cli/process:supervisor",
        "//proto/transport:status_query",
        "//server/lead_io:lead_process",
        "//server/report:lr_sweep_plot",
        "//server/report:report_thread",
        "//worker:trainer",
        "//worker/bench:paced_worker",
        "//worker/offline:evaluator",
        "//worker/offline:lr_finder",
        "//worker/offline:speed_test",
    ],
)

module(
    "weights_argument",
    deps = [
        "//cli:command",
        "//worker:saved_model",
    ],
)
