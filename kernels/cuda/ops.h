/* This module prepares and launches the CUDA backend's operators, from the table in ops.c. */
#pragma once

#include "kernels/cuda/cuda_device.h"
#include "kernels/cuda/kernel_variants.h"

typedef struct yk_conv_plan yk_conv_plan;
typedef struct yk_rnn_plan yk_rnn_plan;

typedef struct {
    yk_kernel kernel;
    yk_kernel_variant variant; /* For an operator of kernel_variants.h. */
    yk_conv_plan *plan;        /* NULL unless cuDNN runs the operator as a convolution. */
    yk_rnn_plan *rnn;          /* NULL unless cuDNN runs it as an RNN. */
} yk_cuda_kernel;

typedef yk_status yk_cuda_preparer(yk_cuda_device *device, yk_cuda_kernel *kernel, yk_error *err);
typedef yk_status yk_cuda_runner(yk_cuda_device *device, const yk_cuda_kernel *kernel,
                                 const yk_operands *operands, yk_error *err);

/* These operators call cuDNN or cuBLAS. */
yk_cuda_preparer yk_cuda_conv_prepare, yk_cuda_matmul_prepare, yk_cuda_lstm_prepare,
    yk_cuda_depthwise_prepare;
yk_cuda_runner yk_cuda_conv_run, yk_cuda_matmul_run, yk_cuda_lstm_run, yk_cuda_depthwise_run;

/* Times either operator of an LSTM. The backward one runs only on what the forward one saved. */
yk_status yk_cuda_lstm_time(yk_cuda_device *device, const yk_cuda_kernel *kernel, double *seconds,
                            yk_error *err);

/* These give cuBLAS's data type for factors, and its compute type for their product. */
cudaDataType_t yk_cuda_type(yk_dtype dtype);
cublasComputeType_t yk_cuda_compute_type(const yk_kernel_desc *desc, cudaDataType_t factors);

/* Prepares an operator without testing it. `variant` matters only if the operator has variants. */
yk_status yk_cuda_prepare(yk_cuda_device *device, const yk_kernel_desc *desc,
                          yk_kernel_variant variant, yk_kernel **out, yk_error *err);

/* These implement `discard` and `launch` of yk_backend_vtable. */
void yk_cuda_discard(yk_backend *backend, yk_kernel *kernel);
yk_status yk_cuda_launch(yk_backend *backend, const yk_kernel *kernel, const yk_operands *operands,
                         yk_error *err);
