/* This header declares the C entry points of our CUDA kernels. A launcher only enqueues. Every
 * tensor has fewer than 2^31 elements, which ops.c checks. */
#pragma once

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "kernels/backend.h"
#include "kernels/cuda/weights_type.h"

typedef cudaError_t yk_cuda_launcher(const yk_kernel_desc *desc, const yk_operands *operands,
                                     cudaStream_t stream);

typedef size_t yk_cuda_workspace_size(const yk_kernel_desc *desc); /* In bytes. */

/* These operators have one kernel. */
yk_cuda_launcher yk_cuda_reorder, yk_cuda_embed;
yk_cuda_launcher yk_cuda_cross_entropy, yk_cuda_cross_entropy_backward;

/* The optimized kernels. */
yk_cuda_launcher yk_cuda_add, yk_cuda_activate, yk_cuda_activate_backward, yk_cuda_dropout;
yk_cuda_launcher yk_cuda_scale_bytes, yk_cuda_column_sum, yk_cuda_embed_backward;
yk_cuda_launcher yk_cuda_sum_positions, yk_cuda_broadcast, yk_cuda_gate, yk_cuda_gate_backward;
yk_cuda_launcher yk_cuda_depthwise; /* Forward, or backward to the data. */
yk_cuda_launcher yk_cuda_depthwise_backward_weight;
yk_cuda_launcher yk_cuda_max_pool, yk_cuda_max_pool_backward;
yk_cuda_launcher yk_cuda_batch_norm, yk_cuda_batch_norm_fixed, yk_cuda_batch_norm_backward;
yk_cuda_workspace_size yk_cuda_column_sum_workspace;
yk_cuda_workspace_size yk_cuda_depthwise_workspace, yk_cuda_depthwise_backward_weight_workspace;
yk_cuda_workspace_size yk_cuda_batch_norm_workspace; /* Forward or backward. */

/* The plain kernels of the same operators. */
yk_cuda_launcher yk_cuda_plain_add, yk_cuda_plain_activate, yk_cuda_plain_activate_backward;
yk_cuda_launcher yk_cuda_plain_dropout, yk_cuda_plain_scale_bytes, yk_cuda_plain_embed_backward;
yk_cuda_launcher yk_cuda_plain_sum; /* Of rows, or over positions. */
yk_cuda_launcher yk_cuda_plain_broadcast, yk_cuda_plain_gate, yk_cuda_plain_gate_backward;
yk_cuda_launcher yk_cuda_plain_depthwise, yk_cuda_plain_depthwise_backward_data;
yk_cuda_launcher yk_cuda_plain_depthwise_backward_weight;
yk_cuda_launcher yk_cuda_plain_max_pool, yk_cuda_plain_max_pool_backward;
yk_cuda_launcher yk_cuda_plain_batch_norm, yk_cuda_plain_batch_norm_fixed;
yk_cuda_launcher yk_cuda_plain_batch_norm_backward;
yk_cuda_workspace_size yk_cuda_plain_sum_workspace; /* For every kernel in plain/sums.cu. */
yk_cuda_workspace_size yk_cuda_plain_depthwise_backward_weight_workspace;
yk_cuda_workspace_size yk_cuda_plain_max_pool_backward_workspace;
yk_cuda_workspace_size yk_cuda_plain_batch_norm_workspace; /* Forward or backward. */

/* Runs the cells of step `t` of an LSTM, forward or backward. `products` starts with the matrix
 * product of the step that ran before. Forward, it has a row of gates for each sample, in the
 * activations' type. Backward, it has two floats for each unit of each sample. */
cudaError_t yk_cuda_lstm_cells(const yk_kernel_desc *desc, const yk_operands *operands, int t,
                               void *products, cudaStream_t stream);

/* Does the work of YK_OP_REORDER on any addresses, such as those in a workspace. */
cudaError_t yk_cuda_convert(const yk_type *to_type, void *to, const yk_type *from_type,
                            const void *from, cudaStream_t stream);

/* Adds `bias` to every row of `products`, and writes the result to `matrix`. An F32 `matrix` may be
 * the same memory as `products`. */
cudaError_t yk_cuda_add_bias(const yk_type *type, void *matrix, const float *products,
                             const float *bias, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
