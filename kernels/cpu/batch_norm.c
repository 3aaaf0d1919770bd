/* BatchNorm with the ReLU and the 2 x 2 max pool that follow it, in two sweeps each way:
 *
 *     forward    sum x and x^2 per sample ─ combine per group ─ y = pool(relu(scale x + shift))
 *     backward   sum g and g x per sample ─ combine per group ─ dx = scale g + slope x + offset
 *
 * where g is dy routed back through the pool and the ReLU. The route is worked out again from x,
 * which costs less than storing it, and the full-size activation is never written. Samples are
 * summed apart and combined in order, so the result does not depend on the number of threads. */
#include <math.h>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/vector.h"

/* Per-channel rows in the workspace: these for each group, then two sums for each sample. */
enum { SCALE, SHIFT, MEAN, SLOPE, OFFSET, GROUP_ROWS };

typedef struct {
    yk_image in, out;
    int64_t groups, group_size;
    bool pool;
    float floor; /* 0 with a ReLU, and -infinity without. */
    const float *x, *gamma, *beta;
    float *workspace;
} norm;

/* `first` is the index of x among the inputs; gamma and beta follow it. */
static norm norm_of(const yk_cpu_kernel *kernel, const yk_operands *operands, int first) {
    const yk_attributes *attributes = &kernel->kernel.desc.attributes;
    const yk_image in = yk_image_of(&kernel->kernel.desc.inputs[first]);
    const int pool = attributes->norm.pool ? 2 : 1;
    return (norm){
        .in = in,
        .out = {in.n, in.c, in.h / pool, in.w / pool},
        .groups = attributes->norm.groups,
        .group_size = in.n / attributes->norm.groups,
        .pool = attributes->norm.pool,
        .floor = attributes->norm.relu ? 0 : -INFINITY,
        .x = operands->inputs[first],
        .gamma = operands->inputs[first + 1],
        .beta = operands->inputs[first + 2],
        .workspace = operands->workspace,
    };
}

static yk_status prepare(yk_cpu_kernel *kernel, yk_error *err) {
    const yk_image image = yk_image_of(&kernel->kernel.desc.inputs[0]);
    const int64_t rows =
        kernel->kernel.desc.attributes.norm.groups * (int64_t)GROUP_ROWS + 2 * image.n;
    kernel->kernel.workspace_bytes = (size_t)(rows * image.c) * sizeof(float);
    return YK_OK;
}

static float *group_row(const norm *b, int64_t group, int row) {
    return b->workspace + (group * GROUP_ROWS + row) * b->in.c;
}

static float *sample_sums(const norm *b, int64_t n, int which) {
    return b->workspace + (b->groups * GROUP_ROWS + 2 * n + which) * b->in.c;
}

static double group_mean(const norm *b, int64_t group, int which, int64_t c) {
    double sum = 0;
    for (int64_t n = 0; n < b->group_size; n++)
        sum += sample_sums(b, group * b->group_size + n, which)[c];
    return sum / (double)(b->group_size * b->in.h * b->in.w);
}

static void set_coefficients(const norm *b, const float *means, const float *variances) {
    for (int64_t group = 0, at = 0; group < b->groups; group++) {
        for (int64_t c = 0; c < b->in.c; c++, at++) {
            const double scale = b->gamma[c] / sqrt((double)variances[at] + YK_NORM_EPSILON);
            group_row(b, group, SCALE)[c] = (float)scale;
            group_row(b, group, SHIFT)[c] = (float)(b->beta[c] - scale * means[at]);
            group_row(b, group, MEAN)[c] = means[at];
        }
    }
}

/* One vector of channels of one sample. */
typedef struct {
    int64_t n, c, lanes;
    vec scale, shift, mean, slope, offset, floor;
} strip;

INLINE strip strip_of(const norm *b, int64_t n, int64_t c, int64_t lanes) {
    const float *rows = group_row(b, n / b->group_size, 0) + c;
    return (strip){
        .n = n,
        .c = c,
        .lanes = lanes,
        .scale = load(rows + SCALE * b->in.c, lanes),
        .shift = load(rows + SHIFT * b->in.c, lanes),
        .mean = load(rows + MEAN * b->in.c, lanes),
        .slope = load(rows + SLOPE * b->in.c, lanes),
        .offset = load(rows + OFFSET * b->in.c, lanes),
        .floor = splat(b->floor),
    };
}

