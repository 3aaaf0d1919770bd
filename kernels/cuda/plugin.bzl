"""This macro builds the CUDA backend with one toolkit, as libyoke_cudaMAJOR.so."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

# Code for sm_X0 runs on every sm_XY, and our kernels use nothing that came in between. The PTX is
# for the cards that are not listed.
_ARCHITECTURES = {
    "12": ["60", "70", "80", "90"],
    "13": ["75", "80", "90", "100", "120"],
}

HOST_SOURCES = [
    "conv.c",
    "conv_plan.c",
    "cuda_backend.c",
    "cuda_device.c",
    "depthwise_choice.c",
    "fault_notes.c",
    "kernel_variants.c",
    "launch_graph.c",
    "lstm.c",
    "lstm_choice.c",
    "matmul.c",
    "nccl_reduce.c",
    "ops.c",
    "plugin.c",
    "registration.c",
    "rnn_plan.c",
    "self_test.c",
    "self_test_problem.c",
    "trial.c",
    "tuner.c",
    "weights_type.c",
]

DEVICE_SOURCES = [
    "column_sum.cu",
    "depthwise.cu",
    "loss.cu",
    "norm_backward.cu",
    "norm_forward.cu",
    "pointwise.cu",
    "pool.cu",
    "reorder.cu",
    "channel_ops.cu",
    "embedding.cu",
    "lstm_cells.cu",
    "rnn_kernels.cu",
    "trial_kernels.cu",
    "plain/depthwise.cu",
    "plain/elementwise.cu",
    "plain/norm_pool.cu",
    "plain/sums.cu",
]

def _nvcc(ctx):
    source = ctx.file.src
    headers = [dep[CcInfo].compilation_context.headers for dep in ctx.attr.deps]
    outputs = [ctx.actions.declare_file(ctx.label.name + ending) for ending in [".pic.o", ".ptxas"]]
    flags = ["-gencode=arch=compute_%s,code=sm_%s" % (sm, sm) for sm in ctx.attr.architectures]
    flags += ["-gencode=arch=compute_90,code=compute_90", "-std=c++17", "--extended-lambda", "-O3", "-I."]
    flags += ["-ccbin=" + ctx.attr.host_compiler, "-Xptxas=-v", "-Xfatbin=-compress-all", "-Wno-deprecated-gpu-targets"]
    flags.append("-Xcompiler=-fPIC,-fno-exceptions,-fno-threadsafe-statics")
    ctx.actions.run_shell(
        inputs = depset([source], transitive = headers),
        outputs = outputs,
        command = 'log=$1; shift; "$@" 2>"$log" || { cat "$log" >&2; exit 1; }',
        arguments = [outputs[1].path, ctx.attr.nvcc] + flags + ["-c", source.path, "-o", outputs[0].path],
        use_default_shell_env = True,
        mnemonic = "Nvcc",
        progress_message = "Compiling %s for %s" % (source.short_path, ", ".join(ctx.attr.architectures)),
    )
    return [DefaultInfo(files = depset(outputs[:1]))]

_nvcc_object = rule(
    implementation = _nvcc,
    attrs = {
        "src": attr.label(allow_single_file = [".cu"]),
        "deps": attr.label_list(providers = [CcInfo]),
        "nvcc": attr.string(),
        "host_compiler": attr.string(),
        "architectures": attr.string_list(),
    },
)

# buildifier: disable=unnamed-macro
def cuda_plugin(major, toolkit):
    """Defines the library. Each object has ptxas's report beside it, which the tests read.

    Args:
      major: "12" or "13".
      toolkit: its entry in TOOLKITS.
    """
    objects = []
    for source in DEVICE_SOURCES:
        objects.append("cuda%s/%s" % (major, source[:-len(".cu")]))
        _nvcc_object(
            name = objects[-1],
            src = source,
            architectures = _ARCHITECTURES[major],
            nvcc = toolkit["nvcc"],
            host_compiler = toolkit["host_compiler"],
            deps = [":device_headers"],
        )
    cc_library(
        name = "backend" + major,
        srcs = [name for name in HOST_SOURCES if toolkit["has_nccl"] or name != "nccl_reduce.c"] + objects,
        copts = ["-Wno-deprecated-declarations"],  # cuDNN 9.0 needs the handle that 9.8 deprecates.
        linkopts = [toolkit[name] for name in ["cudart", "cublas", "cudnn"]] + ["-lrt"],
        visibility = ["//tests/gpu:__pkg__"],
        deps = [":headers", "@cuda//:headers" + major],
        alwayslink = True,
    )
    cc_binary(
        name = "libyoke_cuda%s.so" % major,
        linkopts = ["-Wl,--version-script=$(location exports.lds)", "-Wl,--no-undefined"],
        linkshared = True,
        deps = ["backend" + major, "exports.lds"],
    )
