/* Shape, gradient and fusion rules for BatchNorm, with each group's statistics or with fixed
 * ones. */
#include "worker/graph/registry.h"

static void fixed_shape(yk_kernel_desc *desc) {
    const yk_image in = yk_image_of(&desc->inputs[0]);
    const yk_image out = yk_image_under(in, yk_fused_pool(desc->attributes.norm.pool));
    YK_ASSERT(desc->inputs[0].layout == YK_CHANNELS_LAST &&
              in.n % desc->attributes.norm.groups == 0);
    desc->outputs[0] = desc->inputs[0];
    desc->outputs[0].shape = YK_SHAPE(out.n, out.c, out.h, out.w);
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

static bool has_residual(const yk_node *node) {
    return node->input_count > yk_residual_input(node->op);
}

/* The backward operator takes no residual. With a residual, the activation's gradient is a separate
 * node that reads the output. */
static void gradient(yk_grad *grad, const yk_node *node, yk_value dy) {
    const yk_value *in = node->inputs;
    yk_attributes attributes = node->attributes;
    attributes.norm.fixed = node->op == YK_OP_BATCH_NORM_FIXED;
    if (has_residual(node)) {
        if (attributes.activation != YK_IDENTITY)
            dy = YK_NODE(grad->graph, YK_OP_ACTIVATE_BACKWARD, attributes, dy, node->outputs[0]);
        attributes.activation = YK_IDENTITY;
        YK_GRAD_ADD(grad, in[node->input_count - 1], dy);
    }
    if (!grad->needs_gradient[in[0]] && !grad->needs_gradient[in[1]] &&
        !grad->needs_gradient[in[2]])
        return;
    const yk_value *statistics = attributes.norm.fixed ? in + 3 : node->outputs + 1;
    const yk_value dx = YK_NODE(grad->graph, YK_OP_BATCH_NORM_BACKWARD, attributes, dy, in[0],
                                in[1], in[2], statistics[0], statistics[1]);
    for (int i = 0; i < 3; i++) YK_GRAD_ADD(grad, in[i], yk_output_after(dx, i));
}

static bool is_fusable_pool(const yk_node *node) {
    const yk_window window = node->attributes.window, fused = yk_fused_pool(window.size);
    return node->op == YK_OP_MAX_POOL && (window.size == 2 || window.size == 3) &&
           window.stride == fused.stride && window.padding == fused.padding;
}

static bool absorb(yk_node *node, const yk_node *next) {
    yk_attributes *own = &node->attributes;
    const yk_activation activation = next->attributes.activation;
    if (is_fusable_pool(next) && !own->norm.pool && !has_residual(node) &&
        own->activation <= YK_RELU) {
        own->norm.pool = next->attributes.window.size;
        return true;
    }
    if (own->activation != YK_IDENTITY) return false;
    /* ReLU commutes with max pooling, and its gradient needs only its output. */
    if (next->op == YK_OP_ACTIVATE &&
        (activation == YK_RELU || (!own->norm.pool && !has_residual(node)))) {
        own->activation = activation;
        return true;
    }
    if (next->op != YK_OP_ADD || own->norm.pool || has_residual(node)) return false;
    node->inputs[node->input_count++] = next->inputs[next->inputs[0] == node->outputs[0]];
    return true;
}

/* Recomputes the output from the statistics, which are small and were kept. */
static void replay(yk_node *node) {
    node->op = YK_OP_BATCH_NORM_FIXED;
    node->inputs[5] = node->inputs[3];
    node->inputs[3] = node->outputs[1];
    node->inputs[4] = node->outputs[2];
    node->input_count += 2;
}

const yk_op_def yk_op_batch_norm = {
    .output_count = 3,
    .shape = forward_shape,
    .gradient = gradient,
    .absorb = absorb,
    .replay = replay,
    .is_cheap = true,
};

const yk_op_def yk_op_batch_norm_fixed = {
    .output_count = 1,
    .shape = fixed_shape,
    .gradient = gradient,
    .absorb = absorb,
    .is_cheap = true,
};

const yk_op_def yk_op_batch_norm_backward = {
    .output_count = 3,
    .shape = backward_shape,
};
