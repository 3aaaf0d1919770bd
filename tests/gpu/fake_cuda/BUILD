load(":fake_cuda.bzl", "fake_cuda_libraries")

package(
    default_testonly = True,
    default_visibility = ["//tests/gpu:__pkg__"],
)

cc_binary(
    name = "libcopy_counter.so",
    srcs = ["copy_counter.c"],
    copts = [
        "-fno-builtin",
        "-U_FORTIFY_SOURCE",
    ],
    linkshared = True,
)

cc_library(
    name = "counts",
    hdrs = ["counts.h"],
)

# tests/gpu/test_mutants.py shows that the tests catch each of these, or test_self_test.py that a
# worker does.
fake_cuda_libraries(mutants = {
    "no_stream_wait": {
        "source": "cuda_backend.c",
        "edit": "/cudaStreamWaitEvent/,/cudaEventWaitDefault/d",
    },
    "no_cublas_workspace": {
        "source": "launch_graph.c",
        "edit": "/TRY_CUBLAS(cublasSetWorkspace/d",
    },
    "no_barrier": {
        "source": "column_sum.cu",
        "header": "tile.cuh",
        "edit": "/All have written/d",
    },
    "no_barrier_between_folds": {
        "source": "column_sum.cu",
        "header": "tile.cuh",
        "edit": "/have been folded/d",
    },
    "convert_ignores_layout": {
        "source": "reorder.cu",
        "edit": "s/row . columns + column/column * rows + row/",
    },
    "norm_ignores_activation": {
        "source": "norm_forward.cu",
        "edit": "s/activated(p.activation, z)/z/",
    },
    "sum_is_refused": {
        "source": "column_sum.cu",
        "edit": "s/return sum_parts(by_part.*/return by_part.shape.rank ? cudaErrorLaunchOutOfResources : cudaSuccess;/",
    },
    "workspace_too_small": {
        "source": "column_sum.cu",
        "edit": "s/parts > 1 ? sizeof(float) . parts . dim(desc->inputs.0., 1)/& - 4/",
    },
    "no_weight_transpose": {
        "source": "weights_type.c",
        "edit": "s/YK_CHANNELS_LAST/YK_ROW_MAJOR/",
    },
    "no_matrix_transpose": {
        "source": "matmul.c",
        "edit": "s/? CUBLAS_OP_T/? CUBLAS_OP_N/",
    },
    "tf32_in_fp32": {
        "source": "conv_plan.c",
        "edit": "s/!conv->limits.tf32/false/",
    },
    "no_unregister": {
        "source": "registration.c",
        "edit": "s/cudaHostUnregister(memory.at) != cudaSuccess/false/",
    },
    "no_known_numbers": {
        "source": "registration.c",
        "edit": "s/memcmp(sent, returned, bytes) == 0/bytes > 0/",
    },
    "no_card_for_nccl": {
        "source": "nccl_reduce.c",
        "edit": "/cudaSetDevice.group->ordinals.0/d",
    },
})
