/* This module runs YK_OP_LSTM and YK_OP_LSTM_BACKWARD step by step, with cuBLAS and our kernels. */
#pragma once

#include "kernels/cuda/cuda_device.h"

size_t yk_lstm_steps_workspace_bytes(const yk_kernel_desc *desc);
yk_status yk_lstm_steps_run(yk_cuda_device *device, const yk_kernel_desc *desc,
                            const yk_operands *operands, yk_error *err);
