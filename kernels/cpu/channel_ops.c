/* This file has the CPU's operators between images and one value per sample and channel: the sum
 * over positions, the broadcast, and the sigmoid gate. They read memory in order, a few pixels at a
 * time. */
#include "base/arithmetic.h"
#include "kernels/cpu/activation.h"
#include "kernels/cpu/ops.h"

enum { PIXELS = 8 };

/* A few pixels of one sample: `rows` rows of `c` floats, starting at index `at`. */
typedef struct {
    int64_t at, rows, c;
    const float *a, *b, *factors; /* `factors` and `sums` have one row. */
    float *out, *sums;
    float scale;
} patch;

#define EACH_ROW(p, c) for (int64_t i = 0, at = (p).at + (c); i < (p).rows; i++, at += (p).c)

#define EACH_PATCH(dims, n, p, body)                                                               \
    for (int64_t row = 0; row < (dims).positions; row += PIXELS) {                                 \
        (p).at = ((n) * (dims).positions + row) * (dims).c;                                        \
        (p).rows = YK_MIN(PIXELS, (dims).positions - row);                                         \
        EACH_VECTOR((dims).c, body, p)                                                             \
    }

INLINE void sum_vector(int64_t c, int64_t lanes, patch p) {
    vec sum = {0};
    EACH_ROW(p, c) sum += load(p.a + at, lanes);
    store(p.sums + c, lanes, load(p.sums + c, lanes) + sum);
}

static yk_status sum_positions(const yk_cpu_kernel *kernel, const yk_operands *operands,
                               yk_error *err) {
    const yk_kernel_desc *desc = &kernel->kernel.desc;
    const yk_channel_dims r = yk_channel_dims_of(desc->outputs, desc->inputs);
    memset(operands->outputs[0], 0, yk_type_bytes(desc->outputs));
#pragma omp parallel for if (r.n * r.positions * r.c >= YK_PARALLEL_THRESHOLD)
    for (int64_t n = 0; n < r.n; n++) {
        patch p = {
            .c = r.c, .a = operands->inputs[0], .sums = (float *)operands->outputs[0] + n * r.c};
        EACH_PATCH(r, n, p, sum_vector)
        for (int64_t c = 0; c < r.c; c++) p.sums[c] *= desc->attributes.scale;
    }
    return YK_OK;
}

INLINE void broadcast_vector(int64_t c, int64_t lanes, patch p) {
    const vec value = p.scale * load(p.factors + c, lanes);
    EACH_ROW(p, c) store(p.out + at, lanes, p.b != NULL ? value + load(p.b + at, lanes) : value);
}

static yk_status broadcast(const yk_cpu_kernel *kernel, const yk_operands *operands,
                           yk_error *err) {
    const yk_kernel_desc *desc = &kernel->kernel.desc;
    const yk_channel_dims r = yk_channel_dims_of(desc->inputs, desc->outputs);
#pragma omp parallel for if (r.n * r.positions * r.c >= YK_PARALLEL_THRESHOLD)
    for (int64_t n = 0; n < r.n; n++) {
        patch p = {.c = r.c,
                   .b = desc->input_count > 1 ? operands->inputs[1] : NULL,
                   .factors = (const float *)operands->inputs[0] + n * r.c,
                   .out = operands->outputs[0],
                   .scale = desc->attributes.scale};
        EACH_PATCH(r, n, p, broadcast_vector)
    }
    return YK_OK;
}

/* The workspace holds sigmoid(z). */
static yk_status prepare_gate(yk_cpu_kernel *kernel, yk_error *err) {
    kernel->kernel.workspace_bytes = yk_type_bytes(&kernel->kernel.desc.inputs[1]);
    return YK_OK;
}

INLINE void sigmoid_vector(int64_t c, int64_t lanes, const float *z, float *sigmoids) {
    store(sigmoids + c, lanes, sigmoid(load(z + c, lanes)));
}

/* Here `b` has one row. */
INLINE void gate_vector(int64_t c, int64_t lanes, patch p) {
    const vec sigmoids = load(p.factors + c, lanes);
    const vec added = p.b != NULL ? p.scale * load(p.b + c, lanes) : splat(0);
    EACH_ROW(p, c) store(p.out + at, lanes, sigmoids * load(p.a + at, lanes) + added);
}

static yk_status gate(const yk_cpu_kernel *kernel, const yk_operands *operands, yk_error *err) {
    const yk_kernel_desc *desc = &kernel->kernel.desc;
    const yk_channel_dims r = yk_channel_dims_of(&desc->inputs[1], desc->inputs);
    const float *added = operands->inputs[2];
    float *sigmoids = operands->workspace;
    EACH_VECTOR(r.n * r.c, sigmoid_vector, operands->inputs[1], sigmoids)
#pragma omp parallel for
    for (int64_t n = 0; n < r.n; n++) {
        patch p = {.c = r.c,
                   .a = operands->inputs[0],
                   .b = desc->input_count > 2 ? added + n * r.c : NULL,
                   .factors = sigmoids + n * r.c,
                   .out = operands->outputs[0],
                   .scale = desc->attributes.scale};
        EACH_PATCH(r, n, p, gate_vector)
    }
    return YK_OK;
}

INLINE void sum_products_vector(int64_t c, int64_t lanes, patch p) {
    vec sum = {0};
    EACH_ROW(p, c) sum += load(p.a + at, lanes) * load(p.b + at, lanes);
    store(p.sums + c, lanes, load(p.sums + c, lanes) + sum);
}

/* The sigmoid's slope is sigmoid(z) sigmoid(-z). With 1 - sigmoid(z), a large z would lose
 * digits. */
INLINE void slope_vector(int64_t c, int64_t lanes, const float *logits, float *sums) {
    const vec z = load(logits + c, lanes);
    store(sums + c, lanes, sigmoid(z) * sigmoid(-z) * load(sums + c, lanes));
}

static yk_status gate_backward(const yk_cpu_kernel *kernel, const yk_operands *operands,
                               yk_error *err) {
    const yk_kernel_desc *desc = &kernel->kernel.desc;
    const yk_channel_dims r = yk_channel_dims_of(desc->outputs, desc->inputs);
    float *dz = operands->outputs[0];
    memset(dz, 0, yk_type_bytes(desc->outputs));
#pragma omp parallel for
    for (int64_t n = 0; n < r.n; n++) {
        patch p = {
            .c = r.c, .a = operands->inputs[0], .b = operands->inputs[1], .sums = dz + n * r.c};
        EACH_PATCH(r, n, p, sum_products_vector)
    }
    EACH_VECTOR(r.n * r.c, slope_vector, operands->inputs[2], dz)
    return YK_OK;
}

YK_CPU_FAMILY(YK_FOR_ISA(yk_cpu_channel_ops), {.op = YK_OP_SUM_POSITIONS, .run = sum_positions},
              {.op = YK_OP_BROADCAST, .run = broadcast},
              {.op = YK_OP_GATE, .run = gate, .prepare = prepare_gate},
              {.op = YK_OP_GATE_BACKWARD, .run = gate_backward});