/* Defines a threaded sweep, whose `body` is compiled apart for whole vectors and for each pool. */
#define SWEEP(name, body)                                                                          \
    static void name(const norm *shared, const float *from, float *to) {                           \
        _Pragma("omp parallel for collapse(2)") for (int64_t n = 0; n < shared->in.n; n++) {       \
            for (int64_t c = 0; c < shared->in.c; c += LANES) {                                    \
                const norm b = *shared; /* A copy, which no store can be thought to change. */     \
                if (b.in.c - c < LANES)                                                            \
                    body(&b, strip_of(&b, n, c, b.in.c - c), b.pool, from, to);                    \
                else if (b.pool) body(&b, strip_of(&b, n, c, LANES), true, from, to);              \
                else body(&b, strip_of(&b, n, c, LANES), false, from, to);                         \
            }                                                                                      \
        }                                                                                          \
    }

/* Sums are of x less the group's first pixel, lest the variance cancel against a large mean. */
static const float *pivot_of(const norm *b, int64_t group) {
    return b->x + yk_image_at(b->in, group * b->group_size, 0, 0);
}

INLINE void sum_strip(const norm *b, strip s, bool pool, const float *from, float *to) {
    const vec pivot = load(pivot_of(b, s.n / b->group_size) + s.c, s.lanes);
    const float *x = b->x + yk_image_at(b->in, s.n, 0, 0) + s.c;
    vec sum = {0}, squares = {0};
    for (int64_t h = 0; h < b->in.h; h++) {
        vec row_sum = {0}, row_squares = {0}; /* Short sums round less, and rows can overlap. */
        for (int64_t w = 0; w < b->in.w; w++, x += b->in.c) {
            const vec d = load(x, s.lanes) - pivot;
            row_sum += d;
            row_squares += d * d;
        }
        sum += row_sum;
        squares += row_squares;
    }
    store(sample_sums(b, s.n, 0) + s.c, s.lanes, sum);
    store(sample_sums(b, s.n, 1) + s.c, s.lanes, squares);
}

/* The inputs that one output pixel pools, normalised. */
typedef struct {
    int taps;
    int64_t at[4];
    vec x[4], z[4], largest;
} window;

INLINE window window_at(const norm *b, const strip *s, bool pool, int64_t h, int64_t w) {
    window win = {.taps = pool ? 4 : 1};
    const int64_t corner = yk_image_at(b->in, s->n, h << pool, w << pool) + s->c;
    for (int i = 0; i < win.taps; i++) {
        win.at[i] = corner + yk_image_at(b->in, 0, i / 2, i % 2);
        win.x[i] = load(b->x + win.at[i], s->lanes);
        win.z[i] = s->scale * win.x[i] + s->shift;
        win.largest = i == 0 ? win.z[0] : larger(win.z[i], win.largest);
    }
    return win;
}

INLINE void normalise_strip(const norm *b, strip s, bool pool, const float *from, float *y) {
    y += yk_image_at(b->out, s.n, 0, 0) + s.c;
    for (int64_t h = 0; h < b->out.h; h++)
        for (int64_t w = 0; w < b->out.w; w++, y += b->out.c)
            store(y, s.lanes, larger(s.floor, window_at(b, &s, pool, h, w).largest));
}

INLINE vec through_relu(const strip *s, const window *win, const float *dy) {
    return pick(win->largest <= s->floor, splat(0), load(dy, s->lanes));
}

INLINE void sum_gradient_strip(const norm *b, strip s, bool pool, const float *dy, float *to) {
    dy += yk_image_at(b->out, s.n, 0, 0) + s.c;
    vec sum = {0}, products = {0};
    for (int64_t h = 0; h < b->out.h; h++) {
        for (int64_t w = 0; w < b->out.w; w++, dy += b->out.c) {
            const window win = window_at(b, &s, pool, h, w);
            const vec g = through_relu(&s, &win, dy);
            vec x = win.x[win.taps - 1];
            for (int i = win.taps - 2; i >= 0; i--) x = pick(win.z[i] == win.largest, win.x[i], x);
            sum += g;
            products += g * (x - s.mean);
        }
    }
    store(sample_sums(b, s.n, 0) + s.c, s.lanes, sum);
    store(sample_sums(b, s.n, 1) + s.c, s.lanes, products);
}

/* The part of dx that comes through the group's statistics. */
INLINE vec through_statistics(const strip *s, vec x) {
    return s->slope * (x - s->mean) + s->offset;
}

