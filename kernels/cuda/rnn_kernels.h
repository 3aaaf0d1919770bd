/* This header declares the kernels that rnn_plan.c uses. Each function only enqueues. */
#pragma once

#include "kernels/cuda/launchers.h"

#ifdef __cplusplus
extern "C" {
#endif

/* One gate's parts of cuDNN's weight space. */
typedef struct {
    void *input_matrix; /* [H, 4 H] */
    void *state_matrix; /* [H, H] */
    void *bias;         /* [H] */
} yk_rnn_gate;

/* Fills a gate's parts, which are of `dtype` and must start as zeros. The input's matrix selects
 * the gate's columns of the projected input. `w` is F32 or of `dtype`, and `bias` may be NULL. */
cudaError_t yk_cuda_pack_rnn_gate(yk_dtype dtype, yk_rnn_gate to, int gate, const yk_type *w_type,
                                  const void *w, const float *bias, cudaStream_t stream);

/* Gives each row of `h` the row of the step before it, or zeros at a sample's first step. */
cudaError_t yk_cuda_previous_states(const yk_type *type, int steps, const void *h, void *previous,
                                    cudaStream_t stream);

#ifdef __cplusplus
}
#endif
