/* This file has the reference formulas for convolution, pooling and batch normalisation. */
#include <math.h>
#include <string.h>

#include "kernels/reference/formulas.h"

#define EACH_PIXEL(image) YK_FOR(n, (image).n) YK_FOR(h, (image).h) YK_FOR(w, (image).w)
#define EACH_TAP(window) YK_FOR(r, (window).size) YK_FOR(s, (window).size)

enum { PADDING = -1 };

/* The input pixel under tap (r, s) of the window for output pixel (h, w), or PADDING. */
static int64_t under_tap(yk_image in, yk_window window, int64_t n, int64_t h, int64_t w, int64_t r,
                         int64_t s) {
    const int64_t row = h * window.stride - window.padding + r;
    const int64_t column = w * window.stride - window.padding + s;
    if (row < 0 || row >= in.h || column < 0 || column >= in.w) return PADDING;
    return yk_image_at(in, n, row, column);
}

static int64_t weight_at(yk_image in, yk_window window, int64_t k, int64_t c, int64_t r,
                         int64_t s) {
    return ((k * in.c + c) * window.size + r) * window.size + s;
}

void yk_formula_conv(const yk_kernel_desc *desc, const yk_operands *operands) {
    const yk_image in = yk_image_of(&desc->inputs[0]), out = yk_image_of(&desc->outputs[0]);
    const yk_window window = desc->attributes.window;
    const float *x = operands->inputs[0], *weights = operands->inputs[1];
    float *y = operands->outputs[0];
    EACH_PIXEL(out) YK_FOR(k, out.c) {
        double sum = 0;
        EACH_TAP(window) {
            const int64_t at = under_tap(in, window, n, h, w, r, s);
            if (at == PADDING) continue;
            YK_FOR(c, in.c) sum += (double)x[at + c] * weights[weight_at(in, window, k, c, r, s)];
        }
        y[yk_image_at(out, n, h, w) + k] = (float)sum;
    }
}

void yk_formula_conv_backward_data(const yk_kernel_desc *desc, const yk_operands *operands) {
    const yk_image out = yk_image_of(&desc->inputs[0]), in = yk_image_of(&desc->outputs[0]);
    const yk_window window = desc->attributes.window;
    const float *dy = operands->inputs[0], *weights = operands->inputs[1];
    float *dx = operands->outputs[0];
    memset(dx, 0, yk_type_bytes(&desc->outputs[0]));
    EACH_PIXEL(out) EACH_TAP(window) {
        const int64_t at = under_tap(in, window, n, h, w, r, s), from = yk_image_at(out, n, h, w);
        if (at == PADDING) continue;
        YK_FOR(c, in.c) {
            double sum = dx[at + c];
            YK_FOR(k, out.c)
            sum += (double)dy[from + k] * weights[weight_at(in, window, k, c, r, s)];
            dx[at + c] = (float)sum;
        }
    }
}

void yk_formula_conv_backward_weight(const yk_kernel_desc *desc, const yk_operands *operands) {
    const yk_image out = yk_image_of(&desc->inputs[0]), in = yk_image_of(&desc->inputs[1]);
    const yk_window window = desc->attributes.window;
    const float *dy = operands->inputs[0], *x = operands->inputs[1];
    float *dw = operands->outputs[0];
    YK_FOR(k, out.c) YK_FOR(c, in.c) EACH_TAP(window) {
        double sum = 0;
        EACH_PIXEL(out) {
            const int64_t at = under_tap(in, window, n, h, w, r, s);
            if (at != PADDING) sum += (double)dy[yk_image_at(out, n, h, w) + k] * x[at + c];
        }
        dw[weight_at(in, window, k, c, r, s)] = (float)sum;
    }
}

void yk_formula_depthwise(const yk_kernel_desc *desc, const yk_operands *operands) {
    const yk_image in = yk_image_of(&desc->inputs[0]), out = yk_image_of(&desc->outputs[0]);
    const yk_window window = desc->attributes.window;
    const float *x = operands->inputs[0], *weights = operands->inputs[1];
    float *y = operands->outputs[0];
    EACH_PIXEL(out) YK_FOR(c, out.c) {
        double sum = 0;
        EACH_TAP(window) {
            const int64_t at = under_tap(in, window, n, h, w, r, s);
            if (at != PADDING)
                sum += (double)x[at + c] * weights[weight_at(in, window, 0, c, r, s)];
        }
        y[yk_image_at(out, n, h, w) + c] = (float)sum;
    }
}

