cc_binary(
    name = "yoke-gpu-check",
    srcs = glob([
        "*.c",
        "*.h",
    ]),
    data = [
        "baseline.py",
        "package_check.py",
        "speed.py",
        "workloads.py",
        "//cli:yoke",
    ],
    deps = [
        "//base:clock",
        "//job/file:load",
        "//kernels/select:open_backend",
        "//tests/conformance:case_runner",
        "//third_party:jansson",
        "//worker:freezing",
        "//worker/engine:pass_planner",
    ],
)
