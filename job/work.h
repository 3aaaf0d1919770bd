/* The terms in which the lead, the shards and the workers agree on where the job stands. */
#pragma once

#include "base/arithmetic.h"
#include "base/moment.h"
#include "job/task.h"

enum { YK_ROUNDS_ANNOUNCED = 3 }; /* The round in hand, and those that data is prefetched for. */

typedef struct {
    yk_task_kind kind;
    uint64_t step;
    uint64_t version; /* Of the weights to work on, which may not exist yet. */
    yk_range share;   /* Slices of the batch, or samples of the validation set. */
} yk_assignment;

/* A worker has done an assignment. */
typedef struct {
    yk_task_kind kind;
    uint64_t step;
    yk_totals totals;
    double weight; /* What the loss is a sum over: samples, or tokens that count. */
} yk_report;

typedef enum {
    YK_SHARD_COLLECTING = 0,
    YK_SHARD_SUMMED = 1, /* It has every slice, and waits for the clip or, if not finite, a skip. */
    YK_SHARD_BUILT = 2,  /* The next version is ready to be committed. */
} yk_shard_stage;

/* How far a shard has come with the next version. */
typedef struct {
    yk_shard_stage stage;
    double sum_squares; /* Of its part of the step's gradient. NaN if anything is not finite. */
} yk_shard_progress;

/* The rest of a task follows from these. */
static inline bool yk_task_equal(const yk_task *a, const yk_task *b) {
    return a->kind == b->kind && a->step == b->step && a->first == b->first && a->count == b->count;
}
