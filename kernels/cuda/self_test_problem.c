#include "kernels/cuda/self_test_problem.h"

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/random.h"

enum {
    GROUPS = 2,
    SAMPLES = 2 * GROUPS,
    IDS = 5,
    FLAT_ELEMENTS = 4099,     /* Several blocks, and a tail that is no whole vector. */
    TILE_CHANNELS = 256,      /* The most that one block takes. */
    GROUP_ELEMENTS = 1 << 16, /* In one tile's channels: twice what one block sums. */
};

/* What an operand is, which gives both its shape and its values. */
typedef enum {
    FLAT = 1,
    SAMPLE_DATA, /* Any shape that starts with the samples. It keeps its other sizes. */
    IMAGES,
    WINDOWED, /* What the operator's window makes of IMAGES. */
    ROWS,
    BY_SAMPLE, /* One value for each sample and channel. */
    BY_CHANNEL,
    FILTERS,
    GAMMA,
    BETA,
    MEAN,
    VARIANCE,
    ROW_IDS,
    TABLE,
} operand_role;

static const struct {
    operand_role inputs[YK_MAX_INPUTS], outputs[YK_MAX_OUTPUTS];
} roles[YK_OP_COUNT] = {
    [YK_OP_ADD] = {{FLAT, FLAT}, {FLAT}},
    [YK_OP_COLUMN_SUM] = {{ROWS}, {BY_CHANNEL}},
    [YK_OP_SCALE_BYTES] = {{SAMPLE_DATA}, {SAMPLE_DATA}},
    [YK_OP_SUM_POSITIONS] = {{IMAGES}, {BY_SAMPLE}},
    [YK_OP_BROADCAST] = {{BY_SAMPLE, IMAGES}, {IMAGES}},
    [YK_OP_ACTIVATE] = {{FLAT}, {FLAT}},
    [YK_OP_ACTIVATE_BACKWARD] = {{FLAT, FLAT, FLAT}, {FLAT}},
    [YK_OP_DROPOUT] = {{SAMPLE_DATA, SAMPLE_DATA}, {SAMPLE_DATA}},
    [YK_OP_GATE] = {{IMAGES, BY_SAMPLE, BY_SAMPLE}, {IMAGES}},
    [YK_OP_GATE_BACKWARD] = {{IMAGES, IMAGES, BY_SAMPLE}, {BY_SAMPLE}},
    [YK_OP_DEPTHWISE] = {{IMAGES, FILTERS}, {WINDOWED}},
    [YK_OP_DEPTHWISE_BACKWARD_DATA] = {{WINDOWED, FILTERS}, {IMAGES}},
    [YK_OP_DEPTHWISE_BACKWARD_WEIGHT] = {{WINDOWED, IMAGES}, {FILTERS}},
    [YK_OP_MAX_POOL] = {{IMAGES}, {WINDOWED}},
    [YK_OP_MAX_POOL_BACKWARD] = {{WINDOWED, IMAGES}, {IMAGES}},
    [YK_OP_BATCH_NORM] = {{IMAGES, GAMMA, BETA, WINDOWED}, {WINDOWED, MEAN, VARIANCE}},
    [YK_OP_BATCH_NORM_FIXED] = {{IMAGES, GAMMA, BETA, MEAN, VARIANCE, WINDOWED}, {WINDOWED}},
    [YK_OP_BATCH_NORM_BACKWARD] = {{WINDOWED, IMAGES, GAMMA, BETA, MEAN, VARIANCE},
                                   {IMAGES, BY_CHANNEL, BY_CHANNEL}},
    [YK_OP_EMBED_BACKWARD] = {{ROWS, ROW_IDS}, {TABLE}},
};

static bool is_batch_norm(yk_op op) {
    return op >= YK_OP_BATCH_NORM && op <= YK_OP_BATCH_NORM_BACKWARD;
}

/* A wide layer is narrowed by whole tiles, which keeps its alignment. */
static int64_t channels_of(const yk_kernel_desc *desc) {
    const yk_type *first = &desc->inputs[0];
    const int64_t channels = desc->op == YK_OP_SUM_POSITIONS
                                 ? yk_channel_dims_of(&desc->outputs[0], first).c
                             : first->shape.rank > 1 ? first->shape.dims[1]
                                                     : 1;
    return YK_MIN(channels, 2 * TILE_CHANNELS + channels % TILE_CHANNELS);
}

typedef struct {
    yk_image images;
    yk_window window;
    int64_t samples_before, samples; /* For SAMPLE_DATA. */
} problem_sizes;

