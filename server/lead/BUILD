load("//tools:module.bzl", "module")

package(default_visibility = [
    "//cli/print:__pkg__",
    "//server:__subpackages__",
])

_PUBLIC_HEADERS = [
    "action_types.h",
    "config.h",
    "event_types.h",
    "status.h",
]

# The headers of the other modules here are private, since all of them expose state.h.
module(
    "lead",
    srcs = glob(
        [
            "**/*.c",
            "**/*.h",
        ],
        exclude = _PUBLIC_HEADERS + [
            "lead.c",
            "lead.h",
            "lead_test.c",
        ],
    ),
    hdrs = _PUBLIC_HEADERS,
    test_deps = ["//tests/support:fixtures"],
    deps = [
        "//base:catalog",
        "//base:liveness_timer",
        "//job:batching",
        "//job:validation_scores",
        "//server/lead/cost:batch_split",
        "//server/lead/cost:chunk_placement",
        "//server/lead/cost:cost_model",
        "//server/lead/cost:diagnosis",
    ],
)

# The simulator's mutants are edited copies of these files.
exports_files(
    [
        "cluster/membership.c",
        "cluster/recovery.c",
        "cluster/shard_planning.c",
        "steps/job_end.c",
        "steps/round_metrics.c",
        "steps/rounds.c",
        "steps/snapshot_schedule.c",
    ],
    visibility = ["//tests/simulator:__pkg__"],
)
