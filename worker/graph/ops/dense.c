/* Shape and gradient rules for sums, conversions and matrix products. */
#include "worker/graph/registry.h"

static void add_gradient(yk_grad *grad, const yk_node *node, yk_value dy) {
    YK_GRAD_ADD(grad, node->inputs[0], dy);
    YK_GRAD_ADD(grad, node->inputs[1], dy);
}

/* Where an activation has two readers, its gradient's kernel adds their gradients. */
static bool add_absorb(yk_node *node, const yk_node *next) {
    if (next->op != YK_OP_ACTIVATE_BACKWARD || next->input_count > 2 ||
        next->inputs[0] != node->outputs[0])
        return false;
    node->op = next->op;
    node->attributes = next->attributes;
    node->inputs[node->input_count++] = node->inputs[1];
    node->inputs[1] = next->inputs[1];
    return true;
}

const yk_op_def yk_op_add = {
    .output_count = 1,
    .shape = yk_shape_of_first_input,
    .gradient = add_gradient,
    .absorb = add_absorb,
};

static void reorder_gradient(yk_grad *grad, const yk_node *node, yk_value dy) {
    const yk_value x = node->inputs[0];
    const yk_attributes back = {.to = yk_graph_type(grad->graph, x)};
    YK_GRAD_ADD(grad, x, YK_NODE(grad->graph, YK_OP_REORDER, back, dy));
}

const yk_op_def yk_op_reorder = {
    .output_count = 1,
    .shape = yk_shape_from_attribute,
    .gradient = reorder_gradient,
};

static void scale_bytes_shape(yk_kernel_desc *desc) {
    const yk_type *x = &desc->inputs[0], *to = &desc->attributes.to;
    const int channels = desc->attributes.scaling.channels;
    YK_ASSERT(x->dtype == YK_U8 && channels >= 1 && channels <= YK_MAX_BYTE_CHANNELS);
    YK_ASSERT((int64_t)yk_shape_elements(&x->shape) % (x->shape.dims[0] * channels) == 0);
    YK_ASSERT(to->layout == YK_ROW_MAJOR || channels == 1 || channels == yk_image_of(to).c);
    desc->outputs[0] = *to;
}

const yk_op_def yk_op_scale_bytes = {
    .output_count = 1,
    .shape = scale_bytes_shape,
};

static void column_sum_shape(yk_kernel_desc *desc) {
    desc->outputs[0] = (yk_type){YK_F32, .shape = YK_SHAPE(desc->inputs[0].shape.dims[1])};
}

const yk_op_def yk_op_column_sum = {
    .output_count = 1,
    .shape = column_sum_shape,
};

/* YK_OP_BROADCAST also adds the gradient from the value's other readers, which saves a separate
 * add. */
static void sum_positions_gradient(yk_grad *grad, const yk_node *node, yk_value dy) {
    const yk_value x = node->inputs[0], inputs[] = {dy, grad->gradients[x]};
    const yk_attributes back = {.to = yk_graph_type(grad->graph, x),
                                .scale = node->attributes.scale};
    grad->gradients[x] =
        yk_add_node(grad->graph, YK_OP_BROADCAST, back, inputs, inputs[1] != YK_NO_VALUE ? 2 : 1);
}

const yk_op_def yk_op_sum_positions = {
    .output_count = 1,
    .shape = yk_shape_from_attribute,
    .gradient = sum_positions_gradient,
};

const yk_op_def yk_op_broadcast = {
    .output_count = 1,
    .shape = yk_shape_from_attribute,
};

static void matmul_shape(yk_kernel_desc *desc) {
    const bool trans_a = desc->attributes.transpose_a, trans_b = desc->attributes.transpose_b;
    const int64_t *a = desc->inputs[0].shape.dims, *b = desc->inputs[1].shape.dims;
    YK_ASSERT(a[!trans_a] == b[trans_b]);
    desc->outputs[0] =
        (yk_type){desc->attributes.to.dtype, .shape = YK_SHAPE(a[trans_a], b[!trans_b])};
}

/* A product that is the gradient of `value`, and has its dtype. */
static yk_value product(yk_grad *grad, yk_value value, yk_value a, bool trans_a, yk_value b,
                        bool trans_b) {
    const yk_attributes attributes = {.to.dtype = yk_graph_type(grad->graph, value).dtype,
                                      .transpose_a = trans_a,
                                      .transpose_b = trans_b};
    return YK_NODE(grad->graph, YK_OP_MATMUL, attributes, a, b);
}

/* For C = A B: dA = dC B', and dB = A' dC. A transposed operand takes the transpose of that. Every
 * rule computes the weights' gradients first, so that they can be pushed sooner. */
static void matmul_gradient(yk_grad *grad, const yk_node *node, yk_value dc) {
    const bool trans_a = node->attributes.transpose_a, trans_b = node->attributes.transpose_b;
    const yk_value a = node->inputs[0], b = node->inputs[1];
    if (node->input_count > 2)
        YK_GRAD_ADD(grad, node->inputs[2],
                    YK_NODE(grad->graph, YK_OP_COLUMN_SUM, YK_WITH(.scale = 1), dc));
    YK_GRAD_ADD(grad, b,
                trans_b ? product(grad, b, dc, true, a, trans_a)
                        : product(grad, b, a, !trans_a, dc, false));
    YK_GRAD_ADD(grad, a,
                trans_a ? product(grad, a, b, trans_b, dc, true)
                        : product(grad, a, dc, false, b, !trans_b));
}

const yk_op_def yk_op_matmul = {
    .output_count = 1,
    .shape = matmul_shape,
    .gradient = matmul_gradient,
};
