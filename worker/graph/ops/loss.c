/* Shape and gradient rules for softmax cross-entropy, which gives one loss per label. */
#include "worker/graph/registry.h"

static void forward_shape(yk_kernel_desc *desc) {
    desc->outputs[0] = desc->outputs[1] = (yk_type){YK_F32, .shape = desc->inputs[1].shape};
}

static void backward_shape(yk_kernel_desc *desc) { desc->outputs[0] = desc->inputs[1]; }

static void gradient(yk_grad *grad, const yk_node *node, yk_value dloss) {
    const yk_value logits = node->inputs[0], labels = node->inputs[1];
    YK_GRAD_ADD(grad, logits,
                YK_NODE(grad->graph, YK_OP_CROSS_ENTROPY_BACKWARD, node->attributes, dloss, logits,
                        labels));
}

const yk_op_def yk_op_cross_entropy = {
    .output_count = 2,
    .shape = forward_shape,
    .gradient = gradient,
};

const yk_op_def yk_op_cross_entropy_backward = {
    .output_count = 1,
    .shape = backward_shape,
};
