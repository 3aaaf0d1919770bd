#include "kernels/cuda/self_test_problem.h"

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/random.h"
#include "kernels/cuda/kernel_variants.h"

enum {
    GROUPS = 2,
    SAMPLES = 2 * GROUPS,
    IDS = 5,
    FLAT_ELEMENTS = 4099, /* Several blocks, and a tail that is no whole vector. */
    /* In 16 bits, a block of an optimized kernel takes up to TILE_CHANNELS channels, and sums up to
     * half of GROUP_ELEMENTS. In F32 it takes less. */
    TILE_CHANNELS = 256,
    GROUP_ELEMENTS = 1 << 16,
};

/* What an operand is, which gives both its shape and its values. */
typedef enum {
    FLAT = 1,
    SAMPLE_DATA, /* Any shape that starts with the samples. It keeps its other sizes. */
    IMAGES,
    WINDOWED,   /* What the operator's window makes of IMAGES. */
    ANY_LAYOUT, /* The shape of IMAGES, in the operand's own layout. */
    ROWS,       /* A row for each pixel of IMAGES. */
    SQUARE,
    BY_SAMPLE, /* One value for each sample and channel. */
    BY_CHANNEL,
    BY_ROW,
    FILTERS,
    DEPTHWISE_FILTERS,
    GAMMA,
    BETA,
    MEAN,
    VARIANCE,
    ROW_IDS,
    TABLE,
    GATES, /* These three are an LSTM's. */
    GATE_WEIGHTS,
    GATE_BIAS,
} operand_role;

static const struct {
    operand_role inputs[YK_MAX_INPUTS], outputs[YK_MAX_OUTPUTS];
} roles[YK_OP_COUNT] = {
    [YK_OP_ADD] = {{FLAT, FLAT}, {FLAT}},
    [YK_OP_REORDER] = {{ANY_LAYOUT}, {ANY_LAYOUT}},
    [YK_OP_COLUMN_SUM] = {{ROWS}, {BY_CHANNEL}},
    [YK_OP_MATMUL] = {{SQUARE, SQUARE, BY_CHANNEL}, {SQUARE}},
    [YK_OP_SCALE_BYTES] = {{SAMPLE_DATA}, {SAMPLE_DATA}},
    [YK_OP_SUM_POSITIONS] = {{IMAGES}, {BY_SAMPLE}},
    [YK_OP_BROADCAST] = {{BY_SAMPLE, IMAGES}, {IMAGES}},
    [YK_OP_ACTIVATE] = {{FLAT}, {FLAT}},
    [YK_OP_ACTIVATE_BACKWARD] = {{FLAT, FLAT, FLAT}, {FLAT}},
    [YK_OP_DROPOUT] = {{SAMPLE_DATA, SAMPLE_DATA}, {SAMPLE_DATA}},
    [YK_OP_GATE] = {{IMAGES, BY_SAMPLE, BY_SAMPLE}, {IMAGES}},
    [YK_OP_GATE_BACKWARD] = {{IMAGES, IMAGES, BY_SAMPLE}, {BY_SAMPLE}},
    [YK_OP_CONV] = {{IMAGES, FILTERS}, {WINDOWED}},
    [YK_OP_CONV_BACKWARD_DATA] = {{WINDOWED, FILTERS}, {IMAGES}},
    [YK_OP_CONV_BACKWARD_WEIGHT] = {{WINDOWED, IMAGES}, {FILTERS}},
    [YK_OP_DEPTHWISE] = {{IMAGES, DEPTHWISE_FILTERS}, {WINDOWED}},
    [YK_OP_DEPTHWISE_BACKWARD_DATA] = {{WINDOWED, DEPTHWISE_FILTERS}, {IMAGES}},
    [YK_OP_DEPTHWISE_BACKWARD_WEIGHT] = {{WINDOWED, IMAGES}, {DEPTHWISE_FILTERS}},
    [YK_OP_MAX_POOL] = {{IMAGES}, {WINDOWED}},
    [YK_OP_MAX_POOL_BACKWARD] = {{WINDOWED, IMAGES}, {IMAGES}},
    [YK_OP_BATCH_NORM] = {{IMAGES, GAMMA, BETA, WINDOWED}, {WINDOWED, MEAN, VARIANCE}},
    [YK_OP_BATCH_NORM_FIXED] = {{IMAGES, GAMMA, BETA, MEAN, VARIANCE, WINDOWED}, {WINDOWED}},
    [YK_OP_BATCH_NORM_BACKWARD] = {{WINDOWED, IMAGES, GAMMA, BETA, MEAN, VARIANCE},
                                   {IMAGES, BY_CHANNEL, BY_CHANNEL}},
    [YK_OP_EMBED] = {{ROW_IDS, TABLE}, {ROWS}},
    [YK_OP_EMBED_BACKWARD] = {{ROWS, ROW_IDS}, {TABLE}},
    [YK_OP_LSTM] = {{GATES, GATE_WEIGHTS, GATE_BIAS}, {ROWS, GATES, ROWS}},
    [YK_OP_LSTM_BACKWARD] = {{ROWS, GATES, ROWS, GATE_WEIGHTS, ROWS}, {GATES, ROWS}},
    [YK_OP_CROSS_ENTROPY] = {{ROWS, ROW_IDS}, {BY_ROW, BY_ROW}},
    [YK_OP_CROSS_ENTROPY_BACKWARD] = {{BY_ROW, ROWS, ROW_IDS}, {ROWS}},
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
    int64_t real_samples, samples; /* For SAMPLE_DATA. */
} problem_sizes;

