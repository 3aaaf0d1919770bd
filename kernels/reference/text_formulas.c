/* This file has the reference formulas for the embedding and the LSTM. */
#include <math.h>
#include <string.h>

#include "kernels/reference/formulas.h"

void yk_formula_embed(const yk_kernel_desc *desc, const yk_operands *operands) {
    const int64_t rows = desc->outputs[0].shape.dims[0], width = desc->outputs[0].shape.dims[1];
    const float *ids = operands->inputs[0], *table = operands->inputs[1];
    float *y = operands->outputs[0];
    YK_FOR(row, rows) YK_FOR(e, width) y[row * width + e] = table[(int64_t)ids[row] * width + e];
}

void yk_formula_embed_backward(const yk_kernel_desc *desc, const yk_operands *operands) {
    const int64_t rows = desc->inputs[0].shape.dims[0], width = desc->inputs[0].shape.dims[1];
    const float *dy = operands->inputs[0], *ids = operands->inputs[1];
    float *dtable = operands->outputs[0];
    YK_FOR(id, desc->outputs[0].shape.dims[0]) YK_FOR(e, width) {
        double sum = 0;
        YK_FOR(row, rows) sum += (int64_t)ids[row] == id ? dy[row * width + e] : 0;
        dtable[id * width + e] = (float)sum;
    }
}

enum { INPUT, FORGET, CANDIDATE, OUTPUT, GATES };

void yk_formula_lstm(const yk_kernel_desc *desc, const yk_operands *operands) {
    const int64_t rows = desc->outputs[0].shape.dims[0], units = desc->outputs[0].shape.dims[1];
    const float *projected = operands->inputs[0], *w = operands->inputs[1];
    const float *bias = operands->inputs[2];
    float *h = operands->outputs[0], *gates = operands->outputs[1], *cells = operands->outputs[2];
    YK_FOR(row, rows) YK_FOR(u, units) {
        const bool has_previous = row % desc->attributes.steps > 0;
        double gate_value[GATES];
        YK_FOR(g, GATES) {
            const int64_t column = g * units + u, at = row * GATES * units + column;
            double z = (double)projected[at] + bias[column];
            YK_FOR(k, has_previous ? units : 0)
            z += (double)w[column * units + k] * h[(row - 1) * units + k];
            gate_value[g] = g == CANDIDATE ? tanh(z) : yk_sigmoid(z);
            gates[at] = (float)gate_value[g];
        }
        const double before = has_previous ? cells[(row - 1) * units + u] : 0;
        const double cell = gate_value[FORGET] * before + gate_value[INPUT] * gate_value[CANDIDATE];
        cells[row * units + u] = (float)cell;
        h[row * units + u] = (float)(gate_value[OUTPUT] * tanh(cell));
    }
}

/* On entry, `dcell` is the gradient that the next step passes back to this step's cell. On return,
 * it is the gradient for the previous step's cell. `gates` and `dz` point to the unit's first
 * gate. */
static void lstm_unit_backward(const float *gates, int64_t units, double cell, double before,
                               double dh, float *dcell, float *dz) {
    const double i = gates[INPUT * units], f = gates[FORGET * units];
    const double g = gates[CANDIDATE * units], o = gates[OUTPUT * units];
    const double dc = *dcell + dh * o * (1 - pow(tanh(cell), 2));
    dz[INPUT * units] = (float)(dc * g * i * (1 - i));
    dz[FORGET * units] = (float)(dc * before * f * (1 - f));
    dz[CANDIDATE * units] = (float)(dc * i * (1 - g * g));
    dz[OUTPUT * units] = (float)(dh * tanh(cell) * o * (1 - o));
    *dcell = (float)(dc * f);
}

void yk_formula_lstm_backward(const yk_kernel_desc *desc, const yk_operands *operands) {
    const int64_t rows = desc->inputs[0].shape.dims[0], units = desc->inputs[0].shape.dims[1];
    const int64_t steps = desc->attributes.steps, wide = GATES * units;
    const float *dh = operands->inputs[0], *gates = operands->inputs[1];
    const float *cells = operands->inputs[2], *w = operands->inputs[3], *h = operands->inputs[4];
    float *dz = operands->workspace; /* The output may overwrite the gates. */
    float *previous_h = operands->outputs[1];
    float *dcells = previous_h; /* Its first row is scratch until the loop ends. */
    for (int64_t row = rows; row-- > 0;) {
        const bool has_next = (row + 1) % steps > 0;
        YK_FOR(u, units) {
            const int64_t at = row * units + u;
            double total = dh[at];
            YK_FOR(k, has_next ? wide : 0)
            total += (double)dz[(row + 1) * wide + k] * w[k * units + u];
            if (!has_next) dcells[u] = 0;
            lstm_unit_backward(gates + row * wide + u, units, cells[at],
                               row % steps > 0 ? cells[at - units] : 0, total, &dcells[u],
                               dz + row * wide + u);
        }
    }
    YK_FOR(at, rows * units) previous_h[at] = at / units % steps > 0 ? h[at - units] : 0;
    memcpy(operands->outputs[0], dz, yk_type_bytes(&desc->outputs[0]));
}
