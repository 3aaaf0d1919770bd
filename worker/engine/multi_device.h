/* Runs a task on all of a worker's devices, each computing a part of it that follows its speed. The
 * first device uses the caller's thread, and each other device has its own. */
#pragma once

#include "kernels/select/devices.h"
#include "worker/engine/device_runner.h"

typedef struct {
    yk_devices devices;
    int threads; /* For the CPU backend. 0: one for each core. */
    /* For each device. 0: the free memory. On the CPU, the limit is for the whole process. */
    size_t memory_bytes;
    yk_interrupt interrupt; /* Polled between passes, and while waiting for a device. */
} yk_engine_config;

typedef struct yk_multi_device yk_multi_device;

yk_status yk_multi_device_create(const yk_workload *workload, const yk_engine_config *config,
                                 yk_multi_device **out, yk_error *err);
void yk_multi_device_destroy(yk_multi_device *multi); /* Accepts NULL. */

bool yk_multi_device_uses(const yk_multi_device *multi, yk_precision precision);
/* Logs each device's settings, and how the devices sum their gradients. */
void yk_multi_device_log_settings(const yk_multi_device *multi);

/* As yk_engine_pin and yk_engine_unpin. */
void yk_multi_device_pin(yk_multi_device *multi, void *bytes, size_t size_bytes);
void yk_multi_device_unpin(yk_multi_device *multi, const void *bytes);

/* Whether the devices can copy directly to and from this host memory. */
bool yk_multi_device_can_reach(const yk_multi_device *multi, const void *bytes, size_t size_bytes);

/* Plans again if the task's stage freezes different tensors. After a failure, destroy `multi`. */
yk_status yk_multi_device_prepare(yk_multi_device *multi, const yk_task *task, yk_error *err);

/* Every device has stopped when this returns. `multi` can run more tasks after YK_ABORTED, and
 * after YK_NO_MEMORY once yk_multi_device_shrink has been called. */
yk_status yk_multi_device_run(yk_multi_device *multi, const yk_device_task *device_task,
                              const yk_tensor_io *io, yk_totals *totals, yk_error *err);
yk_status yk_multi_device_shrink(yk_multi_device *multi, yk_error *err);