static problem_sizes sizes_of(const yk_kernel_desc *desc) {
    const int64_t channels = channels_of(desc);
    const yk_window window = desc->attributes.window.size > 0 && !is_batch_norm(desc->op)
                                 ? desc->attributes.window
                                 : yk_fused_pool(desc->attributes.norm.pool);
    const int64_t pixels = GROUP_ELEMENTS / YK_MIN(channels, TILE_CHANNELS) / (SAMPLES / GROUPS);
    const int64_t width = 10 + window.size, height = window.size + pixels / width;
    const int64_t samples = desc->inputs[desc->input_count - 1].shape.dims[0];
    const int64_t sample_elements = (int64_t)yk_shape_elements(&desc->inputs[0].shape) / samples;
    return (problem_sizes){{SAMPLES, channels, height, width},
                           window,
                           samples,
                           SAMPLES + FLAT_ELEMENTS / YK_MAX(sample_elements, 1)};
}

static yk_type type_of(operand_role role, yk_type type, const problem_sizes *sizes) {
    const yk_image images =
        role == WINDOWED ? yk_image_under(sizes->images, sizes->window) : sizes->images;
    const int64_t c = images.c, rows = images.n * images.h * images.w, size = sizes->window.size;
    switch (role) {
    case FLAT: return (yk_type){type.dtype, .shape = YK_SHAPE(FLAT_ELEMENTS)};
    case SAMPLE_DATA:
        type.shape.dims[0] = type.shape.dims[0] / sizes->samples_before * sizes->samples;
        return type;
    case IMAGES:
    case WINDOWED:
        return (yk_type){type.dtype, YK_CHANNELS_LAST, YK_SHAPE(images.n, c, images.h, images.w)};
    case ROWS: return (yk_type){type.dtype, .shape = YK_SHAPE(rows, c)};
    case BY_SAMPLE: return (yk_type){type.dtype, .shape = YK_SHAPE(SAMPLES, c)};
    case FILTERS: return (yk_type){type.dtype, .shape = YK_SHAPE(c, 1, size, size)};
    case BY_CHANNEL:
    case GAMMA:
    case BETA: return (yk_type){type.dtype, .shape = YK_SHAPE(c)};
    case MEAN:
    case VARIANCE: return (yk_type){type.dtype, .shape = YK_SHAPE(GROUPS, c)};
    case ROW_IDS: return (yk_type){type.dtype, .shape = YK_SHAPE(rows)};
    default: YK_ASSERT(role == TABLE); return (yk_type){type.dtype, .shape = YK_SHAPE(IDS, c)};
    }
}

/* A small scale could make fp16 results subnormal, and a small probability would drop nothing. */
yk_kernel_desc yk_self_test_problem(const yk_kernel_desc *desc) {
    const problem_sizes sizes = sizes_of(desc);
    yk_kernel_desc problem = *desc;
    for (int i = 0; i < desc->input_count; i++)
        problem.inputs[i] = type_of(roles[desc->op].inputs[i], desc->inputs[i], &sizes);
    for (int i = 0; i < desc->output_count; i++)
        problem.outputs[i] = type_of(roles[desc->op].outputs[i], desc->outputs[i], &sizes);
    problem.attributes.to = problem.outputs[0];
    problem.attributes.norm.groups = GROUPS;
    problem.attributes.scale = problem.attributes.dropout.probability = 0.5f;
    return problem;
}

/* Activations and means are multiples of 1/8, and so is gamma over the deviation. Beta is an odd
 * multiple of 1/128. So no normalised value is near 0 or 6, where a rounding would change the slope
 * of a ReLU and make a right kernel seem wrong. */
double yk_self_test_element(const yk_kernel_desc *problem, int input, size_t index) {
    const uint64_t bits = yk_random(yk_random(problem->op, (uint64_t)input), index);
    if (problem->inputs[input].dtype == YK_U8) return (uint8_t)bits;
    if (problem->inputs[input].dtype == YK_U64) return (double)(bits >> 1);
    switch (roles[problem->op].inputs[input]) {
    case GAMMA: return (double)(bits % 8) / 2 - 1.75;
    case BETA: return (double)(bits % 64) / 64 - 63.0 / 128;
    case MEAN: return (double)(bits % 16) / 8 - 1;
    case VARIANCE: return (float)(1 << 2 * (bits % 3)) / 4 - YK_NORM_EPSILON;
    case ROW_IDS: return (double)(bits % IDS);
    default: return (double)(bits % 128) / 8 - 8;
    }
}
