/* A toy model with one tensor of each role, for tests of the protocol. Its gradients are small
 * whole numbers that depend on the weights, the step and the slice. So sums are exact in any order,
 * and the final weights show any slice that was lost, repeated or computed on the wrong weights. */
#pragma once

#include "job/timeline.h"

enum { TOY_WIDE, TOY_RARE, TOY_MEAN, TOY_COUNT, TOY_FROZEN, TOY_TIED, TOY_TENSORS };
enum { TOY_FLOATS = 200, TOY_TRAIN_SAMPLES = 52, TOY_VALID_SAMPLES = 11 };
enum { TOY_SPOILT_STEP = 4 }; /* Its gradient is NaN, so it must be skipped. */

/* Batches of 16 and 4, and an update of weight -= gradient, which keeps the weights exact. */
#define TOY_SETTINGS                                                                               \
    "batch=16", "slice=2", "epochs=3", "cluster.chunk=256", "optimizer={name: sgd, lr: 1}"

typedef struct {
    float wide[TOY_FLOATS], rare, mean, frozen;
    int64_t count;
} toy_values;

yk_catalog toy_catalog(void);
void *toy_tensor(toy_values *values, size_t tensor);

toy_values toy_initial(void);

/* What a task pushes. False if it leaves TOY_RARE unused. */
bool toy_compute(const toy_values *weights, const yk_task *task, toy_values *pushed);

/* The weights after a whole job, worked out with no cluster. */
toy_values toy_expected(const yk_timeline *timeline);
bool toy_equal(const toy_values *a, const toy_values *b);
