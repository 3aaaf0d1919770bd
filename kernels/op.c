#include "kernels/op.h"

#include "base/error.h"

static const struct {
    const char *name;
    unsigned overwrites; /* The bit of the input whose memory the first output may reuse, or 0. */
} ops[YK_OP_COUNT] = {
    [YK_OP_ADD] = {.name = "add", .overwrites = 1 << 0},
    [YK_OP_REORDER] = {.name = "reorder"},
    [YK_OP_COLUMN_SUM] = {.name = "column_sum"},
    [YK_OP_MATMUL] = {.name = "matmul"},
    [YK_OP_SCALE_BYTES] = {.name = "scale_bytes"},
    [YK_OP_SUM_POSITIONS] = {.name = "sum_positions"},
    [YK_OP_BROADCAST] = {.name = "broadcast", .overwrites = 1 << 1},
    [YK_OP_ACTIVATE] = {.name = "activate", .overwrites = 1 << 0},
    [YK_OP_ACTIVATE_BACKWARD] = {.name = "activate_backward", .overwrites = 1 << 0},
    [YK_OP_DROPOUT] = {.name = "dropout", .overwrites = 1 << 0},
    [YK_OP_GATE] = {.name = "gate", .overwrites = 1 << 0},
    [YK_OP_GATE_BACKWARD] = {.name = "gate_backward"},
    [YK_OP_CONV] = {.name = "conv"},
    [YK_OP_CONV_BACKWARD_DATA] = {.name = "conv_backward_data"},
    [YK_OP_CONV_BACKWARD_WEIGHT] = {.name = "conv_backward_weight"},
    [YK_OP_DEPTHWISE] = {.name = "depthwise"},
    [YK_OP_DEPTHWISE_BACKWARD_DATA] = {.name = "depthwise_backward_data"},
    [YK_OP_DEPTHWISE_BACKWARD_WEIGHT] = {.name = "depthwise_backward_weight"},
    [YK_OP_MAX_POOL] = {.name = "max_pool"},
    [YK_OP_MAX_POOL_BACKWARD] = {.name = "max_pool_backward"},
    [YK_OP_BATCH_NORM] = {.name = "batch_norm"},
    [YK_OP_BATCH_NORM_FIXED] = {.name = "batch_norm_fixed"},
    [YK_OP_BATCH_NORM_BACKWARD] = {.name = "batch_norm_backward", .overwrites = 1 << 1},
    [YK_OP_EMBED] = {.name = "embed"},
    [YK_OP_EMBED_BACKWARD] = {.name = "embed_backward"},
    [YK_OP_LSTM] = {.name = "lstm"},
    [YK_OP_LSTM_BACKWARD] = {.name = "lstm_backward", .overwrites = 1 << 1},
    [YK_OP_CROSS_ENTROPY] = {.name = "cross_entropy"},
    [YK_OP_CROSS_ENTROPY_BACKWARD] = {.name = "cross_entropy_backward"},
};

const char *yk_op_name(yk_op op) {
    YK_ASSERT(ops[op].name != NULL);
    return ops[op].name;
}

int yk_op_in_place_input(yk_op op, int input_count) {
    return __builtin_ffs((int)ops[op].overwrites & ((1 << input_count) - 1)) - 1;
}

const char *yk_activation_name(yk_activation activation) {
    static const char *const names[] = {"identity", "relu", "relu6", "silu"};
    return names[activation];
}
