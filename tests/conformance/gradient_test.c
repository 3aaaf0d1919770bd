/* This test checks every gradient rule against finite differences, on the reference backend. Each
 * case is a small graph whose inputs are all parameters, with a cross-entropy loss. */
#include <math.h>
#include <string.h>

#include "base/random.h"
#include "kernels/reference/reference.h"
#include "tests/support/check.h"
#include "worker/graph/executor.h"
#include "worker/graph/transforms.h"

enum { SAMPLES = 4, STEPS = 3, MAX_PARAMETERS = 4, MAX_ELEMENTS = 256 };

/* Finite differences are wrong across a kink. Values are 1/128 apart and none is zero, so this step
 * crosses no kink of a pool or a ReLU. The values' seed was chosen so that this also holds after a
 * BatchNorm. */
#define EPSILON 0x1p-9f
/* The loss is about 8 in float, so its rounding is 1e-6, which is 3e-4 once divided by the step. */
#define TOLERANCE 1e-3

typedef struct {
    const yk_graph *graph;
    float values[MAX_PARAMETERS][MAX_ELEMENTS], gradients[MAX_PARAMETERS][MAX_ELEMENTS];
} store;

static bool differentiated[YK_OP_COUNT];

static yk_value array(yk_graph *g, yk_shape shape) {
    return yk_graph_parameter(g, &(yk_tensor){"p", .shape = shape}, (yk_initializer){0})->value;
}

static yk_value images(yk_graph *g, int64_t c, int64_t h, int64_t w) {
    const yk_type type = {YK_F32, YK_CHANNELS_LAST, YK_SHAPE(SAMPLES, c, h, w)};
    return YK_NODE(g, YK_OP_REORDER, YK_WITH(.to = type), array(g, type.shape));
}

static yk_value per_sample(yk_graph *g, yk_port port, yk_dtype dtype) {
    return yk_graph_input(g, port, (yk_type){dtype, .shape = YK_SHAPE(SAMPLES)});
}

static yk_status fetch(void *context, size_t i, void *into, yk_error *err) {
    const store *s = context;
    memcpy(into, s->values[i], yk_tensor_bytes(&s->graph->parameters[i].tensor));
    return YK_OK;
}

static yk_status deliver(void *context, size_t i, void *values, yk_error *err) {
    store *s = context;
    memcpy(s->gradients[i], values, yk_tensor_bytes(&s->graph->parameters[i].tensor));
    return YK_OK;
}

static double loss_of(yk_executor *executor, const yk_program *program, store *s) {
    const yk_tensor_io io = {s, .fetch = fetch, .deliver = deliver};
    void *ports[YK_FIRST_OUTPUT_PORT];
    assert_ok(yk_executor_stage(executor, program, 1, ports, test_error));
    for (int n = 0; n < SAMPLES; n++) {
        ((int32_t *)ports[YK_PORT_LABELS])[n] = n % 3;
        if (program->port_bytes[YK_PORT_KEYS] > 0)
            ((uint64_t *)ports[YK_PORT_KEYS])[n] = (uint64_t)n;
    }
    for (size_t i = 0; i < program->port_bytes[YK_PORT_SAMPLES] / sizeof(float); i++)
        ((float *)ports[YK_PORT_SAMPLES])[i] = (float)(i * i % 5);
    yk_executor_totals scores;
    assert_ok(yk_executor_run(executor, (yk_pass){true, true}, &io, test_error));
    assert_ok(yk_executor_finish(executor, &io, &scores, test_error));
    return scores.loss;
}

static void compare_with_differences(yk_executor *executor, const yk_program *program) {
    store s = {.graph = program->graph};
    for (size_t p = 0; p < MAX_PARAMETERS; p++) /* An odd stride visits each value once. */
        for (size_t i = 0; i < MAX_ELEMENTS; i++)
            s.values[p][i] = ((float)((i * 89 + yk_random(2, p)) % MAX_ELEMENTS) - 127.5f) / 128;
    loss_of(executor, program, &s);
    const store at_centre = s;
    double steepest = 0;
    for (size_t p = 0; p < s.graph->parameter_count; p++) {
        for (size_t i = 0; i < yk_shape_elements(&s.graph->parameters[p].tensor.shape); i++) {
            s.values[p][i] = at_centre.values[p][i] + EPSILON;
            const double above = loss_of(executor, program, &s);
            s.values[p][i] = at_centre.values[p][i] - EPSILON;
            const double slope = (above - loss_of(executor, program, &s)) / (2 * EPSILON);
            s.values[p][i] = at_centre.values[p][i];
            require(fabs(slope - at_centre.gradients[p][i]) <= TOLERANCE,
                    "parameter %zu, element %zu: the rule gives %g and differences give %g", p, i,
                    at_centre.gradients[p][i], slope);
            steepest = fmax(steepest, fabs(slope));
        }
    }
    require(steepest > 100 * TOLERANCE, "the gradient is too flat to check");
}

/* Takes ownership of the graph. If `fused` is not 0, fuses the graph and expects that many nodes to
 * disappear. Returns the number that disappear in a fusion after differentiation. */
