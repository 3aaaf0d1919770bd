/* The executor runs programs on a backend. It allocates all the device's memory once: the weights,
 * their packed copies, the sums of a task's contributions, one arena that every program shares, and
 * two sets of ports, so that one pass's samples can be uploaded while the previous pass computes.
 *
 * A task is one or more passes, and then a finish:
 *
 *     stage ─ fill the ports ─ run      the first pass fetches each bucket as it reaches it
 *     stage ─ fill the ports ─ run      the last delivers each bucket as it completes
 *     stage ─ fill the ports ─ send     optional: the next task's first pass, ahead of time
 *     finish
 *
 * A contribution is what a task pushes for a parameter: a gradient, or a BatchNorm statistic.
 * After any failure, including one in a yk_tensor_io call,
 * call yk_executor_abandon before the next task. */
#pragma once

#include "worker/graph/program.h"

/* The callbacks that supply weights and take contributions, in host memory. The bytes pass through
 * the executor's own pinned memory, unless a callback lends memory that the device can copy
 * directly. */
typedef struct {
    void *context;
    yk_status (*fetch)(void *context, size_t parameter, void *into, yk_error *err);
    /* The callee may change `values`, which stays valid until the next task. */
    yk_status (*deliver)(void *context, size_t parameter, void *values, yk_error *err);
    /* May be NULL. Enqueues on YK_DOWNLOAD the addition of a bucket's `sums` to the other devices',
     * and sets `*is_here` if this device will hold the total and deliver it. `bucket` counts the
     * task's merges from 0. `sums` is floats, with garbage between the parameters, and may be
     * empty. The call may block, since the device has been given all its kernels by then. */
    yk_status (*merge)(void *context, size_t bucket, yk_span sums, bool *is_here, yk_error *err);

    /* These may be NULL, and may leave `*at` NULL to lend nothing for a parameter. Lent weights
     * replace `fetch`, and must stay valid until the task is finished or abandoned. A contribution
     * is downloaded to the lent address, which `deliver` then gets as `values`. If
     * neighbouring parameters are lent in the layout of buckets.h, they must lie in one registered
     * region, and the padding between them is copied too. */
    yk_status (*borrow_weights)(void *context, size_t parameter, const void **at, yk_error *err);
    yk_status (*borrow_gradient)(void *context, size_t parameter, void **at, yk_error *err);
} yk_tensor_io;

typedef struct {
    bool is_first, is_last;
} yk_pass;

typedef struct {
    double loss, correct;
    /* The device's time from the task's first kernel to its last. It is measured only with
     * `shared_weights`, on a backend that can, and is otherwise 0. */
    double seconds;
} yk_executor_totals;

/* The memory that a set of programs needs. The programs must all have the same parameters. */
typedef struct {
    size_t arena_bytes, parameter_bytes, packed_bytes, port_bytes[YK_PORT_COUNT];
    size_t workspace_bytes; /* The most of the arena that any one kernel takes. */
    bool is_fed; /* The caller uploads the samples, so their port has no pinned memory. */
} yk_memory_needs;

void yk_memory_needs_include(yk_memory_needs *needs, const yk_program *program);
size_t yk_memory_needs_bytes(const yk_memory_needs *needs, yk_place place);

typedef struct yk_executor yk_executor;

/* `graph` is the graph of any of the programs. `shared_weights` is zeroed, or is pinned memory of
 * yk_parameter_bytes into which several executors fetch, each parameter at the same offset for
 * all. */
yk_status yk_executor_create(yk_backend *backend, const yk_graph *graph,
                             const yk_memory_needs *needs, yk_span shared_weights,
                             yk_executor **out, yk_error *err);
void yk_executor_destroy(yk_executor *executor); /* Accepts NULL. */

/* Captures a program, so that its passes are replayed from now on. Call it between tasks. The
 * device forgets its weights. The program must outlive the executor. It is not captured if the
 * backend cannot capture, or if the executor holds its limit of graphs. If the device refuses, this
 * warns, and captures no more. */
yk_status yk_executor_capture(yk_executor *executor, const yk_program *program, bool *is_captured,
                              yk_error *err);
/* Warns, and launches every kernel singly from now on. */
void yk_executor_stop_replaying(yk_executor *executor, const yk_error *why);

/* Gives host memory for the next pass's input ports, with the loss gradient filled in. With
 * `is_fed`, that of the samples is NULL. */
yk_status yk_executor_stage(yk_executor *executor, const yk_program *program, float loss_scale,
                            void *ports[YK_FIRST_OUTPUT_PORT], yk_error *err);
/* The staged pass's samples port, on the device. With `is_fed`, the caller fills it by copies on
 * YK_UPLOAD, between `stage` and `run`. */
yk_span yk_executor_samples(const yk_executor *executor);
/* Uploads the staged ports now, instead of in `run`. */
yk_status yk_executor_send(yk_executor *executor, yk_error *err);
yk_status yk_executor_run(yk_executor *executor, yk_pass pass, const yk_tensor_io *io,
                          yk_error *err);

/* Delivers the contributions downloaded so far, and says whether the last pass is still running. */
yk_status yk_executor_poll(yk_executor *executor, const yk_tensor_io *io, bool *is_busy,
                           yk_error *err);

/* Waits for the device, delivers what is left, and sums the task's output ports. */
yk_status yk_executor_finish(yk_executor *executor, const yk_tensor_io *io,
                             yk_executor_totals *scores, yk_error *err);
const float *yk_executor_logits(const yk_executor *executor); /* The last pass's, once finished. */
yk_status yk_executor_abandon(yk_executor *executor, yk_error *err);

/* Other devices wait for each of a task's merges, so call this before abandoning a task. It makes
 * the merges that remain. `program` is any training program, since all have the same order. */
yk_status yk_executor_merge_remaining(yk_executor *executor, const yk_program *program,
                                      const yk_tensor_io *io, yk_error *err);
