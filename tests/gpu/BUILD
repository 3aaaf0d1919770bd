load("@cuda//:found.bzl", "TOOLKITS")
load("//tools:module.bzl", "module", "unit_test")

package(default_testonly = True)

module(
    "emulation",
    data = ["//tests/gpu/fake_cuda"],
    deps = [
        "//base:dynamic_library",
        "//tests/gpu/fake_cuda:counts",
        "//tests/support:check",
    ],
)

module(
    "emulated_engine",
    deps = [
        ":emulation",
        "//tests/support:engine_fixture",
    ],
)

unit_test(
    "conformance_test",
    deps = [
        ":emulation",
        "//kernels/select:open_backend",
        "//tests/conformance:case_runner",
    ],
)

unit_test(
    "engine_test",
    deps = [":emulated_engine"],
)

unit_test(
    "fault_test",
    tags = ["threaded"],
    deps = [":emulated_engine"],
)

unit_test(
    "lent_memory_test",
    tags = ["threaded"],
    deps = [":emulated_engine"],
)

unit_test(
    "replay_test",
    deps = [":emulated_engine"],
)

[
    cc_test(
        name = "planning%s_test" % major,
        size = "small",
        srcs = ["planning_test.c"],
        copts = ["-Wno-deprecated-declarations"],
        linkopts = ["-Wl,--wrap=cudnnBackendSetAttribute"] + [
            "-Wl,-rpath," + toolkit[name].rpartition("/")[0]
            for name in [
                "cublas",
                "cudnn",
            ]
        ],
        tags = ["nvidia"],
        deps = [
            "//kernels/cuda:backend" + major,
            "//tests/conformance:case_runner",
            "//tests/support:check",
        ],
    )
    for major, toolkit in TOOLKITS.items()
]

unit_test(
    "tuning_test",
    deps = [
        ":emulation",
        "//kernels/select:open_backend",
        "//tests/conformance:case_runner",
        "//tests/support:engine_fixture",
    ],
)

unit_test(
    "multi_gpu_test",
    tags = ["threaded"],
    deps = [":emulated_engine"],
)
