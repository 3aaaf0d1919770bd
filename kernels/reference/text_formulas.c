/* The embedding and the LSTM, written as their definitions. */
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
    const float *from_input = operands->inputs[0], *w = operands->inputs[1];
    float *h = operands->outputs[0], *gates = operands->outputs[1], *cells = operands->outputs[2];
    YK_FOR(row, rows) YK_FOR(u, units) {
        const bool has_past = row % desc->attributes.steps > 0;
        double open[GATES];
        YK_FOR(g, GATES) {
            const int64_t column = g * units + u, at = row * GATES * units + column;
            double z = from_input[at];
            YK_FOR(k, has_past ? units : 0)
            z += (double)w[column * units + k] * h[(row - 1) * units + k];
            open[g] = g == CANDIDATE ? tanh(z) : yk_sigmoid(z);
            gates[at] = (float)open[g];
        }
        const double before = has_past ? cells[(row - 1) * units + u] : 0;
        const double cell = open[FORGET] * before + open[INPUT] * open[CANDIDATE];
        cells[row * units + u] = (float)cell;
        h[row * units + u] = (float)(open[OUTPUT] * tanh(cell));
    }
}

/* `dcell` comes in as what the step after gives this one's cell, and goes out as what this gives
 * the step before. `gates` and `dz` are at the unit's first gate. */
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
    float *dz = operands->workspace; /* The output may lie on the gates. */
    float *earlier = operands->outputs[1];
    float *dcells = earlier; /* One row, until the end. */
    for (int64_t row = rows; row-- > 0;) {
        const bool has_future = (row + 1) % steps > 0;
        YK_FOR(u, units) {
            const int64_t at = row * units + u;
            double total = dh[at];
            YK_FOR(k, has_future ? wide : 0)
            total += (double)dz[(row + 1) * wide + k] * w[k * units + u];
            if (!has_future) dcells[u] = 0;
            lstm_unit_backward(gates + row * wide + u, units, cells[at],
                               row % steps > 0 ? cells[at - units] : 0, total, &dcells[u],
                               dz + row * wide + u);
        }
    }
    YK_FOR(at, rows * units) earlier[at] = at / units % steps > 0 ? h[at - units] : 0;
    memcpy(operands->outputs[0], dz, yk_type_bytes(&desc->outputs[0]));
}