/* The images are wide enough for several of a depthwise kernel's runs, even at a stride of 2. */
static problem_sizes sizes_for_variants(const yk_kernel_desc *desc) {
    const int64_t channels = channels_of(desc);
    const yk_window own = desc->attributes.window;
    const bool has_window = own.size > 0 && !is_batch_norm(desc->op);
    const yk_window window = has_window ? own : yk_fused_pool(desc->attributes.norm.pool);
    const int64_t pixels = GROUP_ELEMENTS / YK_MIN(channels, TILE_CHANNELS) / (SAMPLES / GROUPS) *
                           (has_window ? own.stride * own.stride : 1);
    const int64_t width = 18 + window.size, height = window.size + pixels / width;
    const int64_t samples = desc->inputs[desc->input_count - 1].shape.dims[0];
    const int64_t sample_elements = (int64_t)yk_shape_elements(&desc->inputs[0].shape) / samples;
    return (problem_sizes){{SAMPLES, channels, height, width},
                           window,
                           samples,
                           SAMPLES + FLAT_ELEMENTS / YK_MAX(sample_elements, 1)};
}

static yk_shape shape_of(operand_role role, yk_type real, const problem_sizes *sizes) {
    const yk_image images =
        role == WINDOWED ? yk_image_under(sizes->images, sizes->window) : sizes->images;
    const int64_t c = images.c, rows = images.n * images.h * images.w, size = sizes->window.size;
    switch (role) {
    case FLAT: return YK_SHAPE(FLAT_ELEMENTS);
    case SAMPLE_DATA:
        YK_ASSERT(sizes->real_samples > 0);
        real.shape.dims[0] = real.shape.dims[0] / sizes->real_samples * sizes->samples;
        return real.shape;
    case IMAGES:
    case WINDOWED:
    case ANY_LAYOUT: return YK_SHAPE(images.n, c, images.h, images.w);
    case ROWS: return YK_SHAPE(rows, c);
    case SQUARE: return YK_SHAPE(c, c);
    case BY_SAMPLE: return YK_SHAPE(SAMPLES, c);
    case BY_CHANNEL:
    case GAMMA:
    case BETA: return YK_SHAPE(c);
    case BY_ROW:
    case ROW_IDS: return YK_SHAPE(rows);
    case FILTERS: return YK_SHAPE(c, c, size, size);
    case DEPTHWISE_FILTERS:
        return real.layout == YK_ROW_MAJOR ? YK_SHAPE(c, 1, size, size)
                                           : YK_SHAPE(1, c, size, size);
    case MEAN:
    case VARIANCE: return YK_SHAPE(GROUPS, c);
    case TABLE: return YK_SHAPE(IDS, c);
    case GATES: return YK_SHAPE(rows, 4 * c);
    case GATE_WEIGHTS: return YK_SHAPE(4 * c, c);
    default: YK_ASSERT(role == GATE_BIAS); return YK_SHAPE(4 * c);
    }
}

static yk_type type_of(operand_role role, yk_type real, const problem_sizes *sizes) {
    const yk_layout layout = role == FLAT                         ? YK_ROW_MAJOR
                             : role == IMAGES || role == WINDOWED ? YK_CHANNELS_LAST
                                                                  : real.layout;
    return (yk_type){real.dtype, layout, shape_of(role, real, sizes)};
}

/* The job's own scales could take fp16 results out of range, and its probability may drop nothing.
 * DROPOUT_LAYER keeps some of the problem's samples and drops others. */
static yk_attributes attributes_of(yk_attributes real, const problem_sizes *sizes) {
    enum { DROPOUT_LAYER = 0 };
    real.window = sizes->window;
    real.scale = real.dropout.probability = 0.5f;
    real.dropout.layer = DROPOUT_LAYER;
    real.scaling =
        (yk_byte_scaling){real.scaling.channels, {0.01f, 0.02f, 0.03f, 0.04f}, {-1, -2, -3, -4}};
    real.steps = SAMPLES;
    real.norm.groups = GROUPS;
    return real;
}

yk_kernel_desc yk_self_test_problem(const yk_kernel_desc *desc) {
    const problem_sizes sizes = yk_has_kernel_variants(desc->op)
                                    ? sizes_for_variants(desc)
                                    : (problem_sizes){{SAMPLES, 16, 7, 6}, .window = {3, 1, 1}};
    yk_kernel_desc problem = *desc;
    for (int i = 0; i < desc->input_count; i++)
        problem.inputs[i] = type_of(roles[desc->op].inputs[i], desc->inputs[i], &sizes);
    for (int i = 0; i < desc->output_count; i++)
        problem.outputs[i] = type_of(roles[desc->op].outputs[i], desc->outputs[i], &sizes);
    problem.attributes = attributes_of(desc->attributes, &sizes);
    problem.attributes.to = problem.outputs[0];
    problem.limits.trial_bytes = 0;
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
    case GATES: return (double)(bits % 64) / 64;
    case GATE_BIAS:
    case GATE_WEIGHTS: return (double)(bits % 64) / 256 - 0.125;
    case ROW_IDS: return (double)(bits % IDS);
    default: return (double)(bits % 128) / 8 - 8;
    }
}
