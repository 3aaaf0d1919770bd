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

#include "worker/graph/bucket_traffic.h"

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

/* False if the backend cannot capture, if graphs have failed, or if the executor holds its limit of
 * graphs. */
bool yk_executor_can_capture(const yk_executor *executor);
/* Captures a program, so that its passes are replayed from now on. Call it between tasks, and only
 * if the executor can capture. The program must outlive the executor. If the device refuses, this
 * warns, and captures no more. */
yk_status yk_executor_capture(yk_executor *executor, const yk_program *program, bool *is_captured,
                              yk_error *err);
/* Zeroes the packed weights, between tasks. A graph that failed to pack them would otherwise seem
 * right in a check that repeats a task. */
yk_status yk_executor_erase_packed_weights(yk_executor *executor, yk_error *err);
/* Warns, and launches every kernel singly from now on. */
void yk_executor_stop_replaying(yk_executor *executor, const yk_error *why);

/* Gives host memory for the next pass's input ports, with the loss gradient filled in. With
 * `is_fed`, that of the samples is NULL. */
yk_status yk_executor_stage(yk_executor *executor, const yk_program *program, float loss_scale,
                            void *ports[YK_FIRST_OUTPUT_PORT], yk_error *err);
/* The staged pass's samples port, on the device. With `is_fed`, the caller fills it by copies on
 * YK_UPLOAD, after `stage` and before `send` or `run`. */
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
