/* This module chooses the build of Yoke's CUDA backend, and the copies of NVIDIA's libraries, that
 * work with a host's GPUs and its driver.
 *
 *                  cards            driver    cuDNN
 *     CUDA 13      sm_75 and up     580       any 9
 *     CUDA 12      sm_60 to sm_90   525       any 9, but 9.10 at most below sm_75 */
#pragma once

#include "kernels/select/cuda_libraries.h"
#include "kernels/select/nvidia_driver.h"

typedef struct {
    yk_path build, cublas, cudnn;
    yk_path nccl; /* May be empty. */
} yk_cuda_library_set;

/* A set of GPUs that one build serves. Start from a zeroed one. */
typedef struct {
    const yk_gpu *oldest, *newest;
    yk_cuda_library_set libraries; /* The newest that suit every GPU of the set. */
} yk_gpu_set;

/* Adds a GPU to the set, if one build and the host's libraries suit it and all those before it.
 * Otherwise the set is unchanged, and the failure names the first thing that is missing. The worker
 * and `yoke doctor` both decide by this function. */
yk_status yk_gpu_set_add(yk_gpu_set *set, const yk_gpu *gpu, int driver_version,
                         const yk_libraries *libraries, yk_error *err);
