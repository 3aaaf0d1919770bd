/* This module says in which type a kernel reads an operator's weights. cuDNN and cuBLAS read them
 * rounded to the activations' type, and channels-last for a convolution. Our depthwise kernels read
 * F32 [taps, C], which is one channels-last image. An operator that is given its weights in any
 * other type converts them in its workspace, at every launch. */
#pragma once

#include "kernels/op.h"

/* The dtype in which a YK_OP_MATMUL multiplies its factors. */
yk_dtype yk_cuda_factor_dtype(const yk_kernel_desc *desc);

/* The type in which a convolution reads its weights, or writes their gradient. */
yk_type yk_cuda_filter_type(const yk_kernel_desc *desc, const yk_shape *shape);

/* Implements `weights_type` of yk_backend_vtable. */
yk_type yk_cuda_weights_type(const yk_kernel_desc *desc, int input);
