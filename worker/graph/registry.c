#include "worker/graph/registry.h"

extern const yk_op_def yk_op_add, yk_op_reorder, yk_op_column_sum, yk_op_matmul, yk_op_scale_bytes,
    yk_op_sum_positions, yk_op_broadcast, yk_op_activate, yk_op_activate_backward, yk_op_dropout,
    yk_op_gate, yk_op_gate_backward, yk_op_conv, yk_op_conv_backward_data,
    yk_op_conv_backward_weight, yk_op_depthwise, yk_op_depthwise_backward_data,
    yk_op_depthwise_backward_weight, yk_op_max_pool, yk_op_max_pool_backward, yk_op_batch_norm,
    yk_op_batch_norm_fixed, yk_op_batch_norm_backward, yk_op_embed, yk_op_embed_backward,
    yk_op_lstm, yk_op_lstm_backward, yk_op_cross_entropy, yk_op_cross_entropy_backward;

const yk_op_def *const yk_op_defs[YK_OP_COUNT] = {
    [YK_OP_ADD] = &yk_op_add,
    [YK_OP_REORDER] = &yk_op_reorder,
    [YK_OP_COLUMN_SUM] = &yk_op_column_sum,
    [YK_OP_MATMUL] = &yk_op_matmul,
    [YK_OP_SCALE_BYTES] = &yk_op_scale_bytes,
    [YK_OP_SUM_POSITIONS] = &yk_op_sum_positions,
    [YK_OP_BROADCAST] = &yk_op_broadcast,
    [YK_OP_ACTIVATE] = &yk_op_activate,
    [YK_OP_ACTIVATE_BACKWARD] = &yk_op_activate_backward,
    [YK_OP_DROPOUT] = &yk_op_dropout,
    [YK_OP_GATE] = &yk_op_gate,
    [YK_OP_GATE_BACKWARD] = &yk_op_gate_backward,
    [YK_OP_CONV] = &yk_op_conv,
    [YK_OP_CONV_BACKWARD_DATA] = &yk_op_conv_backward_data,
    [YK_OP_CONV_BACKWARD_WEIGHT] = &yk_op_conv_backward_weight,
    [YK_OP_DEPTHWISE] = &yk_op_depthwise,
    [YK_OP_DEPTHWISE_BACKWARD_DATA] = &yk_op_depthwise_backward_data,
    [YK_OP_DEPTHWISE_BACKWARD_WEIGHT] = &yk_op_depthwise_backward_weight,
    [YK_OP_MAX_POOL] = &yk_op_max_pool,
    [YK_OP_MAX_POOL_BACKWARD] = &yk_op_max_pool_backward,
    [YK_OP_BATCH_NORM] = &yk_op_batch_norm,
    [YK_OP_BATCH_NORM_FIXED] = &yk_op_batch_norm_fixed,
    [YK_OP_BATCH_NORM_BACKWARD] = &yk_op_batch_norm_backward,
    [YK_OP_EMBED] = &yk_op_embed,
    [YK_OP_EMBED_BACKWARD] = &yk_op_embed_backward,
    [YK_OP_LSTM] = &yk_op_lstm,
    [YK_OP_LSTM_BACKWARD] = &yk_op_lstm_backward,
    [YK_OP_CROSS_ENTROPY] = &yk_op_cross_entropy,
    [YK_OP_CROSS_ENTROPY_BACKWARD] = &yk_op_cross_entropy_backward,
};

void yk_op_infer(yk_kernel_desc *desc) {
    desc->output_count = yk_op_defs[desc->op]->output_count;
    yk_op_defs[desc->op]->shape(desc);
}

yk_value yk_add_node(yk_graph *graph, yk_op op, yk_attributes attributes, const yk_value *inputs,
                     int input_count) {
    YK_ASSERT(input_count <= YK_MAX_INPUTS);
    if (graph->status != YK_OK) return YK_NO_VALUE;
    yk_node node = {.op = op, .attributes = attributes, .input_count = input_count};
    for (int i = 0; i < input_count; i++) node.inputs[i] = inputs[i];
    yk_kernel_desc desc = yk_graph_describe(graph, &node);
    yk_op_infer(&desc);
    for (; node.output_count < desc.output_count; node.output_count++)
        node.outputs[node.output_count] =
            yk_graph_add_value(graph, desc.outputs[node.output_count]);
    yk_graph_append(graph, &node);
    return graph->status == YK_OK ? node.outputs[0] : YK_NO_VALUE;
}

void yk_shape_of_first_input(yk_kernel_desc *desc) { desc->outputs[0] = desc->inputs[0]; }
void yk_shape_from_attribute(yk_kernel_desc *desc) { desc->outputs[0] = desc->attributes.to; }
