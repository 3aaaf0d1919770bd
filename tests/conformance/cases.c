#include "tests/conformance/cases.h"

#include "base/arithmetic.h"

// clang-format off
#define DIMS(...) {sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}}
#define ARRAY(...) {YK_F32, YK_ROW_MAJOR, DIMS(__VA_ARGS__)}
#define ROWS(...) {ACTIVATION, YK_ROW_MAJOR, DIMS(__VA_ARGS__)}
#define IMAGES(...) {ACTIVATION, YK_CHANNELS_LAST, DIMS(__VA_ARGS__)}
#define VECTOR(dtype, n) {dtype, YK_ROW_MAJOR, DIMS(n)}
#define TO_ROWS .to.dtype = ACTIVATION
#define ROUNDING .tolerance = 2e-6

#define SIDE(in, size, stride, padding) (((in) + 2 * (padding) - (size)) / (stride) + 1)
#define CONV(name, n, c, h, w, k, size, stride, padding)                                           \
    {"conv/" name, YK_OP_CONV, {.window = {size, stride, padding}},                                \
     {IMAGES(n, c, h, w), ARRAY(k, c, size, size)}, ROUNDING},                                     \
    {"conv_backward_data/" name, YK_OP_CONV_BACKWARD_DATA,                                         \
     {.window = {size, stride, padding}, .to = IMAGES(n, c, h, w)},                                \
     {IMAGES(n, k, SIDE(h, size, stride, padding), SIDE(w, size, stride, padding)),                \
      ARRAY(k, c, size, size)}, ROUNDING},                                                         \
    {"conv_backward_weight/" name, YK_OP_CONV_BACKWARD_WEIGHT, {.window = {size, stride, padding}},\
     {IMAGES(n, k, SIDE(h, size, stride, padding), SIDE(w, size, stride, padding)),                \
      IMAGES(n, c, h, w)}, ROUNDING}

#define POOL(name, n, c, h, w, size, stride, padding, x_fill)                                      \
    {"max_pool/" name, YK_OP_MAX_POOL, {.window = {size, stride, padding}},                        \
     {IMAGES(n, c, h, w)}, {x_fill}, 0},                                                           \
    {"max_pool_backward/" name, YK_OP_MAX_POOL_BACKWARD, {.window = {size, stride, padding}},      \
     {IMAGES(n, c, SIDE(h, size, stride, padding), SIDE(w, size, stride, padding)),                \
      IMAGES(n, c, h, w)}, {FILL_SIGNED, x_fill}, ROUNDING}

#define DEPTHWISE(name, n, c, h, w, size, stride)                                                  \
    {"depthwise/" name, YK_OP_DEPTHWISE, {.window = {size, stride, (size) / 2}},                   \
     {IMAGES(n, c, h, w), ARRAY(c, 1, size, size)}, ROUNDING},                                     \
    {"depthwise_backward_data/" name, YK_OP_DEPTHWISE_BACKWARD_DATA,                               \
     {.window = {size, stride, (size) / 2}, .to = IMAGES(n, c, h, w)},                             \
     {IMAGES(n, c, SIDE(h, 1, stride, 0), SIDE(w, 1, stride, 0)), ARRAY(c, 1, size, size)},        \
     ROUNDING},                                                                                    \
    {"depthwise_backward_weight/" name, YK_OP_DEPTHWISE_BACKWARD_WEIGHT,                           \
     {.window = {size, stride, (size) / 2}},                                                       \
     {IMAGES(n, c, SIDE(h, 1, stride, 0), SIDE(w, 1, stride, 0)), IMAGES(n, c, h, w)}, ROUNDING}

