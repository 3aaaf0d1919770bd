/* This file computes matrix products through cuBLAS. A factor of a wider type than the activations
 * is first rounded into the workspace. Our own kernel adds the bias to the
 * F32 product, because cuBLAS would round both to the output's type before adding them. */
#include "base/arithmetic.h"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/weights_type.h"

cudaDataType_t yk_cuda_type(yk_dtype dtype) {
    if (dtype == YK_BF16) return CUDA_R_16BF;
    return dtype == YK_F16 ? CUDA_R_16F : CUDA_R_32F;
}

cublasComputeType_t yk_cuda_compute_type(const yk_kernel_desc *desc, cudaDataType_t factors) {
    const bool uses_tf32 = desc->limits.tf32 && factors == CUDA_R_32F;
    return uses_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

static yk_type as_factor(const yk_kernel_desc *desc, int input) {
    return (yk_type){yk_cuda_factor_dtype(desc), .shape = desc->inputs[input].shape};
}

static size_t rounded_bytes(const yk_kernel_desc *desc, int input) {
    const yk_type type = as_factor(desc, input);
    if (type.dtype == desc->inputs[input].dtype) return 0;
    return yk_round_up(yk_type_bytes(&type), YK_ALIGNMENT);
}

/* Returns the workspace for the F32 product, which is needed when there is a bias and the output is
 * not F32. */
static size_t product_bytes(const yk_kernel_desc *desc) {
    if (desc->input_count < 3 || desc->outputs[0].dtype == YK_F32) return 0;
    return yk_shape_elements(&desc->outputs[0].shape) * sizeof(float);
}

yk_status yk_cuda_matmul_prepare(yk_cuda_device *device, yk_cuda_kernel *kernel, yk_error *err) {
    const yk_kernel_desc *desc = &kernel->kernel.desc;
    kernel->kernel.workspace_bytes =
        rounded_bytes(desc, 0) + rounded_bytes(desc, 1) + product_bytes(desc);
    return YK_OK;
}

static yk_status round_factors(yk_cuda_device *device, const yk_kernel_desc *desc,
                               const yk_operands *operands, const void *factors[2], yk_error *err) {
    char *scratch = operands->workspace;
    for (int i = 0; i < 2; scratch += rounded_bytes(desc, i++)) {
        const yk_type type = as_factor(desc, i);
        factors[i] = rounded_bytes(desc, i) > 0 ? scratch : operands->inputs[i];
        if (rounded_bytes(desc, i) > 0)
            TRY_CUDA(yk_cuda_convert, &type, scratch, &desc->inputs[i], operands->inputs[i],
                     device->streams[YK_COMPUTE]);
    }
    return YK_OK;
}

static cublasOperation_t operation(bool transposes) {
    return transposes ? CUBLAS_OP_T : CUBLAS_OP_N;
}

yk_status yk_cuda_matmul_run(yk_cuda_device *device, const yk_cuda_kernel *kernel,
                             const yk_operands *operands, yk_error *err) {
    const yk_kernel_desc *desc = &kernel->kernel.desc;
    const bool flip_a = desc->attributes.transpose_a, flip_b = desc->attributes.transpose_b;
    const bool has_bias = desc->input_count > 2;
    const void *factors[2];
    YK_TRY(round_factors(device, desc, operands, factors, err));
    char *workspace_end = (char *)operands->workspace + kernel->kernel.workspace_bytes;
    void *products =
        product_bytes(desc) > 0 ? workspace_end - product_bytes(desc) : operands->outputs[0];

    /* cuBLAS reads our rows as columns, so C = A B is asked for as C' = B' A'. */
    const int64_t *a = desc->inputs[0].shape.dims, *b = desc->inputs[1].shape.dims;
    const int m = (int)a[flip_a], k = (int)a[!flip_a], n = (int)b[!flip_b];
    const float alpha = 1, beta = 0;
    const cudaDataType_t type = yk_cuda_type(yk_cuda_factor_dtype(desc));
    TRY_CUBLAS(cublasGemmEx, device->cublas, operation(flip_b), operation(flip_a), n, m, k, &alpha,
               factors[1], type, (int)b[1], factors[0], type, (int)a[1], &beta, products,
               yk_cuda_type(has_bias ? YK_F32 : desc->outputs[0].dtype), n,
               yk_cuda_compute_type(desc, type), CUBLAS_GEMM_DEFAULT);
    if (has_bias)
        TRY_CUDA(yk_cuda_add_bias, desc->outputs, operands->outputs[0], products,
                 operands->inputs[2], device->streams[YK_COMPUTE]);
    return YK_OK;
}
