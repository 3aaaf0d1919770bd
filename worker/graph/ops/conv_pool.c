/* Shape and gradient rules for convolutions and max pooling. */
#include "worker/graph/registry.h"

static void window_shape(yk_kernel_desc *desc, int64_t channels) {
    const yk_window window = desc->attributes.window;
    const yk_image in = yk_image_of(&desc->inputs[0]);
    const int64_t margin = window.size - 2 * window.padding;
    YK_ASSERT(desc->inputs[0].layout == YK_CHANNELS_LAST && in.h >= margin && in.w >= margin);
    desc->outputs[0] = desc->inputs[0];
    const yk_image out = yk_image_under(in, window);
    desc->outputs[0].shape = YK_SHAPE(out.n, channels, out.h, out.w);
}

static void conv_shape(yk_kernel_desc *desc) { window_shape(desc, desc->inputs[1].shape.dims[0]); }

static void conv_weight_shape(yk_kernel_desc *desc) {
    const int64_t size = desc->attributes.window.size;
    const yk_image out = yk_image_of(&desc->inputs[0]), in = yk_image_of(&desc->inputs[1]);
    const int64_t depth = desc->op == YK_OP_CONV_BACKWARD_WEIGHT ? in.c : 1;
    desc->outputs[0] = (yk_type){YK_F32, .shape = YK_SHAPE(out.c, depth, size, size)};
}

static void conv_gradient(yk_grad *grad, const yk_node *node, yk_value dy) {
    const yk_value x = node->inputs[0], w = node->inputs[1];
    const yk_attributes attributes = {.window = node->attributes.window,
                                      .to = yk_graph_type(grad->graph, x)};
    const bool is_dense = node->op == YK_OP_CONV;
    const yk_op weight_op = is_dense ? YK_OP_CONV_BACKWARD_WEIGHT : YK_OP_DEPTHWISE_BACKWARD_WEIGHT;
    const yk_op input_op = is_dense ? YK_OP_CONV_BACKWARD_DATA : YK_OP_DEPTHWISE_BACKWARD_DATA;
    YK_GRAD_ADD(grad, w, YK_NODE(grad->graph, weight_op, attributes, dy, x));
    YK_GRAD_ADD(grad, x, YK_NODE(grad->graph, input_op, attributes, dy, w));
}

const yk_op_def yk_op_conv = {
    .output_count = 1,
    .shape = conv_shape,
    .gradient = conv_gradient,
};

const yk_op_def yk_op_conv_backward_data = {
    .output_count = 1,
    .shape = yk_shape_from_attribute,
};

const yk_op_def yk_op_conv_backward_weight = {
    .output_count = 1,
    .shape = conv_weight_shape,
};

static void depthwise_shape(yk_kernel_desc *desc) {
    const yk_window w = desc->attributes.window;
    YK_ASSERT((w.size == 3 || w.size == 5) && w.stride <= 2 && w.padding == w.size / 2);
    conv_shape(desc);
}

const yk_op_def yk_op_depthwise = {
    .output_count = 1,
    .shape = depthwise_shape,
    .gradient = conv_gradient,
};

const yk_op_def yk_op_depthwise_backward_data = {
    .output_count = 1,
    .shape = yk_shape_from_attribute,
};

const yk_op_def yk_op_depthwise_backward_weight = {
    .output_count = 1,
    .shape = conv_weight_shape,
};

static void pool_shape(yk_kernel_desc *desc) {
    window_shape(desc, yk_image_of(&desc->inputs[0]).c);
}
static void pool_backward_shape(yk_kernel_desc *desc) { desc->outputs[0] = desc->inputs[1]; }

static void pool_gradient(yk_grad *grad, const yk_node *node, yk_value dy) {
    const yk_value x = node->inputs[0];
    YK_GRAD_ADD(grad, x, YK_NODE(grad->graph, YK_OP_MAX_POOL_BACKWARD, node->attributes, dy, x));
}

const yk_op_def yk_op_max_pool = {
    .output_count = 1,
    .shape = pool_shape,
    .gradient = pool_gradient,
};

const yk_op_def yk_op_max_pool_backward = {
    .output_count = 1,
    .shape = pool_backward_shape,
};
