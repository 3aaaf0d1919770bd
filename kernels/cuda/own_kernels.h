/* This module lists the operators for which we have two kernels: an optimized one, and a plain one
 * that stands in for it. self_test.h chooses between them. */
#pragma once

#include "kernels/cuda/launchers.h"

typedef enum { YK_OPTIMIZED_KERNEL, YK_PLAIN_KERNEL } yk_own_kernel;

bool yk_has_own_kernels(yk_op op);

size_t yk_own_kernel_workspace_bytes(yk_own_kernel kernel, const yk_kernel_desc *desc);
cudaError_t yk_own_kernel_launch(yk_own_kernel kernel, const yk_kernel_desc *desc,
                                 const yk_operands *operands, cudaStream_t stream);
