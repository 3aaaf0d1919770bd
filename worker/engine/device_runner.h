/* A device runner plans one device's memory, and runs tasks on that device pass by pass. */
#pragma once

#include "worker/graph/executor.h"
#include "worker/workload.h"

typedef struct {
    const yk_workload *workload;
    size_t memory_bytes; /* 0: the free memory. On the CPU, the limit is for the whole process. */
    yk_interrupt interrupt; /* Polled between passes. */
    /* Pinned memory that several devices fetch weights into. Zeroed for a single device. If it is
     * set, the runner also measures the device's speed. */
    yk_span shared_weights;
    /* The initial setting. Its list must stay valid until yk_device_runner_freeze. */
    yk_freezing frozen;
} yk_device_runner_config;

typedef struct {
    yk_task task;
    yk_task next; /* Its data is prefetched, unless its count is 0. */
    float loss_scale;
} yk_device_task;

typedef struct yk_device_runner yk_device_runner;

/* Allocates all that tasks will need. The backend and the workload must outlive the runner. */
yk_status yk_device_runner_create(yk_backend *backend, const yk_device_runner_config *config,
                                  yk_device_runner **out, yk_error *err);
void yk_device_runner_destroy(yk_device_runner *runner); /* Accepts NULL. */

/* For example, "passes of up to 64 samples, recomputing each block". */
yk_short_string yk_device_runner_string(const yk_device_runner *runner);
/* A breakdown of the memory in use. */
yk_short_string yk_device_runner_memory_string(const yk_device_runner *runner);

/* How long a task would take, by the warm-up's timings. Only for a runner with `shared_weights`. */
double yk_device_runner_seconds(const yk_device_runner *runner, const yk_task *task);
/* The time that the last task took on the device, for such a runner. 0 if the backend cannot tell.
 */
double yk_device_runner_measured_s(const yk_device_runner *runner);

/* Allocates nothing. After a failure, call yk_device_runner_abandon. */
yk_status yk_device_runner_run(yk_device_runner *runner, const yk_device_task *device_task,
                               const yk_tensor_io *io, yk_totals *totals, yk_error *err);

/* Ends a task that failed, or in which this device has no part. The device still joins the task's
 * sums, since the other devices wait for it. Fails if the device itself has failed. */
yk_status yk_device_runner_abandon(yk_device_runner *runner, const yk_tensor_io *io, yk_error *err);

/* Plans again for a stage that freezes different tensors. Call it between tasks. */
yk_status yk_device_runner_freeze(yk_device_runner *runner, yk_freezing frozen, yk_error *err);

/* Plans again with smaller passes. On entry, `err` describes the out-of-memory failure. */
yk_status yk_device_runner_shrink(yk_device_runner *runner, yk_error *err);
