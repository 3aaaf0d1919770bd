/* An RNN plan runs YK_OP_LSTM and YK_OP_LSTM_BACKWARD through cuDNN. The forward operator leaves
 * its gates unwritten, and keeps cuDNN's reserve space in place of its cells. So both operators of
 * a layer must use a plan, or neither. */
#pragma once

#include "kernels/cuda/cuda_device.h"

#define YK_RNN_ALGORITHM "cuDNN's RNN"
#define YK_RNN_LIBRARY "libcudnn_adv.so.9"

typedef struct yk_rnn_plan yk_rnn_plan;

/* Whether the part of cuDNN that has the RNN was loaded with the rest. Make no plan without it:
 * cuDNN would load a copy of another version, or abort the process if it found none. */
bool yk_rnn_library_is_loaded(void);

/* `forward` describes YK_OP_LSTM. Returns YK_UNSUPPORTED, here or from a run, if cuDNN cannot run
 * it on this GPU. */
yk_status yk_rnn_plan_create(yk_cuda_device *device, const yk_kernel_desc *forward,
                             yk_rnn_plan **out, yk_error *err);
void yk_rnn_plan_destroy(yk_rnn_plan *plan); /* Accepts NULL. */

size_t yk_rnn_plan_workspace_bytes(const yk_rnn_plan *plan);
size_t yk_rnn_plan_saved_bytes(const yk_rnn_plan *plan);

/* Runs the operator that `desc` describes. The backward one overwrites the reserve space. */
yk_status yk_rnn_plan_run(yk_cuda_device *device, const yk_rnn_plan *plan,
                          const yk_kernel_desc *desc, const yk_operands *operands, yk_error *err);
