/* This file runs depthwise convolutions: by default with our own kernels, and as cuDNN's grouped
 * convolution where that times faster. A step's weights are laid out for our kernels, because the
 * choice differs between sizes of pass, which all read one copy. So each of cuDNN's launches
 * converts the weights, or their gradient, in the first part of its workspace, and is timed with
 * that. */
#include "base/arithmetic.h"
#include "kernels/cuda/conv_plan.h"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/tuner.h"

enum { OURS, CUDNN, ALGORITHM_COUNT };

typedef struct {
    yk_cuda_device *device;
    yk_cuda_kernel *kernel;
} tuning;

static yk_op as_convolution(yk_op op) {
    if (op == YK_OP_DEPTHWISE) return YK_OP_CONV;
    return op == YK_OP_DEPTHWISE_BACKWARD_DATA ? YK_OP_CONV_BACKWARD_DATA
                                               : YK_OP_CONV_BACKWARD_WEIGHT;
}

static const yk_type *weights_of(const yk_kernel_desc *desc) {
    return desc->op == YK_OP_DEPTHWISE_BACKWARD_WEIGHT ? &desc->outputs[0] : &desc->inputs[1];
}

/* A filter has one channel, so both layouts put its elements in the same order. */
static yk_type rounded_type(const yk_kernel_desc *desc) {
    const int64_t size = desc->attributes.window.size;
    return (yk_type){desc->inputs[0].dtype, YK_ROW_MAJOR,
                     YK_SHAPE(yk_image_of(desc->inputs).c, 1, size, size)};
}

static size_t rounded_bytes(const yk_kernel_desc *desc) {
    const yk_type rounded = rounded_type(desc);
    return yk_round_up(yk_type_bytes(&rounded), YK_ALIGNMENT);
}

static yk_status run_ours(yk_cuda_device *device, const yk_cuda_kernel *kernel,
                          const yk_operands *operands, yk_error *err) {
    TRY_CUDA(yk_kernel_variant_launch, kernel->variant, &kernel->kernel.desc, operands,
             device->streams[YK_COMPUTE]);
    return YK_OK;
}

static yk_status run_cudnn(yk_cuda_device *device, const yk_cuda_kernel *kernel,
                           const yk_operands *operands, yk_error *err) {
    const yk_kernel_desc *desc = &kernel->kernel.desc;
    const yk_type rounded = rounded_type(desc);
    const bool is_gradient = desc->op == YK_OP_DEPTHWISE_BACKWARD_WEIGHT;
    cudaStream_t stream = device->streams[YK_COMPUTE];
    char *scratch = operands->workspace;
    void *tensors[YK_CONV_TENSORS] = {[YK_CONV_W] = scratch};
    tensors[yk_conv_tensor_of(as_convolution(desc->op), 0)] = (void *)operands->inputs[0];
    if (is_gradient) {
        tensors[YK_CONV_X] = (void *)operands->inputs[1];
    } else {
        tensors[yk_conv_tensor_of(as_convolution(desc->op), 2)] = operands->outputs[0];
        TRY_CUDA(yk_cuda_convert, &rounded, scratch, weights_of(desc), operands->inputs[1], stream);
    }
    YK_TRY(yk_conv_plan_run(device, kernel->plan, tensors, scratch + rounded_bytes(desc), err));
    if (is_gradient)
        TRY_CUDA(yk_cuda_convert, weights_of(desc), operands->outputs[0], &rounded, scratch,
                 stream);
    return YK_OK;
}

static void drop_plan(yk_cuda_device *device, yk_cuda_kernel *kernel) {
    yk_conv_plan_destroy(device, kernel->plan);
    kernel->plan = NULL;
}

static size_t workspace_bytes(const yk_cuda_kernel *kernel) {
    const yk_kernel_desc *desc = &kernel->kernel.desc;
    return kernel->plan == NULL ? yk_kernel_variant_workspace_bytes(kernel->variant, desc)
                                : rounded_bytes(desc) + yk_conv_plan_workspace_bytes(kernel->plan);
}

/* cuDNN's engines are timed against each other here, and the fastest then against ours. */
static yk_status build_for_tuner(void *context, size_t index, yk_algorithm *out, yk_error *err) {
    const tuning *t = context;
    const yk_kernel_desc *desc = &t->kernel->kernel.desc;
    yk_conv conv = {as_convolution(desc->op), desc->attributes.window, .limits = desc->limits};
    for (int i = 0; i < 3; i++)
        conv.types[yk_conv_tensor_of(conv.op, i)] = i < 2 ? desc->inputs[i] : desc->outputs[0];
    conv.types[YK_CONV_W] = rounded_type(desc);
    conv.types[YK_CONV_W].layout = YK_CHANNELS_LAST;
    conv.limits.workspace_bytes -= YK_MIN(conv.limits.workspace_bytes, rounded_bytes(desc));
    drop_plan(t->device, t->kernel);
    const yk_status status = yk_conv_plan_create(t->device, &conv, &t->kernel->plan, err);
    if (status != YK_OK) return status == YK_NO_MEMORY ? YK_UNSUPPORTED : status;
    *out = (yk_algorithm){"cuDNN", workspace_bytes(t->kernel)};
    return YK_OK;
}

static yk_status run_for_tuner(void *context, size_t index, const yk_operands *operands,
                               yk_error *err) {
    const tuning *t = context;
    return index == CUDNN ? run_cudnn(t->device, t->kernel, operands, err)
                          : run_ours(t->device, t->kernel, operands, err);
}

yk_status yk_cuda_depthwise_prepare(yk_cuda_device *device, yk_cuda_kernel *kernel, yk_error *err) {
    const yk_kernel_desc *desc = &kernel->kernel.desc;
    yk_tuning_problem problem = {
        .name = yk_op_name(desc->op),
        .desc = *desc,
        .default_algorithm = {YK_OWN_ALGORITHM, workspace_bytes(kernel)},
        .count = ALGORITHM_COUNT,
        .context = &(tuning){device, kernel},
        .build = build_for_tuner,
        .run = run_for_tuner,
    };
    if (kernel->variant == YK_PLAIN_KERNEL)
        YK_COPY_TEXT(problem.default_algorithm.name, YK_PLAIN_ALGORITHM);
    size_t index = OURS;
    YK_TRY(yk_tuner_choose(device, &problem, &index, err));
    if (index == OURS) drop_plan(device, kernel);
    kernel->kernel.workspace_bytes = workspace_bytes(kernel);
    return YK_OK;
}

yk_status yk_cuda_depthwise_run(yk_cuda_device *device, const yk_cuda_kernel *kernel,
                                const yk_operands *operands, yk_error *err) {
    return kernel->plan != NULL ? run_cudnn(device, kernel, operands, err)
                                : run_ours(device, kernel, operands, err);
}