#define POOLED(in, size) ((size) > 0 ? SIDE(in, size, 2, (size) - 2) : (in))
#define NORM(name, n, c, h, w, groups, f, pool, x_fill)                                            \
    {"batch_norm/" name, YK_OP_BATCH_NORM, {.activation = (f), .norm = {groups, pool}},            \
     {IMAGES(n, c, h, w), ARRAY(c), ARRAY(c)}, {x_fill}, ROUNDING},                                \
    {"batch_norm_fixed/" name, YK_OP_BATCH_NORM_FIXED, {.activation = (f), .norm = {groups, pool}},\
     {IMAGES(n, c, h, w), ARRAY(c), ARRAY(c), ARRAY(groups, c), ARRAY(groups, c)},                 \
     {x_fill, [4] = FILL_POSITIVE}, ROUNDING},                                                     \
    {"batch_norm_backward/" name, YK_OP_BATCH_NORM_BACKWARD,                                       \
     {.activation = (f), .norm = {groups, pool}},                                                  \
     {IMAGES(n, c, POOLED(h, pool), POOLED(w, pool)), IMAGES(n, c, h, w), ARRAY(c), ARRAY(c),      \
      ARRAY(groups, c), ARRAY(groups, c)}, {[1] = (x_fill), [5] = FILL_POSITIVE}, ROUNDING}

#define ACTIVATE(name, f, count, x_fill, tolerance_)                                               \
    {"activate/" name, YK_OP_ACTIVATE, {.activation = (f)}, {ROWS(count)}, {x_fill}, tolerance_},  \
    {"activate_backward/" name, YK_OP_ACTIVATE_BACKWARD, {.activation = (f)},                      \
     {ROWS(count), ROWS(count)}, {[1] = (x_fill)}, tolerance_}

#define SCALE_BYTES(name, channels, kind, ...)                                                     \
    {"scale_bytes/" name, YK_OP_SCALE_BYTES,                                                       \
     {.to = kind(__VA_ARGS__),                                                                     \
      .scaling = {channels, {0.017f, 0.004f, 0.01f, 0.02f}, {-2.1f, 0.5f, -1.8f, 0}}},             \
     {{YK_U8, YK_ROW_MAJOR, DIMS(__VA_ARGS__)}}, ROUNDING}

#define CHANNEL_OPS(name, n, c, h, w)                                                              \
    {"sum_positions/" name, YK_OP_SUM_POSITIONS, {.to = ROWS(n, c), .scale = 0.3f},                     \
     {IMAGES(n, c, h, w)}, ROUNDING},                                                              \
    {"broadcast/" name, YK_OP_BROADCAST, {.to = IMAGES(n, c, h, w), .scale = 0.3f}, {ROWS(n, c)},     \
     ROUNDING},                                                                                    \
    {"broadcast/adding_" name, YK_OP_BROADCAST, {.to = IMAGES(n, c, h, w), .scale = 0.3f},            \
     {ROWS(n, c), IMAGES(n, c, h, w)}, ROUNDING},                                                  \
    {"gate/" name, YK_OP_GATE, .inputs = {IMAGES(n, c, h, w), ROWS(n, c)}, {[1] = FILL_WIDE},      \
     ROUNDING},                                                                                    \
    {"gate/adding_" name, YK_OP_GATE, {.scale = 0.3f},                                             \
     {IMAGES(n, c, h, w), ROWS(n, c), ROWS(n, c)}, {[1] = FILL_WIDE}, ROUNDING},                   \
    {"gate_backward/" name, YK_OP_GATE_BACKWARD,                                                   \
     .inputs = {IMAGES(n, c, h, w), IMAGES(n, c, h, w), ROWS(n, c)}, {[2] = FILL_WIDE}, ROUNDING}

#define LSTM(name, n, t, units)                                                                    \
    {"lstm/" name, YK_OP_LSTM, {.steps = (t)},                                                     \
     {ROWS((n) * (t), 4 * (units)), ARRAY(4 * (units), units), ARRAY(4 * (units))},                \
     {[1] = FILL_SMALL}, ROUNDING},                                                                \
    {"lstm_backward/" name, YK_OP_LSTM_BACKWARD, {.steps = (t)},                                   \
     {ROWS((n) * (t), units), ROWS((n) * (t), 4 * (units)), ARRAY((n) * (t), units),               \
      ARRAY(4 * (units), units), ROWS((n) * (t), units)}, {[1] = FILL_UNIT, [3] = FILL_SMALL},     \
     ROUNDING}

#define LOSS(name, n, classes, logit_fill, smooth)                                                 \
    {"cross_entropy/" name, YK_OP_CROSS_ENTROPY, {.smoothing = (smooth)},                          \
     .inputs = {ROWS(n, classes), VECTOR(YK_I32, n)}, {logit_fill, FILL_LABELS}, ROUNDING},        \
    {"cross_entropy_backward/" name, YK_OP_CROSS_ENTROPY_BACKWARD, {.smoothing = (smooth)},        \
     .inputs = {ARRAY(n), ROWS(n, classes), VECTOR(YK_I32, n)},                                    \
     {FILL_SIGNED, logit_fill, FILL_LABELS}, ROUNDING}

