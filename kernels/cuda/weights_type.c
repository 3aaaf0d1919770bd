#include "kernels/cuda/weights_type.h"

yk_dtype yk_cuda_factor_dtype(const yk_kernel_desc *desc) {
    for (int i = 0; i < 2; i++)
        if (desc->inputs[i].dtype != YK_F32) return desc->inputs[i].dtype;
    return desc->outputs[0].dtype;
}

yk_type yk_cuda_filter_type(const yk_kernel_desc *desc, const yk_shape *shape) {
    return (yk_type){desc->inputs[0].dtype, YK_CHANNELS_LAST, *shape};
}

yk_type yk_cuda_weights_type(const yk_kernel_desc *desc, int input) {
    yk_type type = desc->inputs[input];
    const yk_op op = desc->op;
    if ((op == YK_OP_CONV || op == YK_OP_CONV_BACKWARD_DATA) && input == 1)
        return yk_cuda_filter_type(desc, &type.shape);
    if ((op == YK_OP_DEPTHWISE || op == YK_OP_DEPTHWISE_BACKWARD_DATA) && input == 1) {
        const int64_t size = desc->attributes.window.size;
        return (yk_type){YK_F32, YK_CHANNELS_LAST,
                         YK_SHAPE(1, yk_image_of(desc->inputs).c, size, size)};
    }
    if (op == YK_OP_MATMUL && input < 2) type.dtype = yk_cuda_factor_dtype(desc);
    if ((op == YK_OP_LSTM && input == 1) || (op == YK_OP_LSTM_BACKWARD && input == 3))
        type.dtype = desc->outputs[0].dtype;
    return type;
}
