/* Combines the tensor traffic of a worker's devices, so that the worker pulls and pushes each
 * tensor only once. The reducer gives each device a yk_tensor_io, whose calls work like this:
 *
 *     fetch      The first device to need a tensor borrows it, or fetches it into shared pinned
 *                memory. Every device uploads it from there.
 *     merge      With a yk_device_reduce, such as NCCL, the devices sum each bucket onto one of
 *                them, which downloads it. That device changes from bucket to bucket.
 *     deliver    Without one, every device downloads its gradient, and the last to do so adds them.
 *
 * The device whose download will hold a tensor's total is the one that borrows the gradient buffer.
 * Each device calls from its own thread, and the outer yk_tensor_io gets one call at a time. */
#pragma once

#include "job/task.h"
#include "kernels/device_reduce.h"
#include "worker/graph/executor.h"

typedef struct yk_gradient_reducer yk_gradient_reducer;

/* `device_reduce` may be NULL. It and the catalog must outlive the reducer. */
yk_status yk_gradient_reducer_create(const yk_catalog *catalog, size_t devices,
                                     yk_device_reduce *device_reduce, yk_gradient_reducer **out,
                                     yk_error *err);
void yk_gradient_reducer_destroy(yk_gradient_reducer *reducer); /* Accepts NULL. */

/* Starts a task, in which device d computes `parts[d]`. `outer_io` must have both `borrow`
 * calls. */
void yk_gradient_reducer_open(yk_gradient_reducer *reducer, const yk_task *parts,
                              const yk_tensor_io *outer_io);
yk_tensor_io yk_gradient_reducer_io(yk_gradient_reducer *reducer, size_t device);

/* Stops the task: later fetches and deliveries return YK_ABORTED. A device that fails must call
 * this before it abandons the task, because its terms in the remaining sums are garbage. */
void yk_gradient_reducer_close(yk_gradient_reducer *reducer);