const conformance_case conformance_cases[] = {
    {"add/ragged_tail", YK_OP_ADD, .inputs = {ROWS(3, 257), ROWS(3, 257)}},
    {"add/threaded", YK_OP_ADD, .inputs = {ARRAY(40001), ARRAY(40001)}},
    ACTIVATE("relu", YK_RELU, 771, FILL_SIGNED, 0),
    ACTIVATE("relu_of_zeros", YK_RELU, 40001, FILL_TIES, 0),
    ACTIVATE("relu6", YK_RELU6, 771, FILL_WIDE, 0),
    ACTIVATE("silu", YK_SILU, 771, FILL_WIDE, 2e-6),
    ACTIVATE("silu_of_extremes", YK_SILU, 771, FILL_EXTREME, 2e-6),
    {"activate_backward/of_a_sum", YK_OP_ACTIVATE_BACKWARD, {.activation = YK_RELU},
     {ROWS(4771), ROWS(4771), ROWS(4771)}, ROUNDING},
    {"dropout/aligned", YK_OP_DROPOUT, {.dropout = {0.5f, 1}}, .inputs = {ROWS(5, 72), VECTOR(YK_U64, 5)}},
    {"dropout/whole_aligned", YK_OP_DROPOUT, {.dropout = {0.5f, 2, true}}, .inputs = {IMAGES(9, 8, 3, 2), VECTOR(YK_U64, 9)}},
    {"dropout/whole", YK_OP_DROPOUT, {.dropout = {0.5f, 2, true}}, .inputs = {IMAGES(9, 5, 3, 2), VECTOR(YK_U64, 9)}},
    {"dropout/threaded", YK_OP_DROPOUT, {.dropout = {0.3f, 2}}, .inputs = {ROWS(7, 5003), VECTOR(YK_U64, 7)}},
    {"column_sum/scaled", YK_OP_COLUMN_SUM, {.scale = 2.5f}, {ARRAY(37, 19)}, ROUNDING},
    {"column_sum/wide", YK_OP_COLUMN_SUM, {.scale = 1}, {ROWS(21, 70)}, ROUNDING},
    {"column_sum/narrow", YK_OP_COLUMN_SUM, {.scale = 1}, {ROWS(300, 2)}, ROUNDING},
    {"column_sum/tall", YK_OP_COLUMN_SUM, {.scale = 0.5f}, {ROWS(270, 264)}, ROUNDING},

    {"reorder/to_channels_last", YK_OP_REORDER, {.to = IMAGES(2, 3, 5, 7)}, .inputs = {ARRAY(2, 3, 5, 7)}},
    {"reorder/flatten", YK_OP_REORDER, {.to = ROWS(25, 1470)}, .inputs = {IMAGES(25, 30, 7, 7)}},
    {"reorder/unflatten", YK_OP_REORDER, {.to = IMAGES(3, 5, 3, 2)}, .inputs = {ROWS(3, 30)}},
    {"reorder/one_channel", YK_OP_REORDER, {.to = ROWS(2, 35)}, .inputs = {IMAGES(2, 1, 5, 7)}},
    {"reorder/copy", YK_OP_REORDER, {.to = ARRAY(6)}, .inputs = {ARRAY(2, 3)}},
    {"reorder/cast", YK_OP_REORDER, {.to = ROWS(3, 343)}, .inputs = {ARRAY(3, 343)}},

    SCALE_BYTES("colour", 3, IMAGES, 3, 3, 12, 10),
    SCALE_BYTES("colour_of_one_scale", 1, IMAGES, 2, 3, 4, 4),
    SCALE_BYTES("ragged_colour", 3, IMAGES, 2, 3, 9, 11),
    SCALE_BYTES("grey", 1, IMAGES, 2, 1, 9, 11),
    SCALE_BYTES("four_channels", 4, IMAGES, 2, 4, 5, 8),
    SCALE_BYTES("five_channels", 1, IMAGES, 2, 5, 3, 3),
    SCALE_BYTES("rows", 3, ROWS, 5, 3 * 71),

    {"matmul/plain", YK_OP_MATMUL, {TO_ROWS}, {ROWS(5, 7), ARRAY(7, 11)}, ROUNDING},
    {"matmul/linear", YK_OP_MATMUL, {TO_ROWS, .transpose_b = true}, {ROWS(33, 301), ARRAY(70, 301), ARRAY(70)}, ROUNDING},
    {"matmul/aligned", YK_OP_MATMUL, {TO_ROWS, .transpose_b = true}, {ROWS(32, 64), ARRAY(64, 64), ARRAY(64)}, ROUNDING},
    {"matmul/weight_gradient", YK_OP_MATMUL, {.transpose_a = true}, {ROWS(33, 70), ROWS(33, 301)}, ROUNDING},
    {"matmul/long_and_wide", YK_OP_MATMUL, {.transpose_a = true}, {ROWS(259, 531), ROWS(259, 125)}, ROUNDING},
    {"matmul/both_transposed", YK_OP_MATMUL, {TO_ROWS, .transpose_a = true, .transpose_b = true}, {ARRAY(7, 5), ARRAY(11, 7)}, ROUNDING},
    {"matmul/one_row", YK_OP_MATMUL, {TO_ROWS, .transpose_b = true}, {ROWS(1, 9), ARRAY(3, 9), ARRAY(3)}, ROUNDING},
    {"matmul/one_of_each", YK_OP_MATMUL, {.transpose_a = true}, {ROWS(1, 4), ROWS(1, 1)}, ROUNDING},

    /*                 n   c   h   w   k  size stride padding */
    CONV("grey",       5,  1, 12, 28, 16, 3, 1, 1),
    CONV("colour",     2,  3,  7,  9, 21, 3, 1, 1),
    CONV("one_pixel",  1,  2,  1,  1,  3, 3, 1, 1),
    CONV("wide",       4, 16,  7,  6, 32, 3, 1, 1),
    CONV("deep",      16, 64,  4,  4, 64, 3, 1, 1),
    CONV("odd_tiles",  5, 64,  7,  5,128, 3, 1, 1),
    CONV("ragged",     3,  5,  6,  9,  7, 3, 1, 1),
    CONV("strided",    2,  3, 11, 12, 10, 5, 2, 2),
    CONV("expanding",  2,128, 12, 11,512, 1, 1, 0),
    CONV("pointwise",  2, 20,  5,  4, 12, 1, 1, 0),

    /*                 n   c  h  w  size stride padding */
    POOL("odd_edges",  3, 19, 7, 5, 2, 2, 0, FILL_SIGNED),
    POOL("ties",       2, 16, 6, 6, 2, 2, 0, FILL_TIES),
    POOL("overlapping",2,  5, 7, 8, 3, 2, 1, FILL_TIES),

    /*                     n   c   h   w size stride */
    DEPTHWISE("3",         2, 19,  5, 16, 3, 1),
    DEPTHWISE("3_strided", 3, 32,  8, 30, 3, 2),
    DEPTHWISE("3_odd",     2,  5,  7, 15, 3, 2),
    DEPTHWISE("5",         2, 36,  7,  9, 5, 1),
    DEPTHWISE("5_strided", 2, 17,  9, 28, 5, 2),
    DEPTHWISE("5_odd",     1, 16,  4, 17, 5, 2),
    DEPTHWISE("3_of_runs", 2, 12,  5, 19, 3, 1),
    DEPTHWISE("5_ragged",  1,  3,  4,  7, 5, 1),
    DEPTHWISE("many_runs", 9,128,  9,  2, 3, 1),
    DEPTHWISE("one_pixel", 3, 20,  1,  1, 5, 2),

    CHANNEL_OPS("ragged", 3, 19, 5, 7),
    CHANNEL_OPS("wide", 2, 144, 3, 3),
    CHANNEL_OPS("tall", 2, 40, 17, 20),
    CHANNEL_OPS("one_channel", 5, 1, 8, 9),

    /*                 n   c  h  w  groups, activation, pool */
    NORM("plain",      4, 19, 5, 3, 1, YK_IDENTITY, 0, FILL_SIGNED),
    NORM("relu",       6, 16, 4, 4, 3, YK_RELU,     0, FILL_SIGNED),
    NORM("relu6",      4, 24, 4, 4, 2, YK_RELU6,    0, FILL_WIDE),
    NORM("silu",       4, 40, 3, 5, 2, YK_SILU,     0, FILL_WIDE),
    NORM("pool",       4,  3, 6, 4, 2, YK_IDENTITY, 2, FILL_SIGNED),
    NORM("odd_edges",  6, 37, 7, 5, 2, YK_RELU,     2, FILL_SIGNED),
    NORM("ties",       4, 32, 6, 6, 2, YK_RELU,     2, FILL_TIES),
    NORM("many_rows",  2, 68, 19, 18, 1, YK_RELU,   2, FILL_SIGNED),
    NORM("many_parts", 4,264, 9, 9, 2, YK_RELU,     0, FILL_SIGNED),
    NORM("parts_in_turns", 1, 256, 35, 33, 1, YK_IDENTITY, 0, FILL_UNIT),
    NORM("overlapping",4, 24, 8, 7, 2, YK_RELU,     3, FILL_SIGNED),
    NORM("overlapping_ties", 2, 16, 5, 6, 1, YK_IDENTITY, 3, FILL_TIES),
    NORM("overlapping_ragged", 4, 19, 1, 9, 2, YK_RELU, 3, FILL_SIGNED),
    NORM("many_groups",20,17, 2, 3, 10, YK_RELU,    0, FILL_SIGNED),
    {"batch_norm/residual", YK_OP_BATCH_NORM, {.activation = YK_RELU, .norm = {2}},
     {IMAGES(4, 20, 3, 5), ARRAY(20), ARRAY(20), IMAGES(4, 20, 3, 5)}, ROUNDING},
    {"batch_norm/aligned_residual", YK_OP_BATCH_NORM, {.activation = YK_RELU, .norm = {1}},
     {IMAGES(2, 24, 3, 5), ARRAY(24), ARRAY(24), IMAGES(2, 24, 3, 5)}, ROUNDING},
    {"batch_norm_fixed/residual", YK_OP_BATCH_NORM_FIXED, {.norm = {1}},
     {IMAGES(3, 7, 3, 5), ARRAY(7), ARRAY(7), ARRAY(7), ARRAY(7), IMAGES(3, 7, 3, 5)},
     {[4] = FILL_POSITIVE}, ROUNDING},
    {"batch_norm_backward/fixed", YK_OP_BATCH_NORM_BACKWARD, {.activation = YK_RELU, .norm = {1, .fixed = true}},
     {IMAGES(3, 20, 3, 5), IMAGES(3, 20, 3, 5), ARRAY(20), ARRAY(20), ARRAY(20), ARRAY(20)},
     {[5] = FILL_POSITIVE}, ROUNDING},
    /* The mean is 170 deviations from zero, so its own rounding is already 1e-5 of the output. */
    {"batch_norm/large_mean", YK_OP_BATCH_NORM, {.norm = {1}},
     {IMAGES(8, 5, 16, 16), ARRAY(5), ARRAY(5)}, {FILL_OFFSET}, 2e-5},

    {"embed/ragged", YK_OP_EMBED, {TO_ROWS}, {ARRAY(3, 7), ARRAY(IDS, 19)}, {FILL_IDS}, 0},
    {"embed_backward/ragged", YK_OP_EMBED_BACKWARD, {.to = ARRAY(IDS + 1, 19)},
     {ROWS(90, 19), ARRAY(10, 9)}, {[1] = FILL_IDS}, ROUNDING},
    {"embed_backward/aligned", YK_OP_EMBED_BACKWARD, {.to = ARRAY(IDS, 64)},
     {ROWS(150, 64), ARRAY(10, 15)}, {[1] = FILL_IDS}, ROUNDING},
    LSTM("ragged", 7, 4, 21),
    LSTM("wide", 2, 3, 72),
    LSTM("one_step", 3, 1, 8),

    LOSS("ten", 33, 10, FILL_SIGNED, 0),
    LOSS("smoothed", 9, 70, FILL_WIDE, 0.1f),
    LOSS("ties", 20, 4, FILL_TIES, 0),
    LOSS("extreme", 40, 1000, FILL_EXTREME, 0),
};
// clang-format on

const size_t conformance_case_count = YK_COUNT(conformance_cases);
