/* This module opens a backend for each device that devices.h found. It is the only product code
 * that knows all the backends. */
#pragma once

#include "kernels/cuda/plugin.h"
#include "kernels/select/devices.h"

/* For a GPU, YOKE_TUNING_TIME limits the time spent on timing algorithms, and YOKE_CUDA_KERNELS
 * may name the kind of our own kernels to use, untested. */
yk_status yk_device_open(const yk_devices *devices, size_t index, const yk_device_config *config,
                         yk_backend **out, yk_error *err);

/* Connects the backends of all the devices for direct sums. A failure says why that is impossible,
 * and leaves the backends usable. */
yk_status yk_device_reduce_open(const yk_devices *devices, yk_backend *const *backends,
                                int64_t deadline_ms, yk_device_reduce **out, yk_error *err);

/* Times a kernel that `backend` prepared, by itself and on random operands. Only for GPUs. */
yk_status yk_device_time_kernel(const yk_devices *devices, yk_backend *backend,
                                const yk_kernel *kernel, yk_kernel_timing *out, yk_error *err);
