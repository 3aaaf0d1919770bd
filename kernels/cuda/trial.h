/* A trial holds random operands for one operator on a GPU. It times algorithms on them, and checks
 * one algorithm's outputs against another's. It waits for the GPU, so it cannot be captured. */
#pragma once

#include "kernels/cuda/cuda_device.h"

typedef struct yk_trial yk_trial;

/* An algorithm, as a function that enqueues it on YK_COMPUTE. */
typedef struct {
    yk_status (*run)(void *context, size_t index, const yk_operands *operands, yk_error *err);
    void *context;
    size_t index;
} yk_trial_subject;

/* The GPU memory that a trial takes, besides the workspace. */
size_t yk_trial_bytes(const yk_kernel_desc *desc);

yk_status yk_trial_create(yk_cuda_device *device, const yk_kernel_desc *desc,
                          size_t workspace_bytes, yk_trial **out, yk_error *err);
void yk_trial_destroy(yk_trial *trial); /* Accepts NULL. */

/* Gives the GPU's time for one run, without the host's time to enqueue it. A subject that clearly
 * takes longer than `cutoff_seconds` is timed only roughly. */
yk_status yk_trial_time(yk_trial *trial, yk_trial_subject subject, double cutoff_seconds,
                        double *seconds, yk_error *err);

/* Runs both, and gives the largest difference in any output, as a fraction of the largest number
 * that `standard` wrote to that output. */
yk_status yk_trial_compare(yk_trial *trial, yk_trial_subject subject, yk_trial_subject standard,
                           double *difference, yk_error *err);

/* The largest such difference between two results that are both right. */
double yk_trial_tolerance(const yk_kernel_desc *desc);

/* Says whether a wait for the GPU has failed, as opposed to a call that was only refused. */
bool yk_trial_has_lost_device(const yk_trial *trial);
