/* This file computes BatchNorm on the CPU, fused with the residual, the activation and the
 * max pool that follow it. Each direction makes two sweeps over the images:
 *
 *     forward    sum x and x^2 per band ─ combine per group ─ y = pool(f(scale x + shift + r))
 *     backward   sum g and g x per band ─ combine per group ─ dx = scale g + slope x + offset
 *
 * where g is dy passed back through the pool and the activation. The pool's choice and the
 * activation's slope are recomputed from x, which costs less than storing them, and the full-size
 * activation is never written. A band is up to BAND_ROWS rows of one sample. Bands are summed
 * separately and combined in order, so the result does not depend on the number of threads.
 *
 * The sweeps include a 2 x 2 pool. A 3 x 3 pool's windows overlap, so it replaces the forward
 * pass's second sweep, and the backward pass first passes dy back through it, into the workspace.
 */
#include <math.h>

#include "base/arithmetic.h"
#include "kernels/cpu/activation.h"
#include "kernels/cpu/max_pool.h"
#include "kernels/cpu/ops.h"

/* The workspace holds rows of one float per channel: these five for each group, and then two rows
 * of sums for each band. Going backward with a 3 x 3 pool, a gradient of x's size follows. */
enum { SCALE, SHIFT, MEAN, SLOPE, OFFSET, GROUP_ROWS };
enum { BAND_ROWS = 16, RUN_FLOATS = 512, MIN_RUN = 7, OVERLAPPING = 3 };

typedef struct {
    yk_image in, out;                  /* Of the sweeps. */
    int64_t groups, group_size, bands; /* `bands` is per sample. */
    bool pool, overlaps;               /* The pool is 2 x 2, or it is 3 x 3. */
    yk_activation activation;
    const float *x, *gamma, *beta, *residual;
    float *workspace;
} norm;

static int64_t bands_of(yk_image image) { return (image.h + BAND_ROWS - 1) / BAND_ROWS; }

static norm norm_of(const yk_cpu_kernel *kernel, const yk_operands *operands) {
    const yk_kernel_desc *desc = &kernel->kernel.desc;
    const bool is_backward = desc->op == YK_OP_BATCH_NORM_BACKWARD;
    const void *const *inputs = operands->inputs + is_backward;
    const yk_image in = yk_image_of(&desc->inputs[is_backward]);
    const int pool = desc->attributes.norm.pool == 2 ? 2 : 1, last = yk_residual_input(desc->op);
    return (norm){
        .in = in,
        .out = {in.n, in.c, in.h / pool, in.w / pool},
        .groups = desc->attributes.norm.groups,
        .group_size = in.n / desc->attributes.norm.groups,
        .bands = bands_of(in),
        .pool = pool == 2,
        .overlaps = desc->attributes.norm.pool == OVERLAPPING,
        .activation = desc->attributes.activation,
        .x = inputs[0],
        .gamma = inputs[1],
        .beta = inputs[2],
        .residual = !is_backward && desc->input_count > last ? inputs[last] : NULL,
        .workspace = operands->workspace,
    };
}

static yk_status prepare(yk_cpu_kernel *kernel, yk_error *err) {
    const yk_kernel_desc *desc = &kernel->kernel.desc;
    const yk_image image = yk_image_of(&desc->inputs[desc->op == YK_OP_BATCH_NORM_BACKWARD]);
    const int64_t rows =
        desc->attributes.norm.groups * (int64_t)GROUP_ROWS + 2 * image.n * bands_of(image);
    kernel->kernel.workspace_bytes = (size_t)(rows * image.c) * sizeof(float);
    if (desc->op == YK_OP_BATCH_NORM_BACKWARD && desc->attributes.norm.pool == OVERLAPPING)
        kernel->kernel.workspace_bytes += yk_type_bytes(desc->outputs);
    return YK_OK;
}

static float *group_row(const norm *b, int64_t group, int row) {
    return b->workspace + (group * GROUP_ROWS + row) * b->in.c;
}

static float *band_sums(const norm *b, int64_t band, int which) {
    return b->workspace + (b->groups * GROUP_ROWS + 2 * band + which) * b->in.c;
}

static void clear_sums(const norm *b) {
    memset(band_sums(b, 0, 0), 0, (size_t)(2 * b->in.n * b->bands * b->in.c) * sizeof(float));
}

