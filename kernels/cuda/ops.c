#include "kernels/cuda/ops.h"

#include "base/memory.h"
#include "kernels/cuda/conv_plan.h"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/rnn_plan.h"

/* Each operator here has either a `launcher` for our only kernel, or a `run` that may call NVIDIA's
 * libraries and its `prepare`. An operator that is not here runs as one of kernel_variants.h. */
static const struct {
    yk_cuda_launcher *launcher;
    yk_cuda_runner *run;
    yk_cuda_preparer *prepare;
} ops[YK_OP_COUNT] = {
    [YK_OP_REORDER] = {.launcher = yk_cuda_reorder},
    [YK_OP_MATMUL] = {.run = yk_cuda_matmul_run, .prepare = yk_cuda_matmul_prepare},
    [YK_OP_CONV] = {.run = yk_cuda_conv_run, .prepare = yk_cuda_conv_prepare},
    [YK_OP_CONV_BACKWARD_DATA] = {.run = yk_cuda_conv_run, .prepare = yk_cuda_conv_prepare},
    [YK_OP_CONV_BACKWARD_WEIGHT] = {.run = yk_cuda_conv_run, .prepare = yk_cuda_conv_prepare},
    [YK_OP_DEPTHWISE] = {.run = yk_cuda_depthwise_run, .prepare = yk_cuda_depthwise_prepare},
    [YK_OP_DEPTHWISE_BACKWARD_DATA] = {.run = yk_cuda_depthwise_run,
                                       .prepare = yk_cuda_depthwise_prepare},
    [YK_OP_DEPTHWISE_BACKWARD_WEIGHT] = {.run = yk_cuda_depthwise_run,
                                         .prepare = yk_cuda_depthwise_prepare},
    [YK_OP_EMBED] = {.launcher = yk_cuda_embed},
    [YK_OP_LSTM] = {.run = yk_cuda_lstm_run, .prepare = yk_cuda_lstm_prepare},
    [YK_OP_LSTM_BACKWARD] = {.run = yk_cuda_lstm_run, .prepare = yk_cuda_lstm_prepare},
    [YK_OP_CROSS_ENTROPY] = {.launcher = yk_cuda_cross_entropy},
    [YK_OP_CROSS_ENTROPY_BACKWARD] = {.launcher = yk_cuda_cross_entropy_backward},
};

/* Our kernels index with 32 bits, as do cuBLAS and most of cuDNN's engines. */
static yk_status check_sizes(const yk_type *types, int count, yk_error *err) {
    for (const yk_type *type = types; type < types + count; type++)
        if (yk_shape_elements(&type->shape) > INT32_MAX)
            return yk_fail(err, YK_NO_MEMORY, "lower `slice`, or use a smaller model",
                           "a tensor of shape %s has more than 2^31 elements, the limit on a GPU",
                           yk_shape_string(&type->shape).text);
    return YK_OK;
}

yk_status yk_cuda_prepare(yk_cuda_device *device, const yk_kernel_desc *desc,
                          yk_kernel_variant variant, yk_kernel **out, yk_error *err) {
    const bool has_variants = yk_has_kernel_variants(desc->op);
    YK_ASSERT(has_variants || ops[desc->op].launcher != NULL || ops[desc->op].run != NULL);
    YK_TRY(check_sizes(desc->inputs, desc->input_count, err));
    YK_TRY(check_sizes(desc->outputs, desc->output_count, err));
    YK_TRY(yk_cuda_device_enter(device, err));
    yk_cuda_kernel *kernel = NULL;
    YK_TRY(YK_NEW(kernel, 1, err));
    kernel->kernel.desc = *desc;
    kernel->variant = variant;
    if (has_variants)
        kernel->kernel.workspace_bytes = yk_kernel_variant_workspace_bytes(variant, desc);
    yk_cuda_preparer *prepare = ops[desc->op].prepare;
    const yk_status status = prepare != NULL ? prepare(device, kernel, err) : YK_OK;
    if (status == YK_OK) *out = &kernel->kernel;
    else yk_cuda_discard(&device->backend, &kernel->kernel);
    return status;
}

void yk_cuda_discard(yk_backend *backend, yk_kernel *kernel) {
    if (kernel == NULL) return;
    yk_conv_plan_destroy((yk_cuda_device *)backend, ((yk_cuda_kernel *)kernel)->plan);
    yk_rnn_plan_destroy(((yk_cuda_kernel *)kernel)->rnn);
    yk_free(kernel);
}

yk_status yk_cuda_launch(yk_backend *backend, const yk_kernel *kernel, const yk_operands *operands,
                         yk_error *err) {
    yk_cuda_device *device = (yk_cuda_device *)backend;
    const yk_cuda_kernel *prepared = (const yk_cuda_kernel *)kernel;
    const yk_kernel_desc *desc = &kernel->desc;
    cudaStream_t stream = device->streams[YK_COMPUTE];
    YK_TRY(yk_cuda_device_enter(device, err));
    if (ops[desc->op].run != NULL) return ops[desc->op].run(device, prepared, operands, err);
    const cudaError_t result =
        ops[desc->op].launcher != NULL
            ? ops[desc->op].launcher(desc, operands, stream)
            : yk_kernel_variant_launch(prepared->variant, desc, operands, stream);
    return yk_cuda_device_check_cuda(device, result, "launching a kernel", err);
}