void yk_formula_depthwise_backward_data(const yk_kernel_desc *desc, const yk_operands *operands) {
    const yk_image out = yk_image_of(&desc->inputs[0]), in = yk_image_of(&desc->outputs[0]);
    const yk_window window = desc->attributes.window;
    const float *dy = operands->inputs[0], *weights = operands->inputs[1];
    float *dx = operands->outputs[0];
    memset(dx, 0, yk_type_bytes(&desc->outputs[0]));
    EACH_PIXEL(out) EACH_TAP(window) {
        const int64_t at = under_tap(in, window, n, h, w, r, s), from = yk_image_at(out, n, h, w);
        if (at == PADDING) continue;
        YK_FOR(c, in.c) dx[at + c] += dy[from + c] * weights[weight_at(in, window, 0, c, r, s)];
    }
}

void yk_formula_depthwise_backward_weight(const yk_kernel_desc *desc, const yk_operands *operands) {
    const yk_image out = yk_image_of(&desc->inputs[0]), in = yk_image_of(&desc->inputs[1]);
    const yk_window window = desc->attributes.window;
    const float *dy = operands->inputs[0], *x = operands->inputs[1];
    float *dw = operands->outputs[0];
    YK_FOR(c, in.c) EACH_TAP(window) {
        double sum = 0;
        EACH_PIXEL(out) {
            const int64_t at = under_tap(in, window, n, h, w, r, s);
            if (at != PADDING) sum += (double)dy[yk_image_at(out, n, h, w) + c] * x[at + c];
        }
        dw[weight_at(in, window, 0, c, r, s)] = (float)sum;
    }
}

/* The first element of a window at which `gain` x is largest. */
static int64_t winner(const float *x, double gain, yk_image in, yk_window window, int64_t n,
                      int64_t h, int64_t w, int64_t c) {
    int64_t best = PADDING;
    EACH_TAP(window) {
        const int64_t at = under_tap(in, window, n, h, w, r, s);
        if (at != PADDING && (best == PADDING || gain * x[at + c] > gain * x[best])) best = at + c;
    }
    return best;
}

void yk_formula_max_pool(const yk_kernel_desc *desc, const yk_operands *operands) {
    const yk_image in = yk_image_of(&desc->inputs[0]), out = yk_image_of(&desc->outputs[0]);
    const float *x = operands->inputs[0];
    float *y = operands->outputs[0];
    EACH_PIXEL(out) YK_FOR(c, out.c) {
        y[yk_image_at(out, n, h, w) + c] = x[winner(x, 1, in, desc->attributes.window, n, h, w, c)];
    }
}

void yk_formula_max_pool_backward(const yk_kernel_desc *desc, const yk_operands *operands) {
    const yk_image out = yk_image_of(&desc->inputs[0]), in = yk_image_of(&desc->inputs[1]);
    const float *dy = operands->inputs[0], *x = operands->inputs[1];
    float *dx = operands->outputs[0];
    memset(dx, 0, yk_type_bytes(&desc->outputs[0]));
    EACH_PIXEL(out) YK_FOR(c, out.c) {
        dx[winner(x, 1, in, desc->attributes.window, n, h, w, c)] +=
            dy[yk_image_at(out, n, h, w) + c];
    }
}

/* One channel of one group of samples, which is what BatchNorm treats as a population. */
typedef struct {
    const float *x; /* The group's first sample. */
    yk_image in, out;
    yk_window pool; /* Of size 1 when there is none. */
    yk_activation activation;
    bool is_fixed;
    int64_t c, size;
    int64_t in_offset, out_offset; /* Of the group, in the whole tensors. */
    double gamma, beta, mean, variance;
} population;

/* `inputs` starts at x, gamma and beta. */
static population population_of(const yk_kernel_desc *desc, const yk_type *x_type,
                                const void *const *inputs, int64_t group, int64_t c) {
    population p = {
        .in = yk_image_of(x_type), .pool = yk_fused_pool(desc->attributes.norm.pool), .c = c};
    p.in.n /= desc->attributes.norm.groups;
    p.out = yk_image_under(p.in, p.pool);
    p.activation = desc->attributes.activation;
    p.is_fixed = desc->attributes.norm.fixed;
    p.size = p.in.n * p.in.h * p.in.w;
    p.in_offset = yk_image_at(p.in, group * p.in.n, 0, 0);
    p.out_offset = yk_image_at(p.out, group * p.in.n, 0, 0);
    p.x = (const float *)inputs[0] + p.in_offset;
    p.gamma = ((const float *)inputs[1])[c];
    p.beta = ((const float *)inputs[2])[c];
    return p;
}

