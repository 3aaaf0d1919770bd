/* This file runs convolutions through cuDNN. Its fast engines need the weights channels-last and of
 * the images' type, which is called packed. A launch converts weights that are not packed yet, or
 * the weights' gradient, in the first part of its workspace. */
#include "base/arithmetic.h"
#include "kernels/cuda/conv_plan.h"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/weights_type.h"

static const yk_type *weights_of(const yk_kernel_desc *desc) {
    return desc->op == YK_OP_CONV_BACKWARD_WEIGHT ? &desc->outputs[0] : &desc->inputs[1];
}

static yk_type packed_type(const yk_kernel_desc *desc) {
    return yk_cuda_filter_type(desc, &weights_of(desc)->shape);
}

static bool converts(const yk_kernel_desc *desc) {
    const yk_type *given = weights_of(desc), packed = packed_type(desc);
    return given->dtype != packed.dtype || given->layout != packed.layout;
}

static size_t packed_bytes(const yk_kernel_desc *desc) {
    const yk_type packed = packed_type(desc);
    return converts(desc) ? yk_round_up(yk_type_bytes(&packed), YK_ALIGNMENT) : 0;
}

yk_status yk_cuda_conv_prepare(yk_cuda_device *device, yk_cuda_kernel *kernel, yk_error *err) {
    const yk_kernel_desc *desc = &kernel->kernel.desc;
    yk_conv conv = {desc->op, desc->attributes.window, .limits = desc->limits};
    for (int i = 0; i < 3; i++)
        conv.types[yk_conv_tensor_of(desc->op, i)] = i < 2 ? desc->inputs[i] : desc->outputs[0];
    conv.types[YK_CONV_W] = packed_type(desc);
    YK_TRY(yk_conv_plan_create(device, &conv, &kernel->plan, err));
    kernel->kernel.workspace_bytes =
        packed_bytes(desc) + yk_conv_plan_workspace_bytes(kernel->plan);
    return YK_OK;
}

yk_status yk_cuda_conv_run(yk_cuda_device *device, const yk_cuda_kernel *kernel,
                           const yk_operands *operands, yk_error *err) {
    const yk_kernel_desc *desc = &kernel->kernel.desc;
    const yk_type packed = packed_type(desc);
    const bool reads_weights = desc->op != YK_OP_CONV_BACKWARD_WEIGHT;
    cudaStream_t stream = device->streams[YK_COMPUTE];
    void *tensors[YK_CONV_TENSORS] = {0};
    for (int i = 0; i < 3; i++)
        tensors[yk_conv_tensor_of(desc->op, i)] =
            i < 2 ? (void *)operands->inputs[i] : operands->outputs[0];
    void *weights = tensors[YK_CONV_W];
    char *scratch = operands->workspace;
    if (!converts(desc)) return yk_conv_plan_run(device, kernel->plan, tensors, scratch, err);
    tensors[YK_CONV_W] = scratch;

    if (reads_weights)
        TRY_CUDA(yk_cuda_convert, &packed, scratch, weights_of(desc), weights, stream);
    YK_TRY(yk_conv_plan_run(device, kernel->plan, tensors, scratch + packed_bytes(desc), err));
    if (!reads_weights)
        TRY_CUDA(yk_cuda_convert, weights_of(desc), weights, &packed, scratch, stream);
    return YK_OK;
}
