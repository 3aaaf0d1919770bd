/* Each time step is a matrix product through cuBLAS, and then the kernel for the cells. The rows of
 * one step lie a whole sequence apart, which cuBLAS takes as their leading dimension. The workspace
 * holds the weights, if they must be rounded, and then one step's product. */
#include "kernels/cuda/lstm.h"

#include "base/arithmetic.h"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/ops.h"

static int weights_input(const yk_kernel_desc *desc) { return desc->op == YK_OP_LSTM ? 1 : 3; }

static yk_type factor_type(const yk_kernel_desc *desc) {
    return (yk_type){desc->outputs[0].dtype, .shape = desc->inputs[weights_input(desc)].shape};
}

static size_t rounded_bytes(const yk_kernel_desc *desc) {
    const yk_type type = factor_type(desc);
    return type.dtype == desc->inputs[weights_input(desc)].dtype
               ? 0
               : yk_round_up(yk_type_bytes(&type), YK_ALIGNMENT);
}

static int sample_count(const yk_kernel_desc *desc) {
    return (int)(desc->outputs[0].shape.dims[0] / desc->attributes.steps);
}

/* The forward product has the activations' type, as the input's product does. No h is above 1, so
 * it fits F16 unless a row of weights adds up to 65,504. The backward product is a gradient that is
 * carried through every step, and is a quarter of the size, so it keeps F32's range and bits. */
static yk_dtype product_dtype(const yk_kernel_desc *desc) {
    return desc->op == YK_OP_LSTM ? desc->outputs[0].dtype : YK_F32;
}

/* The backward cells keep their own gradient after the product. */
size_t yk_lstm_steps_workspace_bytes(const yk_kernel_desc *desc) {
    const size_t units = (size_t)sample_count(desc) * (size_t)factor_type(desc).shape.dims[1];
    const size_t values_per_unit = desc->op == YK_OP_LSTM ? 4 : 2;
    return rounded_bytes(desc) + units * values_per_unit * yk_dtype_bytes(product_dtype(desc));
}

/* Multiplies step `t` of the first output by the weights: h w' going forward, and dz w going
 * backward. */
static yk_status multiply(yk_cuda_device *device, const yk_kernel_desc *desc, const char *output,
                          int t, const void *weights, void *products, yk_error *err) {
    const yk_type w = factor_type(desc);
    const bool is_forward = desc->op == YK_OP_LSTM;
    const int depth = (int)w.shape.dims[is_forward], width = (int)w.shape.dims[!is_forward];
    const cudaDataType_t type = yk_cuda_type(w.dtype);
    const float one = 1, zero = 0;
    TRY_CUBLAS(cublasGemmEx, device->cublas, is_forward ? CUBLAS_OP_T : CUBLAS_OP_N, CUBLAS_OP_N,
               width, sample_count(desc), depth, &one, weights, type, (int)w.shape.dims[1],
               output + (size_t)t * (size_t)depth * yk_dtype_bytes(w.dtype), type,
               desc->attributes.steps * depth, &zero, products, yk_cuda_type(product_dtype(desc)),
               width, yk_cuda_compute_type(desc, type), CUBLAS_GEMM_DEFAULT);
    return YK_OK;
}

yk_status yk_lstm_steps_run(yk_cuda_device *device, const yk_kernel_desc *desc,
                            const yk_operands *operands, yk_error *err) {
    const yk_type rounded = factor_type(desc);
    const void *weights = operands->inputs[weights_input(desc)];
    void *products = (char *)operands->workspace + rounded_bytes(desc);
    cudaStream_t stream = device->streams[YK_COMPUTE];
    if (rounded_bytes(desc) > 0) {
        TRY_CUDA(yk_cuda_convert, &rounded, operands->workspace, &desc->inputs[weights_input(desc)],
                 weights, stream);
        weights = operands->workspace;
    }
    const int steps = desc->attributes.steps, direction = desc->op == YK_OP_LSTM ? 1 : -1;
    for (int done = 0, t = direction > 0 ? 0 : steps - 1; done < steps; done++, t += direction) {
        if (done > 0)
            YK_TRY(multiply(device, desc, operands->outputs[0], t - direction, weights, products,
                            err));
        TRY_CUDA(yk_cuda_lstm_cells, desc, operands, t, products, stream);
    }
    return YK_OK;
}
