/* A convolution plan describes one convolution to cuDNN's graph API, and holds the engine that was
 * chosen to run it. */
#pragma once

#include "kernels/cuda/cuda_device.h"

typedef struct yk_conv_plan yk_conv_plan;

/* The tensors, whichever of them is being computed. */
enum { YK_CONV_X, YK_CONV_W, YK_CONV_Y, YK_CONV_TENSORS };

typedef struct {
    yk_op op;
    yk_window window;
    yk_type types[YK_CONV_TENSORS]; /* All channels-last, and of one dtype. */
    yk_algorithm_limits limits;
} yk_conv;

static inline cudnnDataType_t yk_cudnn_type(yk_dtype dtype) {
    if (dtype == YK_BF16) return CUDNN_DATA_BFLOAT16;
    return dtype == YK_F16 ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT;
}

/* Says which tensor an operand of the operator is: 0 and 1 are the inputs, and 2 is the output. */
int yk_conv_tensor_of(yk_op op, int operand);

/* Chooses among the engines within `conv->limits`: the one that tuner.h finds fastest, and by
 * default the one that cuDNN expects to be. Weights with fewer channels than x make groups. */
yk_status yk_conv_plan_create(yk_cuda_device *device, const yk_conv *conv, yk_conv_plan **out,
                              yk_error *err);
void yk_conv_plan_destroy(yk_cuda_device *device, yk_conv_plan *plan); /* Accepts NULL. */

size_t yk_conv_plan_workspace_bytes(const yk_conv_plan *plan);
const char *yk_conv_plan_engine_name(const yk_conv_plan *plan);
yk_status yk_conv_plan_run(yk_cuda_device *device, const yk_conv_plan *plan,
                           void *const tensors[YK_CONV_TENSORS], void *workspace, yk_error *err);