static size_t check(yk_graph *g, yk_value output, size_t fused) {
    const yk_type type = yk_graph_type(g, output);
    const yk_type rows = {
        YK_F32, .shape = YK_SHAPE(SAMPLES, (int64_t)yk_shape_elements(&type.shape) / SAMPLES)};
    const yk_value logits = YK_NODE(g, YK_OP_REORDER, YK_WITH(.to = rows), output);
    const yk_value labels = per_sample(g, YK_PORT_LABELS, YK_I32);
    g->ports[YK_PORT_LOSS] =
        YK_NODE(g, YK_OP_CROSS_ENTROPY, YK_WITH(.smoothing = 0.1f), logits, labels);
    g->ports[YK_PORT_CORRECT] = g->ports[YK_PORT_LOSS] + 1;
    const size_t unfused = g->node_count;
    if (fused > 0) yk_graph_fuse(g);
    assert_int_equal(g->node_count, unfused - fused);
    for (size_t i = 0; i < g->node_count; i++) differentiated[g->nodes[i].op] = true;
    yk_graph_differentiate(g);
    const size_t differentiated_nodes = g->node_count;
    yk_graph_fuse(g);
    const size_t fused_later = differentiated_nodes - g->node_count;

    yk_backend *backend = NULL;
    yk_program *program = NULL;
    yk_executor *executor = NULL;
    yk_memory_needs needs = {0};
    assert_ok(yk_reference_create(0, &backend, test_error));
    assert_ok(yk_program_compile(g, backend, (yk_algorithm_limits){0}, &program, test_error));
    yk_memory_needs_include(&needs, program);
    assert_ok(yk_executor_create(backend, g, &needs, (yk_span){0}, &executor, test_error));
    compare_with_differences(executor, program);
    yk_executor_destroy(executor);
    yk_program_destroy(program);
    yk_backend_destroy(backend);
    return fused_later;
}

static yk_graph *new_graph(void) {
    yk_graph *g = NULL;
    assert_ok(yk_graph_create(&g, test_error));
    return g;
}

TEST(matmul_with_each_transpose) {
    for (int flips = 0; flips < 4; flips++) {
        yk_graph *g = new_graph();
        const yk_attributes attributes = {.transpose_a = flips & 1, .transpose_b = flips >> 1};
        const yk_value a = array(g, flips & 1 ? YK_SHAPE(5, SAMPLES) : YK_SHAPE(SAMPLES, 5));
        const yk_value b = array(g, flips >> 1 ? YK_SHAPE(3, 5) : YK_SHAPE(5, 3));
        check(g, YK_NODE(g, YK_OP_MATMUL, attributes, a, b, array(g, YK_SHAPE(3))), 0);
    }
}

TEST(values_that_are_used_twice) {
    yk_graph *g = new_graph();
    const yk_value a = array(g, YK_SHAPE(SAMPLES, 5)), b = array(g, YK_SHAPE(SAMPLES, 5));
    const yk_value c = array(g, YK_SHAPE(SAMPLES, 5)),
                   both = YK_NODE(g, YK_OP_ADD, YK_NO_ATTRIBUTES, b, c);
    const yk_value skip = YK_NODE(g, YK_OP_ADD, YK_NO_ATTRIBUTES,
                                  YK_NODE(g, YK_OP_ACTIVATE, YK_WITH(.activation = YK_RELU), a), a);
    check(g, YK_NODE(g, YK_OP_ADD, YK_NO_ATTRIBUTES, skip, both), 0);
}

TEST(an_activation_with_two_readers) {
    yk_graph *g = new_graph();
    const yk_value y =
        YK_NODE(g, YK_OP_ACTIVATE, YK_WITH(.activation = YK_RELU), array(g, YK_SHAPE(SAMPLES, 5)));
    const yk_value body = YK_NODE(g, YK_OP_MATMUL, YK_NO_ATTRIBUTES, y, array(g, YK_SHAPE(5, 5)));
    assert_int_equal(check(g, YK_NODE(g, YK_OP_ADD, YK_NO_ATTRIBUTES, body, y), 0), 1);
}

TEST(dropout) {
    yk_graph *g = new_graph();
    const yk_value x = array(g, YK_SHAPE(SAMPLES, 9)), keys = per_sample(g, YK_PORT_KEYS, YK_U64);
    check(g, YK_NODE(g, YK_OP_DROPOUT, YK_WITH(.dropout = {0.4f, 1}), x, keys), 0);
}

TEST(convolution_and_pooling) {
    for (int stride = 1; stride <= 2; stride++) {
        yk_graph *g = new_graph();
        const yk_value x = images(g, 2, 5, 4), w = array(g, YK_SHAPE(3, 2, 3, 3));
        check(g, YK_NODE(g, YK_OP_CONV, YK_WITH(.window = {3, stride, 1}), x, w), 0);
        g = new_graph();
        check(g,
              YK_NODE(g, YK_OP_MAX_POOL, YK_WITH(.window = {4 - stride, 2, 2 - stride}),
                      images(g, 2, 5, 4)),
              0);
    }
}

