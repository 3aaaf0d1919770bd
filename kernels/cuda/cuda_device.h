/* This module holds the state of one GPU, which all the files of the CUDA backend share, and checks
 * the results of their calls to NVIDIA's libraries. */
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

#include "base/file.h"
#include "kernels/backend.h"

typedef struct {
    yk_backend backend;
    int ordinal, sm_major;
    yk_device_config config;
    cudaStream_t streams[YK_STREAM_COUNT];
    cudnnHandle_t cudnn; /* Both work on YK_COMPUTE. */
    cublasHandle_t cublas;
    yk_path cache;                  /* The file of algorithm_cache.h. Empty if there is none. */
    bool may_capture;               /* The cache has been found to have no note against graphs. */
    struct yk_self_test *self_test; /* NULL for optimized kernels, untested. */
    struct yk_tuner *tuner;         /* NULL if algorithms are not timed. */
    yk_span cublas_workspace;       /* For captured launches. Zeroed until the first capture. */
    cudaEvent_t marker, ticks[2];
    cudaEvent_t time_marks[2]; /* The start and the end, for `mark_time`. */
    double seconds;            /* The GPU's clock at ticks[0]. */

    /* A permanent failure. Every later call returns it without calling CUDA, even to free memory,
     * because that would wait for a GPU that may never finish. */
    yk_status status;
    yk_error error;
    cudaError_t cuda_error; /* The last that CUDA returned. */
    bool has_hung;
} yk_cuda_device;

/* Backend functions call this before they call CUDA. It returns the permanent failure if there is
 * one, and otherwise makes this GPU current, which CUDA tracks per thread. */
yk_status yk_cuda_device_enter(yk_cuda_device *device, yk_error *err);

/* The same, but calls CUDA only if this thread last entered another GPU. It is for the frequent
 * calls that name a stream or an event, and launch no kernel directly. */
yk_status yk_cuda_device_resume(yk_cuda_device *device, yk_error *err);

/* Makes this GPU current even if it has failed. Use it instead of cudaSetDevice. */
cudaError_t yk_cuda_device_make_current(const yk_cuda_device *device);

/* Adds the GPU's name to a failure, and makes the failure permanent unless it is YK_NO_MEMORY. */
yk_status yk_cuda_device_fail(yk_cuda_device *device, yk_status status, yk_error *err);

/* Each turns the result of a call into a status, through yk_cuda_device_fail. */
yk_status yk_cuda_device_check_cuda(yk_cuda_device *device, cudaError_t result, const char *call,
                                    yk_error *err);
yk_status yk_cuda_device_check_cudnn(yk_cuda_device *device, cudnnStatus_t result, const char *call,
                                     yk_error *err);
yk_status yk_cuda_device_check_cublas(yk_cuda_device *device, cublasStatus_t result,
                                      const char *call, yk_error *err);

/* These expect `device` and `err` in scope. */
#define TRY_CUDA(call, ...) YK_TRY(yk_cuda_device_check_cuda(device, call(__VA_ARGS__), #call, err))
#define TRY_CUDNN(call, ...)                                                                       \
    YK_TRY(yk_cuda_device_check_cudnn(device, call(__VA_ARGS__), #call, err))
#define TRY_CUBLAS(call, ...)                                                                      \
    YK_TRY(yk_cuda_device_check_cublas(device, call(__VA_ARGS__), #call, err))
