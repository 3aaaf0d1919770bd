/* This file computes the embedding and the LSTM on the CPU. Samples are independent, so each thread
 * takes its own samples through every time step with no barrier. The recurrent weights are packed
 * once into panels (see gemm_microkernel.h). Each product ends in registers, where the cell's
 * arithmetic is applied at once. */
#include "base/arithmetic.h"
#include "kernels/cpu/activation.h"
#include "kernels/cpu/gemm_microkernel.h"
#include "kernels/cpu/ops.h"

static yk_status embed(const yk_cpu_kernel *kernel, const yk_operands *operands, yk_error *err) {
    const int64_t *dims = kernel->kernel.desc.outputs[0].shape.dims, width = dims[1];
    const float *ids = operands->inputs[0], *table = operands->inputs[1];
    float *y = operands->outputs[0];
    for (int64_t row = 0; row < dims[0]; row++)
        memcpy(y + row * width, table + (int64_t)ids[row] * width, (size_t)width * sizeof *y);
    return YK_OK;
}

static yk_status embed_backward(const yk_cpu_kernel *kernel, const yk_operands *operands,
                                yk_error *err) {
    const int64_t *dims = kernel->kernel.desc.inputs[0].shape.dims, width = dims[1];
    const float *dy = operands->inputs[0], *ids = operands->inputs[1];
    float *dtable = operands->outputs[0];
    memset(dtable, 0, yk_type_bytes(kernel->kernel.desc.outputs));
    for (int64_t row = 0; row < dims[0]; row++, dy += width) {
        float *sums = dtable + (int64_t)ids[row] * width;
        for (int64_t e = 0; e < width; e++) sums[e] += dy[e];
    }
    return YK_OK;
}

enum { INPUT, FORGET, CANDIDATE, OUTPUT, GATES };
_Static_assert((int)GATES == STRIP_VECTORS, "a strip holds a vector of each gate");

typedef struct {
    int64_t samples, steps, units;
    const yk_operands *operands;
    float *panels;
    float *dcells; /* Backward: a row for each sample, carried from step to step. */
} lstm;

/* A step of up to ROWS samples, for one panel's units. */
typedef struct {
    int64_t n, rows, t, unit;
} tile;

static int64_t padded_units(int64_t units) { return (int64_t)yk_round_up((uint64_t)units, PANEL); }

/* Fills in only the sizes. */
static lstm lstm_of(const yk_kernel_desc *desc) {
    const yk_type *h = desc->op == YK_OP_LSTM ? desc->outputs : desc->inputs;
    const int64_t steps = desc->attributes.steps;
    return (lstm){.samples = h->shape.dims[0] / steps, .steps = steps, .units = h->shape.dims[1]};
}

static yk_status prepare(yk_cpu_kernel *kernel, yk_error *err) {
    const lstm l = lstm_of(&kernel->kernel.desc);
    const int64_t floats = (GATES * padded_units(l.units) + l.samples) * l.units;
    kernel->kernel.workspace_bytes = (size_t)floats * sizeof(float);
    return YK_OK;
}

/* A forward panel is the four gates of one vector of units. */
static void pack_forward(const lstm *l, const float *w) {
#pragma omp parallel for
    for (int64_t first = 0; first < l->units; first += LANES) {
        float *to = l->panels + first * GATES * l->units;
        for (int64_t k = 0; k < l->units; k++)
            for (int64_t g = 0; g < GATES; g++)
                for (int64_t u = first; u < first + LANES; u++)
                    *to++ = u < l->units ? w[(g * l->units + u) * l->units + k] : 0;
    }
}

static void forward_tile(const lstm *l, tile at) {
    const int64_t units = l->units, lanes = units - at.unit;
    const float *projected = l->operands->inputs[0], *bias = l->operands->inputs[2];
    float *const *out = (float *const *)l->operands->outputs;
    float *h = out[0], *gates = out[1], *cells = out[2];
    int64_t row = at.n * l->steps + at.t;
    strip sums[ROWS];
    const factor past = {h + (row - (at.t > 0)) * units, l->steps * units, 1, at.t > 0 ? units : 0};
    multiply(past, l->panels + at.unit * GATES * units, sums, false, at.rows);
    for (int64_t i = 0; i < at.rows; i++, row += l->steps) {
        vec gate_value[GATES];
        UNROLLED for (int g = 0; g < GATES; g++) {
            const int64_t gate = (row * GATES + g) * units + at.unit;
            const vec z = sums[i][g] + load(projected + gate, lanes) +
                          load(bias + g * units + at.unit, lanes);
            gate_value[g] = g == CANDIDATE ? hyperbolic_tangent(z) : sigmoid(z);
            store(gates + gate, lanes, gate_value[g]);
        }
        const int64_t state = row * units + at.unit;
        const vec before = at.t > 0 ? load(cells + state - units, lanes) : splat(0);
        const vec cell = gate_value[FORGET] * before + gate_value[INPUT] * gate_value[CANDIDATE];
        store(cells + state, lanes, cell);
        store(h + state, lanes, gate_value[OUTPUT] * hyperbolic_tangent(cell));
    }
}