TEST(batch_norm_alone_and_fused) {
    for (int variant = 0; variant < 4; variant++) {
        yk_graph *g = new_graph();
        const yk_value x = images(g, 3, 5, 4), gamma = array(g, YK_SHAPE(3)),
                       beta = array(g, YK_SHAPE(3));
        yk_value y = YK_NODE(g, YK_OP_BATCH_NORM, YK_WITH(.norm.groups = variant > 0 ? 2 : 1), x,
                             gamma, beta);
        if (variant > 0)
            y = YK_NODE(g, YK_OP_MAX_POOL, YK_WITH(.window = yk_fused_pool(variant < 3 ? 2 : 3)),
                        YK_NODE(g, YK_OP_ACTIVATE, YK_WITH(.activation = YK_RELU), y));
        check(g, y, variant >= 2 ? 2 : 0);
    }
}

TEST(depthwise_convolution) {
    for (int stride = 1; stride <= 2; stride++) {
        yk_graph *g = new_graph();
        const int size = 1 + 2 * stride;
        const yk_value x = images(g, 2, 5, 4), w = array(g, YK_SHAPE(2, 1, size, size));
        check(g, YK_NODE(g, YK_OP_DEPTHWISE, YK_WITH(.window = {size, stride, size / 2}), x, w), 0);
    }
}

/* The fixed statistics are computed from the samples, because every parameter here is trained. */
static yk_value fixed_norm(yk_graph *g, yk_value x, yk_value gamma, yk_value beta) {
    const yk_value given = yk_graph_input(g, YK_PORT_SAMPLES, (yk_type){.shape = YK_SHAPE(2, 3)});
    const yk_value mean = YK_NODE(g, YK_OP_COLUMN_SUM, YK_WITH(.scale = 0.01f), given);
    const yk_value variance = YK_NODE(g, YK_OP_COLUMN_SUM, YK_WITH(.scale = 0.3f), given);
    return YK_NODE(g, YK_OP_BATCH_NORM_FIXED, YK_WITH(.norm.groups = 1), x, gamma, beta, mean,
                   variance);
}

TEST(batch_norm_with_a_residual_or_silu) {
    for (int variant = 0; variant < 4; variant++) {
        yk_graph *g = new_graph();
        const bool has_residual = variant % 2;
        const yk_value x = images(g, 3, 2, 2), gamma = array(g, YK_SHAPE(3)),
                       beta = array(g, YK_SHAPE(3));
        const yk_value residual = has_residual ? images(g, 3, 2, 2) : YK_NO_VALUE;
        yk_value y = variant < 2
                         ? YK_NODE(g, YK_OP_BATCH_NORM, YK_WITH(.norm.groups = 2), x, gamma, beta)
                         : fixed_norm(g, x, gamma, beta);
        if (has_residual) y = YK_NODE(g, YK_OP_ADD, YK_NO_ATTRIBUTES, residual, y);
        const yk_attributes last = {.activation = has_residual ? YK_RELU : YK_SILU};
        check(g, YK_NODE(g, YK_OP_ACTIVATE, last, y), 1 + (size_t)has_residual);
    }
}

TEST(squeeze_and_excitation) {
    yk_graph *g = new_graph();
    const yk_value x = images(g, 3, 2, 2);
    const yk_attributes mean = {.to.shape = YK_SHAPE(SAMPLES, 3), .scale = 0.75f};
    const yk_value z = YK_NODE(g, YK_OP_ACTIVATE, YK_WITH(.activation = YK_SILU),
                               YK_NODE(g, YK_OP_SUM_POSITIONS, mean, x));
    assert_int_equal(check(g, YK_NODE(g, YK_OP_GATE, YK_NO_ATTRIBUTES, x, z), 0), 1);
}

TEST(embedding_and_lstm) {
    yk_graph *g = new_graph();
    const yk_value ids =
        yk_graph_input(g, YK_PORT_SAMPLES, (yk_type){.shape = YK_SHAPE(SAMPLES, STEPS)});
    const yk_value x = YK_NODE(g, YK_OP_EMBED, YK_NO_ATTRIBUTES, ids, array(g, YK_SHAPE(5, 12)));
    const yk_value w = array(g, YK_SHAPE(12, 3)), bias = array(g, YK_SHAPE(12));
    check(g, YK_NODE(g, YK_OP_LSTM, YK_WITH(.steps = STEPS), x, w, bias), 0);
}

TEST(no_rule_was_left_out) {
    for (yk_op op = 0; op < YK_OP_COUNT; op++)
        require(yk_op_defs[op]->gradient == NULL || differentiated[op], "%s has no case",
                yk_op_name(op));
}

TEST_MAIN(RUN(matmul_with_each_transpose), RUN(values_that_are_used_twice),
          RUN(an_activation_with_two_readers), RUN(dropout), RUN(convolution_and_pooling),
          RUN(batch_norm_alone_and_fused), RUN(depthwise_convolution),
          RUN(batch_norm_with_a_residual_or_silu), RUN(squeeze_and_excitation),
          RUN(embedding_and_lstm), RUN(no_rule_was_left_out))