INLINE void differentiate_strip(const norm *b, strip s, bool pool, const float *dy, float *dx) {
    dy += yk_image_at(b->out, s.n, 0, 0) + s.c;
    for (int64_t h = 0; h < b->out.h; h++) {
        for (int64_t w = 0; w < b->out.w; w++, dy += b->out.c) {
            const window win = window_at(b, &s, pool, h, w);
            vec unclaimed = s.scale * through_relu(&s, &win, dy);
            for (int i = 0; i < win.taps; i++) {
                const vec g = pick(win.z[i] == win.largest, unclaimed, splat(0));
                store(dx + win.at[i], s.lanes, g + through_statistics(&s, win.x[i]));
                unclaimed -= g;
            }
        }
    }
    /* An odd last row or column is in no window, but it did count toward the statistics. */
    for (int64_t h = 0; pool && h < b->in.h; h++) {
        for (int64_t w = h < 2 * b->out.h ? 2 * b->out.w : 0; w < b->in.w; w++) {
            const int64_t at = yk_image_at(b->in, s.n, h, w) + s.c;
            store(dx + at, s.lanes, through_statistics(&s, load(b->x + at, s.lanes)));
        }
    }
}

SWEEP(sum_samples, sum_strip)
SWEEP(normalise, normalise_strip)
SWEEP(sum_gradients, sum_gradient_strip)
SWEEP(differentiate, differentiate_strip)

static yk_status forward(const yk_cpu_kernel *kernel, const yk_operands *operands, yk_error *err) {
    const norm b = norm_of(kernel, operands, 0);
    float *means = operands->outputs[1], *variances = operands->outputs[2];
    sum_samples(&b, NULL, NULL);
    for (int64_t group = 0, at = 0; group < b.groups; group++) {
        for (int64_t c = 0; c < b.in.c; c++, at++) {
            const double lead = group_mean(&b, group, 0, c);
            const double variance = group_mean(&b, group, 1, c) - lead * lead;
            means[at] = (float)(pivot_of(&b, group)[c] + lead);
            variances[at] = variance < 0 ? 0 : (float)variance;
        }
    }
    set_coefficients(&b, means, variances);
    normalise(&b, NULL, operands->outputs[0]);
    return YK_OK;
}

static yk_status fixed(const yk_cpu_kernel *kernel, const yk_operands *operands, yk_error *err) {
    const norm b = norm_of(kernel, operands, 0);
    set_coefficients(&b, operands->inputs[3], operands->inputs[4]);
    normalise(&b, NULL, operands->outputs[0]);
    return YK_OK;
}

static yk_status backward(const yk_cpu_kernel *kernel, const yk_operands *operands, yk_error *err) {
    const norm b = norm_of(kernel, operands, 1);
    const float *dy = operands->inputs[0], *variances = operands->inputs[5];
    float *dgamma = operands->outputs[1], *dbeta = operands->outputs[2];
    const double size = (double)(b.group_size * b.in.h * b.in.w);
    set_coefficients(&b, operands->inputs[4], variances);
    sum_gradients(&b, dy, NULL);
    for (int64_t c = 0; c < b.in.c; c++) {
        double gamma_sum = 0, beta_sum = 0;
        for (int64_t group = 0; group < b.groups; group++) {
            const double variance = (double)variances[group * b.in.c + c] + YK_NORM_EPSILON;
            const double scale = group_row(&b, group, SCALE)[c];
            const double g = group_mean(&b, group, 0, c), gx = group_mean(&b, group, 1, c);
            group_row(&b, group, SLOPE)[c] = (float)(-scale * gx / variance);
            group_row(&b, group, OFFSET)[c] = (float)(-scale * g);
            gamma_sum += size * gx / sqrt(variance);
            beta_sum += size * g;
        }
        dgamma[c] = (float)gamma_sum;
        dbeta[c] = (float)beta_sum;
    }
    differentiate(&b, dy, operands->outputs[0]);
    return YK_OK;
}

YK_CPU_FAMILY(YK_FOR_ISA(yk_cpu_batch_norm),
              {.op = YK_OP_BATCH_NORM, .run = forward, .prepare = prepare},
              {.op = YK_OP_BATCH_NORM_FIXED, .run = fixed, .prepare = prepare},
              {.op = YK_OP_BATCH_NORM_BACKWARD, .run = backward, .prepare = prepare});
