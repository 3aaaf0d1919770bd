/* Shape and gradient rules for activations, dropout, and the gate of squeeze-and-excitation. */
#include "worker/graph/registry.h"

static void activate_gradient(yk_grad *grad, const yk_node *node, yk_value dy) {
    /* Reading the output, where that is enough, lets the planner overwrite the input. */
    const yk_value x = node->inputs[0];
    const yk_value saved = node->attributes.activation == YK_SILU ? x : node->outputs[0];
    YK_GRAD_ADD(grad, x,
                YK_NODE(grad->graph, YK_OP_ACTIVATE_BACKWARD, node->attributes, dy, saved));
}

const yk_op_def yk_op_activate = {
    .output_count = 1,
    .shape = yk_shape_of_first_input,
    .gradient = activate_gradient,
};

const yk_op_def yk_op_activate_backward = {
    .output_count = 1,
    .shape = yk_shape_of_first_input,
};

/* The mask is drawn again from the same keys, and never stored. */
static void dropout_gradient(yk_grad *grad, const yk_node *node, yk_value dy) {
    YK_GRAD_ADD(grad, node->inputs[0],
                YK_NODE(grad->graph, YK_OP_DROPOUT, node->attributes, dy, node->inputs[1]));
}

const yk_op_def yk_op_dropout = {
    .output_count = 1,
    .shape = yk_shape_of_first_input,
    .gradient = dropout_gradient,
};

static void gate_gradient(yk_grad *grad, const yk_node *node, yk_value dy) {
    const yk_value x = node->inputs[0], z = node->inputs[1];
    YK_ASSERT(node->input_count == 2);
    YK_GRAD_ADD(grad, z, YK_NODE(grad->graph, YK_OP_GATE_BACKWARD, YK_NO_ATTRIBUTES, dy, x, z));
    YK_GRAD_ADD(grad, x, YK_NODE(grad->graph, YK_OP_GATE, YK_NO_ATTRIBUTES, dy, z));
}

/* In squeeze-and-excitation's backward pass, the gate also adds the gradient of the average. */
static bool gate_absorb(yk_node *node, const yk_node *next) {
    if (next->op != YK_OP_BROADCAST || node->input_count > 2 || next->inputs[0] == node->outputs[0])
        return false;
    node->attributes.scale = next->attributes.scale;
    node->inputs[node->input_count++] = next->inputs[0];
    return true;
}

static void gate_backward_shape(yk_kernel_desc *desc) { desc->outputs[0] = desc->inputs[2]; }

const yk_op_def yk_op_gate = {
    .output_count = 1,
    .shape = yk_shape_of_first_input,
    .gradient = gate_gradient,
    .absorb = gate_absorb,
    .is_cheap = true,
};

const yk_op_def yk_op_gate_backward = {
    .output_count = 1,
    .shape = gate_backward_shape,
};
