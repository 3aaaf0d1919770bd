/* BatchNorm, with the statistics of each group of samples or with fixed ones. */
#include "worker/graph/registry.h"

static void fixed_shape(yk_kernel_desc *desc) {
    const yk_image in = yk_image_of(&desc->inputs[0]);
    const int pool = desc->attributes.norm.pool ? 2 : 1;
    YK_ASSERT(desc->inputs[0].layout == YK_CHANNELS_LAST &&
              in.n % desc->attributes.norm.groups == 0);
    desc->outputs[0] = desc->inputs[0];
    desc->outputs[0].shape = YK_SHAPE(in.n, in.c, in.h / pool, in.w / pool);
}

static void forward_shape(yk_kernel_desc *desc) {
    const yk_shape statistics =
        YK_SHAPE(desc->attributes.norm.groups, yk_image_of(&desc->inputs[0]).c);
    fixed_shape(desc);
    desc->outputs[1] = desc->outputs[2] = (yk_type){YK_F32, .shape = statistics};
}

static void backward_shape(yk_kernel_desc *desc) {
    for (int i = 0; i < 3; i++) desc->outputs[i] = desc->inputs[i + 1];
}

static void gradient(yk_grad *grad, const yk_node *node, yk_value dy) {
    const yk_value *in = node->inputs, *out = node->outputs;
    const yk_value dx = YK_NODE(grad->graph, YK_OP_BATCH_NORM_BACKWARD, node->attributes, dy, in[0],
                                in[1], in[2], out[1], out[2]);
    for (int i = 0; i < 3; i++) YK_GRAD_ADD(grad, in[i], yk_output_after(dx, i));
}

/* ReLU and max pooling commute, so they may come in either order. */
static bool absorb(yk_node *node, const yk_node *next) {
    const yk_window window = next->attributes.window;
    const bool halves = window.size == 2 && window.stride == 2 && window.padding == 0;
    if (next->op == YK_OP_RELU) return node->attributes.norm.relu = true;
    if (next->op != YK_OP_MAX_POOL || !halves || node->attributes.norm.pool) return false;
    return node->attributes.norm.pool = true;
}

const yk_op_def yk_op_batch_norm = {
    .name = "batch_norm",
    .output_count = 3,
    .shape = forward_shape,
    .gradient = gradient,
    .absorb = absorb,
};

const yk_op_def yk_op_batch_norm_fixed = {
    .name = "batch_norm_fixed",
    .output_count = 1,
    .shape = fixed_shape,
    .absorb = absorb,
};

const yk_op_def yk_op_batch_norm_backward = {
    .name = "batch_norm_backward",
    .output_count = 3,
    .shape = backward_shape,
    .overwrites = 1 << 1,
};
