/* An optimizer as it stands at one step: what the job's schedule gives, and the arithmetic takes.
 */
#pragma once

#include <math.h>
#include <stdbool.h>

typedef enum { YK_SGD, YK_ADAM, YK_ADAMW } yk_optimizer_name;

typedef struct {
    yk_optimizer_name name;
    double lr;
    double momentum; /* SGD's, or Adam's first beta. */
    double beta2, eps, weight_decay;
    bool nesterov;
    int moment_count; /* Buffers of the model's size that it keeps: the same at every step. */
} yk_optimizer;

/* What PyTorch's clip_grad_norm_ multiplies a gradient by. */
static inline double yk_clip_scale(double norm, double most) {
    return fmin(1, most / (norm + 1e-6));
}
