/* The pass planner compiles a device's programs before training, and chooses which runs next.
 *
 * A task can have any size, but a program is compiled for one size. So each kind of pass has
 * programs of several sizes (a yk_pass_sizes), and a task runs as a sequence of them. Sizes are
 * counted in slices if BatchNorm couples a slice's samples, and otherwise in samples. Sizes that do
 * not fit in memory are dropped, so `batch` never decides whether a job fits. If even the smallest
 * does not fit, the backward pass recomputes activations instead of keeping them.
 *
 * In a `reproducible` job, each task is one slice and runs as one pass. */
#pragma once

#include "worker/graph/executor.h"
#include "worker/workload.h"

typedef struct yk_pass_planner yk_pass_planner;

typedef struct {
    size_t total_bytes;    /* From --memory, or else the free memory. */
    size_t reserved_bytes; /* The part that is not available to the executor. */
    bool is_from_flag;     /* `total_bytes` came from --memory. */
} yk_memory_budget;

yk_status yk_pass_planner_create(const yk_workload *workload, yk_backend *backend,
                                 yk_memory_budget budget, yk_freezing frozen, yk_pass_planner **out,
                                 yk_error *err);
void yk_pass_planner_destroy(yk_pass_planner *planner); /* Accepts NULL. */

yk_memory_needs yk_pass_planner_memory_needs(const yk_pass_planner *planner);
/* How much of the budget the programs use. */
size_t yk_pass_planner_bytes(const yk_pass_planner *planner);
yk_recomputation yk_pass_planner_recomputation(const yk_pass_planner *planner);
/* "1 GiB in all: weights 20 MiB, ..." */
yk_short_string yk_pass_planner_memory_string(const yk_pass_planner *planner);

/* The programs by index, with those that train first. NULL past the last. */
yk_program *yk_pass_planner_program(const yk_pass_planner *planner, size_t index);

/* The program for the pass that starts `done` samples into a task, and that pass's size. Small
 * passes come first, so that the last one is long enough to overlap the pushes. */
const yk_program *yk_pass_planner_next(const yk_pass_planner *planner, const yk_task *task,
                                       uint64_t done, uint64_t *samples);
