/* This module lists the operators for which we have two kernels: an optimized one, and a plain one
 * that stands in for it. self_test.h chooses between them. */
#pragma once

#include "kernels/cuda/launchers.h"

typedef enum { YK_OPTIMIZED_KERNEL, YK_PLAIN_KERNEL } yk_kernel_variant;

bool yk_has_kernel_variants(yk_op op);

size_t yk_kernel_variant_workspace_bytes(yk_kernel_variant variant, const yk_kernel_desc *desc);
cudaError_t yk_kernel_variant_launch(yk_kernel_variant variant, const yk_kernel_desc *desc,
                                     const yk_operands *operands, cudaStream_t stream);
