/* Our own kernels, as C sees them. A launcher only enqueues. No tensor has 2^31 elements. */
#pragma once

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "kernels/backend.h"

typedef cudaError_t yk_cuda_launcher(const yk_kernel_desc *desc, const yk_operands *operands,
                                     cudaStream_t stream);

yk_cuda_launcher yk_cuda_add, yk_cuda_relu, yk_cuda_relu_backward, yk_cuda_dropout;
yk_cuda_launcher yk_cuda_reorder, yk_cuda_column_sum;
yk_cuda_launcher yk_cuda_max_pool, yk_cuda_max_pool_backward;
yk_cuda_launcher yk_cuda_batch_norm, yk_cuda_batch_norm_fixed, yk_cuda_batch_norm_backward;
yk_cuda_launcher yk_cuda_cross_entropy, yk_cuda_cross_entropy_backward;

size_t yk_cuda_batch_norm_workspace(const yk_kernel_desc *desc); /* Forward or backward. */

/* YK_OP_REORDER, for what lies in a workspace. */
cudaError_t yk_cuda_convert(const yk_type *to_type, void *to, const yk_type *from_type,
                            const void *from, cudaStream_t stream);

/* Makes every row of a matrix a copy of `row`. */
cudaError_t yk_cuda_fill_rows(const yk_type *type, void *matrix, const float *row,
                              cudaStream_t stream);

#ifdef __cplusplus
}
#endif
