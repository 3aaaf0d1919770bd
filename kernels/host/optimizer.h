/* One optimizer step on a run of weights. The arithmetic is PyTorch's. */
#pragma once

#include <stdint.h>

#include "base/optimizer.h"
#include "kernels/host/math.h"

typedef struct {
    const float *values;
    size_t count;
    double scale;    /* Applied first: the mean over the batch, and any clipping. */
    uint64_t number; /* Of this update among the tensor's own, from 1. */
} yk_gradient;

/* `to` may be `from`. */
void yk_optimizer_apply(const yk_host_math *math, const yk_optimizer *optimizer,
                        yk_gradient gradient, yk_trained_state from, yk_trained_state to);
