/* This header declares the one symbol that libyoke_cuda12.so and libyoke_cuda13.so export. They are
 * loaded at run time, so a host without a GPU needs none of NVIDIA's libraries. This header needs
 * none of NVIDIA's headers. */
#pragma once

#include "kernels/cuda/tuning_config.h"
#include "kernels/device_reduce.h"

/* The plugin and the program must agree on this value. Raise the first number for any change to the
 * interface that the operator count and the struct sizes would not show. */
#define YK_CUDA_INTERFACE                                                                          \
    ((uint64_t)3 << 48 | (uint64_t)YK_OP_COUNT << 32 | sizeof(yk_kernel_desc) << 16 |              \
     (sizeof(yk_backend) + sizeof(yk_backend_vtable)))

typedef struct {
    double seconds;
    yk_short_string algorithm;
} yk_kernel_timing;

typedef struct {
    uint64_t interface;
    yk_status (*open)(int ordinal, const yk_device_config *config, const yk_tuning_config *tuning,
                      yk_backend **out, yk_error *err);
    /* Times a prepared kernel by itself, on random operands. */
    yk_status (*time_kernel)(yk_backend *, const yk_kernel *, yk_kernel_timing *out, yk_error *err);
    /* Connects idle backends through NCCL, and tests by `deadline_ms` that their sums are correct.
     * `nccl` is a handle from dlopen. This slot is NULL in a build that had no nccl.h. */
    yk_status (*open_reduce)(void *nccl, yk_backend *const *backends, size_t count,
                             int64_t deadline_ms, yk_device_reduce **out, yk_error *err);
} yk_cuda_plugin;

extern const yk_cuda_plugin yk_cuda;