static double group_mean(const norm *b, int64_t group, int which, int64_t c) {
    const int64_t bands = b->group_size * b->bands;
    double sum = 0;
    for (int64_t i = 0; i < bands; i++) sum += band_sums(b, group * bands + i, which)[c];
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

/* A run is a few neighbouring pixels of a row, processed one vector of channels at a time. It is
 * short, so that memory is read nearly in order. With a pool, it counts output pixels. */
typedef struct {
    int64_t in, out, pixels;   /* The run's start in each image, and its length. */
    const float *rows, *pivot; /* The group's coefficients, and its first pixel. */
    float *sums;               /* The band's sums. */
    const float *from;
    float *to;
} run;

/* One vector of channels' coefficients. */
typedef struct {
    vec scale, shift, mean, slope, offset;
} coefficients;

INLINE coefficients coefficients_of(const norm *b, const float *rows, int64_t lanes) {
    return (coefficients){load(rows + SCALE * b->in.c, lanes), load(rows + SHIFT * b->in.c, lanes),
                          load(rows + MEAN * b->in.c, lanes), load(rows + SLOPE * b->in.c, lanes),
                          load(rows + OFFSET * b->in.c, lanes)};
}

/* The group's first pixel is subtracted from x before summing, so that a large mean does not cancel
 * the digits of the variance. */
static const float *pivot_of(const norm *b, int64_t group) {
    return b->x + yk_image_at(b->in, group * b->group_size, 0, 0);
}

/* Defines a threaded sweep. `body` is compiled separately for each pool and activation. */
#define SWEEP(name, body)                                                                          \
    INLINE void name##_band(norm b, int64_t band, run r, bool pool, yk_activation activation) {    \
        const int64_t n = band / b.bands, top = band % b.bands * BAND_ROWS >> pool;                \
        const int64_t longest = YK_MAX(MIN_RUN, RUN_FLOATS / b.in.c);                              \
        r.rows = group_row(&b, n / b.group_size, 0);                                               \
        r.pivot = pivot_of(&b, n / b.group_size);                                                  \
        r.sums = band_sums(&b, band, 0);                                                           \
        for (int64_t h = top; h < YK_MIN(top + (BAND_ROWS >> pool), b.out.h); h++) {               \
            for (int64_t w = 0; w < b.out.w; w += longest) {                                       \
                r.in = yk_image_at(b.in, n, h << pool, w << pool);                                 \
                r.out = yk_image_at(b.out, n, h, w);                                               \
                r.pixels = YK_MIN(longest, b.out.w - w);                                           \
                EACH_VECTOR(b.in.c, body, &b, &r, pool, activation)                                \
            }                                                                                      \
        }                                                                                          \
    }                                                                                              \
    static void name(const norm *b, const float *from, float *to) {                                \
        const run r = {.from = from, .to = to};                                                    \
        _Pragma("omp parallel for") for (int64_t band = 0; band < b->in.n * b->bands; band++) {    \
            if (b->pool && b->activation == YK_RELU) name##_band(*b, band, r, true, YK_RELU);      \
            else if (b->pool) name##_band(*b, band, r, true, YK_IDENTITY);                         \
            else WITH_ACTIVATION(b->activation, name##_band, *b, band, r, false)                   \
        }                                                                                          \
    }

/* Prefetches for a later run. A run strides across pixels, which the hardware prefetcher does not
 * recognise as a stream. */
INLINE void prefetch(const norm *b, const run *r, const float *at) {
    __builtin_prefetch(at + 2 * r->pixels * b->in.c, 0, 2);
}

INLINE void add_to_sums(const norm *b, float *sums, int64_t lanes, vec first, vec second) {
    store(sums, lanes, load(sums, lanes) + first);
    store(sums + b->in.c, lanes, load(sums + b->in.c, lanes) + second);
}

INLINE void sum_run(int64_t c, int64_t lanes, const norm *b, const run *r, bool pool,
                    yk_activation activation) {
    const vec pivot = load(r->pivot + c, lanes);
    vec sum = {0}, squares = {0};
    for (int64_t i = 0; i < r->pixels; i++) {
        prefetch(b, r, b->x + r->in + i * b->in.c + c);
        const vec d = load(b->x + r->in + i * b->in.c + c, lanes) - pivot;
        sum += d;
        squares += d * d;
    }
    add_to_sums(b, r->sums + c, lanes, sum, squares);
}

/* The inputs that one output pixel pools, normalised. */
typedef struct {
    int taps;
    int64_t at[4];
    vec x[4], z[4], largest;
} window;

INLINE window window_at(const norm *b, const coefficients *s, int64_t corner, int64_t lanes,
                        bool pool) {
    window win = {.taps = pool ? 4 : 1};
    for (int i = 0; i < win.taps; i++) {
        win.at[i] = corner + yk_image_at(b->in, 0, i / 2, i % 2);
        win.x[i] = load(b->x + win.at[i], lanes);
        win.z[i] = s->scale * win.x[i] + s->shift;
        win.largest = i == 0 ? win.z[0] : larger(win.z[i], win.largest);
    }
    return win;
}

#define EACH_PIXEL(b, r, c)                                                                        \
    for (int64_t i = 0, in = (r)->in + (c), out = (r)->out + (c); i < (r)->pixels;                 \
         i++, in += (b)->in.c << pool, out += (b)->in.c)

INLINE void normalise_run(int64_t c, int64_t lanes, const norm *b, const run *r, bool pool,
                          yk_activation activation) {
    const coefficients s = coefficients_of(b, r->rows + c, lanes);
    EACH_PIXEL(b, r, c) {
        prefetch(b, r, b->x + in);
        prefetch(b, r, r->to + out);
        vec z = window_at(b, &s, in, lanes, pool).largest;
        if (b->residual != NULL) z += load(b->residual + out, lanes);
        store(r->to + out, lanes, activated(activation, z));
    }
}

INLINE void sum_gradient_run(int64_t c, int64_t lanes, const norm *b, const run *r, bool pool,
                             yk_activation activation) {
    const coefficients s = coefficients_of(b, r->rows + c, lanes);
    vec sum = {0}, products = {0};
    EACH_PIXEL(b, r, c) {
        prefetch(b, r, b->x + in);
        prefetch(b, r, r->from + out);
        const window win = window_at(b, &s, in, lanes, pool);
        const vec g = activation_gradient(activation, win.largest, load(r->from + out, lanes));
        vec x = win.x[win.taps - 1];
        for (int t = win.taps - 2; t >= 0; t--) x = pick(win.z[t] == win.largest, win.x[t], x);
        sum += g;
        products += g * (x - s.mean);
    }
    add_to_sums(b, r->sums + c, lanes, sum, products);
}

/* The part of dx that comes through the group's statistics. */
INLINE vec through_statistics(const coefficients *s, vec x) {
    return s->slope * (x - s->mean) + s->offset;
}

INLINE void differentiate_run(int64_t c, int64_t lanes, const norm *b, const run *r, bool pool,
                              yk_activation activation) {
    const coefficients s = coefficients_of(b, r->rows + c, lanes);
    EACH_PIXEL(b, r, c) {
        prefetch(b, r, b->x + in);
        prefetch(b, r, r->from + out);
        prefetch(b, r, r->to + in);
        const window win = window_at(b, &s, in, lanes, pool);
        vec unclaimed =
            s.scale * activation_gradient(activation, win.largest, load(r->from + out, lanes));
        for (int t = 0; t < win.taps; t++) {
            const vec g = pool ? pick(win.z[t] == win.largest, unclaimed, splat(0)) : unclaimed;
            store(r->to + win.at[t], lanes, g + through_statistics(&s, win.x[t]));
            unclaimed -= g;
        }
    }
}

SWEEP(sum_samples, sum_run)
SWEEP(normalise, normalise_run)
SWEEP(sum_gradients, sum_gradient_run)
SWEEP(differentiate, differentiate_run)

INLINE void differentiate_edge(int64_t c, int64_t lanes, const norm *b, const float *rows,
                               int64_t at, float *dx) {
    const coefficients s = coefficients_of(b, rows + c, lanes);
    store(dx + at + c, lanes, through_statistics(&s, load(b->x + at + c, lanes)));
}

/* An odd last row or column is in no window of a pool, but it did count toward the statistics. */
static void differentiate_edges(const norm *b, float *dx) {
    for (int64_t n = 0; n < b->in.n; n++)
        for (int64_t h = 0; h < b->in.h; h++)
            for (int64_t w = h < 2 * b->out.h ? 2 * b->out.w : 0; w < b->in.w; w++)
                EACH_VECTOR(b->in.c, differentiate_edge, b, group_row(b, n / b->group_size, 0),
                            yk_image_at(b->in, n, h, w), dx)
}

static sample_pool overlapping_pool(const norm *b, int64_t n) {
    const yk_window pool = yk_fused_pool(OVERLAPPING);
    return (sample_pool){b->in,
                         yk_image_under(b->in, pool),
                         pool,
                         .x = b->x + yk_image_at(b->in, n, 0, 0),
                         .scales = group_row(b, n / b->group_size, SCALE),
                         .shifts = group_row(b, n / b->group_size, SHIFT),
                         .activation = b->activation};
}

static void write_outputs(const norm *b, float *y) {
    if (!b->overlaps) {
        normalise(b, NULL, y);
        return;
    }
#pragma omp parallel for
    for (int64_t n = 0; n < b->in.n; n++) {
        const sample_pool s = overlapping_pool(b, n);
        pool_sample(s, y + yk_image_at(s.out, n, 0, 0));
    }
}

/* Returns the gradient before a 3 x 3 pool. */
static const float *unpool(const norm *b, const float *dy) {
    float *unpooled = band_sums(b, b->in.n * b->bands, 0);
#pragma omp parallel for
    for (int64_t n = 0; n < b->in.n; n++) {
        const sample_pool s = overlapping_pool(b, n);
        unpool_sample(s, dy + yk_image_at(s.out, n, 0, 0), unpooled + yk_image_at(s.in, n, 0, 0));
    }
    return unpooled;
}

static yk_status forward(const yk_cpu_kernel *kernel, const yk_operands *operands, yk_error *err) {
    const norm b = norm_of(kernel, operands);
    float *means = operands->outputs[1], *variances = operands->outputs[2];
    norm whole = b; /* Every pixel counts, pooled or not. */
    whole.pool = false;
    whole.out = b.in;
    clear_sums(&b);
    sum_samples(&whole, NULL, NULL);
    for (int64_t group = 0, at = 0; group < b.groups; group++) {
        for (int64_t c = 0; c < b.in.c; c++, at++) {
            const double shifted_mean = group_mean(&b, group, 0, c);
            const double variance = group_mean(&b, group, 1, c) - shifted_mean * shifted_mean;
            means[at] = (float)(pivot_of(&b, group)[c] + shifted_mean);
            variances[at] = variance < 0 ? 0 : (float)variance;
        }
    }
    set_coefficients(&b, means, variances);
    write_outputs(&b, operands->outputs[0]);
    return YK_OK;
}

static yk_status fixed(const yk_cpu_kernel *kernel, const yk_operands *operands, yk_error *err) {
    const norm b = norm_of(kernel, operands);
    set_coefficients(&b, operands->inputs[3], operands->inputs[4]);
    write_outputs(&b, operands->outputs[0]);
    return YK_OK;
}

static yk_status backward(const yk_cpu_kernel *kernel, const yk_operands *operands, yk_error *err) {
    const norm b = norm_of(kernel, operands);
    const float *dy = operands->inputs[0], *variances = operands->inputs[5];
    float *dgamma = operands->outputs[1], *dbeta = operands->outputs[2];
    const bool is_fixed = kernel->kernel.desc.attributes.norm.fixed;
    const double size = (double)(b.group_size * b.in.h * b.in.w);
    set_coefficients(&b, operands->inputs[4], variances);
    if (b.overlaps) dy = unpool(&b, dy);
    clear_sums(&b);
    sum_gradients(&b, dy, NULL);
    for (int64_t c = 0; c < b.in.c; c++) {
        double gamma_sum = 0, beta_sum = 0;
        for (int64_t group = 0; group < b.groups; group++) {
            const double variance = (double)variances[group * b.in.c + c] + YK_NORM_EPSILON;
            const double scale = is_fixed ? 0 : group_row(&b, group, SCALE)[c];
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
    if (b.pool) differentiate_edges(&b, operands->outputs[0]);
    return YK_OK;
}

YK_CPU_FAMILY(YK_FOR_ISA(yk_cpu_batch_norm),
              {.op = YK_OP_BATCH_NORM, .run = forward, .prepare = prepare},
              {.op = YK_OP_BATCH_NORM_FIXED, .run = fixed, .prepare = prepare},
              {.op = YK_OP_BATCH_NORM_BACKWARD, .run = backward, .prepare = prepare});
