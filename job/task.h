/* A worker's share of one round of the job. */
#pragma once

#include <stdint.h>

typedef enum {
    YK_TASK_SEED = 0,     /* Push every tensor's initial values. */
    YK_TASK_TRAIN = 1,    /* Await the weights, and push what the samples give. */
    YK_TASK_VALIDATE = 2, /* Await the weights, and score the samples. */
    YK_TASK_FINAL = 3,    /* The job is done. Await the final weights if you want them. */
} yk_task_kind;

typedef struct {
    yk_task_kind kind;
    uint64_t step, epoch;  /* From 1. A validation comes after its step. */
    uint64_t first, count; /* Of the samples, in this epoch's order or the validation set's. */
    /* YK_TASK_TRAIN: the samples form this many slices, which differ in size by one at most, the
     * larger ones first. BatchNorm takes its statistics over each. */
    uint64_t slices;
} yk_task;

/* Sums over a task's samples. */
typedef struct {
    double loss;
    double correct; /* YK_TASK_VALIDATE: how many the model got right. */
} yk_totals;
