/* Shape and gradient rules for the embedding and for the recurrent part of an LSTM. The input's
 * term in the gates is one ordinary matrix product over all time steps, and so is the weights'
 * gradient. */
#include "worker/graph/registry.h"

static void embed_shape(yk_kernel_desc *desc) {
    const int64_t rows = (int64_t)yk_shape_elements(&desc->inputs[0].shape);
    desc->outputs[0] = (yk_type){desc->attributes.to.dtype,
                                 .shape = YK_SHAPE(rows, desc->inputs[1].shape.dims[1])};
}

static void embed_gradient(yk_grad *grad, const yk_node *node, yk_value dy) {
    const yk_value ids = node->inputs[0], table = node->inputs[1];
    const yk_attributes attributes = {.to = yk_graph_type(grad->graph, table)};
    YK_GRAD_ADD(grad, table, YK_NODE(grad->graph, YK_OP_EMBED_BACKWARD, attributes, dy, ids));
}

const yk_op_def yk_op_embed = {
    .output_count = 1,
    .shape = embed_shape,
    .gradient = embed_gradient,
    .is_cheap = true,
};

const yk_op_def yk_op_embed_backward = {
    .output_count = 1,
    .shape = yk_shape_from_attribute,
};

static void lstm_shape(yk_kernel_desc *desc) {
    const yk_type *gates = &desc->inputs[0];
    const yk_shape state = YK_SHAPE(gates->shape.dims[0], desc->inputs[1].shape.dims[1]);
    desc->outputs[0] = (yk_type){gates->dtype, .shape = state};
    desc->outputs[1] = *gates;
    desc->outputs[2] = (yk_type){YK_F32, .shape = state};
}

static void lstm_backward_shape(yk_kernel_desc *desc) {
    desc->outputs[0] = desc->inputs[1];
    desc->outputs[1] = desc->inputs[0];
}

static void lstm_gradient(yk_grad *grad, const yk_node *node, yk_value dh) {
    const yk_value w = node->inputs[1], *out = node->outputs;
    const yk_value dz =
        YK_NODE(grad->graph, YK_OP_LSTM_BACKWARD, node->attributes, dh, out[1], out[2], w, out[0]);
    YK_GRAD_ADD(grad, node->inputs[2],
                YK_NODE(grad->graph, YK_OP_COLUMN_SUM, YK_WITH(.scale = 1), dz));
    YK_GRAD_ADD(grad, w,
                YK_NODE(grad->graph, YK_OP_MATMUL, YK_WITH(.transpose_a = true), dz,
                        yk_output_after(dz, 1)));
    YK_GRAD_ADD(grad, node->inputs[0], dz);
}

const yk_op_def yk_op_lstm = {
    .output_count = 3,
    .shape = lstm_shape,
    .gradient = lstm_gradient,
};

const yk_op_def yk_op_lstm_backward = {
    .output_count = 2,
    .shape = lstm_backward_shape,
};
