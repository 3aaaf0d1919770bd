/* The arithmetic of a pass. Weights, their gradients and statistics are fp32 in every one. */
#pragma once

#include "base/tensor.h"

typedef enum {
    YK_PRECISION_FP32,
    YK_PRECISION_TF32, /* Products round their factors to 11 significant bits. */
    YK_PRECISION_BF16, /* Activations are stored in 16 bits, and so are the factors. */
    YK_PRECISION_FP16,
    YK_PRECISION_AUTO, /* In a job only: each device's fastest. */
} yk_precision;

#define YK_PRECISION_NAMES "fp32", "tf32", "bf16", "fp16", "auto"

static inline const char *yk_precision_name(yk_precision precision) {
    static const char *const names[] = {YK_PRECISION_NAMES};
    return names[precision];
}

static inline yk_dtype yk_activation_dtype(yk_precision precision) {
    if (precision == YK_PRECISION_BF16) return YK_BF16;
    return precision == YK_PRECISION_FP16 ? YK_F16 : YK_F32;
}