static void take_statistics(population *p, const void *const *inputs, int64_t group) {
    p->mean = ((const float *)inputs[3])[group * p->in.c + p->c];
    p->variance = ((const float *)inputs[4])[group * p->in.c + p->c];
}

static double deviation(const population *p) { return sqrt(p->variance + YK_NORM_EPSILON); }
static double standard(const population *p, int64_t at) {
    return (p->x[at] - p->mean) / deviation(p);
}
static double affine(const population *p, int64_t at) {
    return p->gamma * standard(p, at) + p->beta;
}

static void normalise(const population *p, const yk_kernel_desc *desc,
                      const yk_operands *operands) {
    const int last = yk_residual_input(desc->op);
    const float *residual = desc->input_count > last ? operands->inputs[last] : NULL;
    float *y = operands->outputs[0];
    EACH_PIXEL(p->out) {
        const int64_t at = p->out_offset + yk_image_at(p->out, n, h, w) + p->c;
        const double z = affine(p, winner(p->x, p->gamma, p->in, p->pool, n, h, w, p->c));
        y[at] = (float)yk_activated(p->activation, z + (residual != NULL ? residual[at] : 0));
    }
}

void yk_formula_batch_norm(const yk_kernel_desc *desc, const yk_operands *operands) {
    const int64_t channels = yk_image_of(&desc->inputs[0]).c;
    float *means = operands->outputs[1], *variances = operands->outputs[2];
    YK_FOR(group, desc->attributes.norm.groups) YK_FOR(c, channels) {
        population p = population_of(desc, &desc->inputs[0], operands->inputs, group, c);
        YK_FOR(i, p.size) p.mean += p.x[i * channels + c] / (double)p.size;
        YK_FOR(i, p.size) p.variance += pow(p.x[i * channels + c] - p.mean, 2) / (double)p.size;
        means[group * channels + c] = (float)p.mean;
        variances[group * channels + c] = (float)p.variance;
        take_statistics(&p, (const void *[]){[3] = means, variances},
                        /* Normalise with the rounded statistics, as a recomputation will. */
                        group);
        normalise(&p, desc, operands);
    }
}

void yk_formula_batch_norm_fixed(const yk_kernel_desc *desc, const yk_operands *operands) {
    YK_FOR(group, desc->attributes.norm.groups) YK_FOR(c, yk_image_of(&desc->inputs[0]).c) {
        population p = population_of(desc, &desc->inputs[0], operands->inputs, group, c);
        take_statistics(&p, operands->inputs, group);
        normalise(&p, desc, operands);
    }
}

/* Writes the population's dx, and adds its share of dgamma and dbeta. */
static void differentiate(const population *p, const float *dy, float *dx, double *dgamma,
                          double *dbeta) {
    double sum = 0, sum_standard = 0;
    YK_FOR(i, p->size) dx[i * p->in.c + p->c] = 0;
    EACH_PIXEL(p->out) { /* Back through the pool and the activation. */
        const int64_t at = winner(p->x, p->gamma, p->in, p->pool, n, h, w, p->c);
        const double g = yk_activation_gradient(p->activation, affine(p, at),
                                                dy[yk_image_at(p->out, n, h, w) + p->c]);
        dx[at] += (float)g;
        sum += g;
        sum_standard += g * standard(p, at);
    }
    YK_FOR(i, p->size) { /* Back through the normalisation, whose statistics depend on every x. */
        const int64_t at = i * p->in.c + p->c;
        const double shared = (sum + standard(p, at) * sum_standard) / (double)p->size;
        dx[at] = (float)(p->gamma / deviation(p) * (dx[at] - (p->is_fixed ? 0 : shared)));
    }
    *dgamma += sum_standard;
    *dbeta += sum;
}

void yk_formula_batch_norm_backward(const yk_kernel_desc *desc, const yk_operands *operands) {
    const float *dy = operands->inputs[0];
    float *dx = operands->workspace; /* The output may overwrite x. */
    float *dgammas = operands->outputs[1], *dbetas = operands->outputs[2];
    YK_FOR(c, yk_image_of(&desc->inputs[1]).c) {
        double dgamma = 0, dbeta = 0;
        YK_FOR(group, desc->attributes.norm.groups) {
            population p = population_of(desc, &desc->inputs[1], operands->inputs + 1, group, c);
            take_statistics(&p, operands->inputs + 1, group);
            differentiate(&p, dy + p.out_offset, dx + p.in_offset, &dgamma, &dbeta);
        }
        dgammas[c] = (float)dgamma;
        dbetas[c] = (float)dbeta;
    }
    memcpy(operands->outputs[0], dx, yk_type_bytes(&desc->outputs[0]));
}