/* A backward panel is four vectors of units, for each gate of every unit. */
static void pack_backward(const lstm *l, const float *w) {
#pragma omp parallel for
    for (int64_t first = 0; first < l->units; first += PANEL) {
        float *to = l->panels + first * GATES * l->units;
        for (int64_t k = 0; k < GATES * l->units; k++)
            for (int64_t u = first; u < first + PANEL; u++)
                *to++ = u < l->units ? w[k * l->units + u] : 0;
    }
}

/* `later` is the gradient that step t + 1 passes back to this step's h. */
INLINE void backward_vector(const lstm *l, int64_t n, int64_t t, int64_t unit, vec later) {
    const int64_t units = l->units, lanes = units - unit, row = n * l->steps + t;
    const int64_t state = row * units + unit, gate = row * GATES * units + unit;
    const float *const *in = (const float *const *)l->operands->inputs;
    const float *gates = in[1] + gate, *cells = in[2] + state;
    float *dz = (float *)l->operands->outputs[0] + gate, *dcell = l->dcells + n * units + unit;
    const vec i = load(gates + INPUT * units, lanes), f = load(gates + FORGET * units, lanes);
    const vec g = load(gates + CANDIDATE * units, lanes), o = load(gates + OUTPUT * units, lanes);
    const vec dh = load(in[0] + state, lanes) + later;
    const vec tanh_cell = hyperbolic_tangent(load(cells, lanes));
    const vec before = t > 0 ? load(cells - units, lanes) : splat(0);
    const vec dc = load(dcell, lanes) + dh * o * (1 - tanh_cell * tanh_cell);
    store(dz + INPUT * units, lanes, dc * g * i * (1 - i));
    store(dz + FORGET * units, lanes, dc * before * f * (1 - f));
    store(dz + CANDIDATE * units, lanes, dc * i * (1 - g * g));
    store(dz + OUTPUT * units, lanes, dh * tanh_cell * o * (1 - o));
    store(dcell, lanes, dc * f);
    store((float *)l->operands->outputs[1] + state, lanes,
          t > 0 ? load(in[4] + state - units, lanes) : splat(0));
}

static void backward_tile(const lstm *l, tile at) {
    const int64_t wide = GATES * l->units;
    const bool has_next = at.t + 1 < l->steps;
    const float *dz = l->operands->outputs[0];
    strip sums[ROWS];
    const factor future = {dz + (at.n * l->steps + at.t + has_next) * wide, l->steps * wide, 1,
                           has_next ? wide : 0};
    multiply(future, l->panels + at.unit * wide, sums, false, at.rows);
    for (int64_t i = 0; i < at.rows; i++)
        for (int64_t v = 0; v < GATES && at.unit + v * LANES < l->units; v++)
            backward_vector(l, at.n + i, at.t, at.unit + v * LANES, sums[i][v]);
}

/* Runs the LSTM forward or backward. Each panel is applied to all of a thread's samples while it is
 * in the cache. */
static yk_status run_lstm(const yk_cpu_kernel *kernel, const yk_operands *operands, yk_error *err) {
    lstm l = lstm_of(&kernel->kernel.desc);
    l.operands = operands;
    l.panels = operands->workspace;
    l.dcells = l.panels + GATES * l.units * padded_units(l.units);
    const bool is_forward = kernel->kernel.desc.op == YK_OP_LSTM;
    if (is_forward) pack_forward(&l, operands->inputs[1]);
    else pack_backward(&l, operands->inputs[3]);
    memset(l.dcells, 0, (size_t)(l.samples * l.units) * sizeof *l.dcells);
    const int64_t share = (l.samples + kernel->threads - 1) / kernel->threads;
#pragma omp parallel for
    for (int64_t first = 0; first < l.samples; first += share) {
        const int64_t end = YK_MIN(first + share, l.samples);
        for (int64_t step = 0; step < l.steps; step++) {
            tile at = {.t = is_forward ? step : l.steps - 1 - step};
            for (; at.unit < l.units; at.unit += is_forward ? LANES : PANEL) {
                for (at.n = first; at.n < end; at.n += ROWS) {
                    at.rows = YK_MIN(ROWS, end - at.n);
                    (is_forward ? forward_tile : backward_tile)(&l, at);
                }
            }
        }
    }
    return YK_OK;
}

YK_CPU_FAMILY(YK_FOR_ISA(yk_cpu_embedding_lstm), {.op = YK_OP_EMBED, .run = embed},
              {.op = YK_OP_EMBED_BACKWARD, .run = embed_backward},
              {.op = YK_OP_LSTM, .run = run_lstm, .prepare = prepare},
              {.op = YK_OP_LSTM_BACKWARD, .run = run_lstm, .prepare = prepare});
