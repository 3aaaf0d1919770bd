/* The programs that a worker prepares before step one, and which of them runs next.
 *
 * A share can be of any size, and a program is for one size. So each kind of pass has a ladder,
 * whose unit is a slice when BatchNorm couples its samples, and otherwise one sample. Rungs that do
 * not fit in memory are left off, which is why the batch never decides whether a job fits. If a
 * single unit does not, activations are computed again in the place of being kept.
 *
 * A reproducible job has no ladders: each task is one slice, and one pass. */
#pragma once

#include "worker/graph/executor.h"
#include "worker/workload.h"

typedef struct yk_passes yk_passes;

typedef struct {
    size_t total_bytes; /* As the user gave it or the device has it, for messages. */
    size_t spent_bytes; /* The part of it that is not the executor's to use. */
    bool is_users;      /* It came from --memory. */
} yk_budget;

yk_status yk_passes_prepare(const yk_workload *workload, yk_backend *backend, yk_budget budget,
                            yk_freezing frozen, yk_passes **out, yk_error *err);
void yk_passes_destroy(yk_passes *passes); /* Accepts NULL. */

yk_room yk_passes_room(const yk_passes *passes);
size_t yk_passes_bytes(const yk_passes *passes); /* Of the budget. */
yk_recomputation yk_passes_recomputation(const yk_passes *passes);
yk_phrase yk_passes_account(const yk_passes *passes); /* "1 GiB in all: weights 20 MiB, ..." */

/* Each program in turn, those that train first; then NULL. */
yk_program *yk_passes_at(const yk_passes *passes, size_t index);

/* The pass that starts `done` samples into a task, and its size. Small passes come first, since
 * the last one is what hides the pushes. */
const yk_program *yk_passes_next(const yk_passes *passes, const yk_task *task, uint64_t done,
                                 uint64_t *samples);
