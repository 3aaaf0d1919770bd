/* ReLU and dropout. */
#include "worker/graph/registry.h"

static void relu_gradient(yk_grad *grad, const yk_node *node, yk_value dy) {
    /* Reading the output, not the input, lets the planner overwrite the input. */
    YK_GRAD_ADD(grad, node->inputs[0],
                YK_NODE(grad->graph, YK_OP_RELU_BACKWARD, YK_PLAIN, dy, node->outputs[0]));
}

const yk_op_def yk_op_relu = {
    .name = "relu",
    .output_count = 1,
    .shape = yk_shape_of_first_input,
    .gradient = relu_gradient,
    .overwrites = 1 << 0,
};

const yk_op_def yk_op_relu_backward = {
    .name = "relu_backward",
    .output_count = 1,
    .shape = yk_shape_of_first_input,
    .overwrites = 1 << 0,
};

/* The mask is drawn again from the same keys, and never stored. */
static void dropout_gradient(yk_grad *grad, const yk_node *node, yk_value dy) {
    YK_GRAD_ADD(grad, node->inputs[0],
                YK_NODE(grad->graph, YK_OP_DROPOUT, node->attributes, dy, node->inputs[1]));
}

const yk_op_def yk_op_dropout = {
    .name = "dropout",
    .output_count = 1,
    .shape = yk_shape_of_first_input,
    .gradient = dropout_gradient,
    .overwrites = 1 << 0,
};
