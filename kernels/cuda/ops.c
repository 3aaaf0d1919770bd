#include "kernels/cuda/ops.h"

#include "base/memory.h"
#include "kernels/cuda/conv_plan.h"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/rnn_plan.h"

static yk_status prepare_column_sum(yk_cuda_device *device, yk_cuda_kernel *kernel, yk_error *err) {
    kernel->kernel.workspace_bytes = yk_cuda_column_sum_workspace(&kernel->kernel.desc);
    return YK_OK;
}

static yk_status prepare_norm(yk_cuda_device *device, yk_cuda_kernel *kernel, yk_error *err) {
    kernel->kernel.workspace_bytes = yk_cuda_batch_norm_workspace(&kernel->kernel.desc);
    return YK_OK;
}

/* Each operator has either a `launcher` for one of our kernels, or a `run` that calls NVIDIA's
 * libraries. `prepare` is optional. */
static const struct {
    yk_cuda_launcher *launcher;
    yk_cuda_runner *run;
    yk_cuda_preparer *prepare;
} ops[YK_OP_COUNT] = {
    [YK_OP_ADD] = {.launcher = yk_cuda_add},
    [YK_OP_REORDER] = {.launcher = yk_cuda_reorder},
    [YK_OP_COLUMN_SUM] = {.launcher = yk_cuda_column_sum, .prepare = prepare_column_sum},
    [YK_OP_MATMUL] = {.run = yk_cuda_matmul_run, .prepare = yk_cuda_matmul_prepare},
    [YK_OP_SCALE_BYTES] = {.launcher = yk_cuda_scale_bytes},
    [YK_OP_SUM_POSITIONS] = {.launcher = yk_cuda_sum_positions},
    [YK_OP_BROADCAST] = {.launcher = yk_cuda_broadcast},
    [YK_OP_ACTIVATE] = {.launcher = yk_cuda_activate},
    [YK_OP_ACTIVATE_BACKWARD] = {.launcher = yk_cuda_activate_backward},
    [YK_OP_DROPOUT] = {.launcher = yk_cuda_dropout},
    [YK_OP_GATE] = {.launcher = yk_cuda_gate},
    [YK_OP_GATE_BACKWARD] = {.launcher = yk_cuda_gate_backward},
    [YK_OP_CONV] = {.run = yk_cuda_conv_run, .prepare = yk_cuda_conv_prepare},
    [YK_OP_CONV_BACKWARD_DATA] = {.run = yk_cuda_conv_run, .prepare = yk_cuda_conv_prepare},
    [YK_OP_CONV_BACKWARD_WEIGHT] = {.run = yk_cuda_conv_run, .prepare = yk_cuda_conv_prepare},
    [YK_OP_DEPTHWISE] = {.run = yk_cuda_depthwise_run, .prepare = yk_cuda_depthwise_prepare},
    [YK_OP_DEPTHWISE_BACKWARD_DATA] = {.run = yk_cuda_depthwise_run,
                                       .prepare = yk_cuda_depthwise_prepare},
    [YK_OP_DEPTHWISE_BACKWARD_WEIGHT] = {.run = yk_cuda_depthwise_run,
                                         .prepare = yk_cuda_depthwise_prepare},
    [YK_OP_MAX_POOL] = {.launcher = yk_cuda_max_pool},
    [YK_OP_MAX_POOL_BACKWARD] = {.launcher = yk_cuda_max_pool_backward},
    [YK_OP_BATCH_NORM] = {.launcher = yk_cuda_batch_norm, .prepare = prepare_norm},
    [YK_OP_BATCH_NORM_FIXED] = {.launcher = yk_cuda_batch_norm_fixed},
    [YK_OP_BATCH_NORM_BACKWARD] = {.launcher = yk_cuda_batch_norm_backward,
                                   .prepare = prepare_norm},
    [YK_OP_EMBED] = {.launcher = yk_cuda_embed},
    [YK_OP_EMBED_BACKWARD] = {.launcher = yk_cuda_embed_backward},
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

yk_status yk_cuda_prepare(yk_backend *backend, const yk_kernel_desc *desc, yk_kernel **out,
                          yk_error *err) {
    yk_cuda_device *device = (yk_cuda_device *)backend;
    if (ops[desc->op].launcher == NULL && ops[desc->op].run == NULL)
        return yk_fail(err, YK_UNSUPPORTED, "", "the CUDA backend has no such operator");
    YK_TRY(check_sizes(desc->inputs, desc->input_count, err));
    YK_TRY(check_sizes(desc->outputs, desc->output_count, err));
    YK_TRY(yk_cuda_device_enter(device, err));
    yk_cuda_kernel *kernel = NULL;
    YK_TRY(YK_NEW(kernel, 1, err));
    kernel->kernel.desc = *desc;
    yk_cuda_preparer *prepare = ops[desc->op].prepare;
    const yk_status status = prepare != NULL ? prepare(device, kernel, err) : YK_OK;
    if (status == YK_OK) *out = &kernel->kernel;
    else yk_cuda_discard(backend, &kernel->kernel);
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
    const yk_op op = kernel->desc.op;
    YK_TRY(yk_cuda_device_enter(device, err));
    if (ops[op].run != NULL)
        return ops[op].run(device, (const yk_cuda_kernel *)kernel, operands, err);
    const cudaError_t result =
        ops[op].launcher(&kernel->desc, operands, device->streams[YK_COMPUTE]);
    return yk_cuda_device_check_cuda(device, result, "launching a kernel", err);
}
