load("//tools:module.bzl", "unit_test")

unit_test(
    "simulator_test",
    deps = [
        "//server:shard",
        "//server/lead",
        "//tests/support:fixtures",
        "//tests/support:toy",
        "//worker/client:session",
    ],
)
