/* The tuner chooses among an operator's algorithms by timing them on the GPU, and keeps its choices
 * in algorithm_cache.h's file. Algorithm 0 is the default, which runs if nothing is timed. Another
 * is chosen only after its outputs have matched the default's in this process, whether the choice
 * was timed here or read from the file. One that is wrong or fails is left out with a warning.
 *
 * Within a process, the same problem under the same limits always gets the same choice. */
#pragma once

#include "kernels/cuda/algorithm_cache.h"
#include "kernels/cuda/cuda_device.h"
#include "kernels/cuda/tuning_config.h"

/* The names of the algorithms that are our own kernels. */
#define YK_OWN_ALGORITHM "Yoke"
#define YK_PLAIN_ALGORITHM "Yoke (plain)"

typedef struct yk_tuner yk_tuner;

typedef struct {
    const char *name;    /* With the sizes and the window in `desc`, it identifies the problem. */
    yk_kernel_desc desc; /* The operands that `run` takes. The first input is an activation. */
    yk_algorithm default_algorithm;
    size_t count; /* Of algorithms, with the likeliest first. The first few that build are timed. */
    void *context;
    /* Makes an algorithm other than the default ready to run, or returns YK_UNSUPPORTED. It may be
     * called twice for one index. The caller frees what was built, once the choice is made. */
    yk_status (*build)(void *context, size_t index, yk_algorithm *out, yk_error *err);
    yk_status (*run)(void *context, size_t index, const yk_operands *operands, yk_error *err);
} yk_tuning_problem;

yk_status yk_tuner_create(yk_cuda_device *device, const yk_tuning_config *config, yk_tuner **out,
                          yk_error *err);
void yk_tuner_destroy(yk_tuner *tuner); /* Accepts NULL. */

/* Gives the index of an algorithm that is built. It is 0 if the device has no tuner, if the limits
 * are deterministic or allow no trial, or once the time for tuning is spent. A failure means that
 * the GPU is lost, or that the host is out of memory. */
yk_status yk_tuner_choose(yk_cuda_device *device, const yk_tuning_problem *problem, size_t *index,
                          yk_error *err);
