/* These functions compute the max pool of one sample, one vector of channels at a time. pool.c uses
 * them, and so does batch_norm.c for a fused pool whose windows overlap. */
#pragma once

#include <math.h>

#include "base/arithmetic.h"
#include "kernels/cpu/activation.h"

typedef struct {
    yk_image in, out;
    yk_window window;
    const float *x; /* The sample. */
    /* The pool is of activation(scale x + shift), by channel. Both are NULL for a pool of x. */
    const float *scales, *shifts;
    yk_activation activation; /* The identity or ReLU. */
} sample_pool;

/* The part of a window that lies on the image. */
typedef struct {
    int64_t top, bottom, left, right;
} pool_patch;

INLINE pool_patch patch_of(const sample_pool *s, int64_t output) {
    const int64_t top = output / s->out.w * s->window.stride - s->window.padding,
                  left = output % s->out.w * s->window.stride - s->window.padding;
    return (pool_patch){YK_MAX(top, 0), YK_MIN(top + s->window.size, s->in.h), YK_MAX(left, 0),
                        YK_MIN(left + s->window.size, s->in.w)};
}

INLINE vec scaled_at(const sample_pool *s, int64_t h, int64_t w, int64_t c) {
    const vec x = load(s->x + yk_image_at(s->in, 0, h, w) + c, s->in.c - c);
    return s->scales != NULL ? x * load(s->scales + c, s->in.c - c) : x;
}

INLINE vec largest_in(const sample_pool *s, pool_patch p, int64_t c) {
    vec best = splat(-INFINITY);
    for (int64_t h = p.top; h < p.bottom; h++)
        for (int64_t w = p.left; w < p.right; w++) best = larger(scaled_at(s, h, w, c), best);
    return best;
}

INLINE void pool_sample(sample_pool s, float *y) {
    for (int64_t output = 0; output < s.out.h * s.out.w; output++, y += s.out.c) {
        const pool_patch p = patch_of(&s, output);
        for (int64_t c = 0; c < s.in.c; c += LANES) {
            vec best = largest_in(&s, p, c);
            if (s.shifts != NULL) best += load(s.shifts + c, s.in.c - c);
            store(y + c, s.in.c - c, activated(s.activation, best));
        }
    }
}

INLINE void route_to_largest(const sample_pool *s, pool_patch p, int64_t c, vec dy, float *dx) {
    const vec best = largest_in(s, p, c);
    for (int64_t h = p.top; h < p.bottom; h++) {
        for (int64_t w = p.left; w < p.right; w++) {
            float *at = dx + yk_image_at(s->in, 0, h, w) + c;
            const vec taken = pick(scaled_at(s, h, w, c) == best, dy, splat(0));
            store(at, s->in.c - c, load(at, s->in.c - c) + taken);
            dy -= taken;
        }
    }
}

/* Passes `dy` back through the pool alone, to the first maximum of each window. */
INLINE void unpool_sample(sample_pool s, const float *dy, float *dx) {
    memset(dx, 0, (size_t)yk_image_at(s.in, 1, 0, 0) * sizeof *dx);
    for (int64_t output = 0; output < s.out.h * s.out.w; output++, dy += s.out.c) {
        const pool_patch p = patch_of(&s, output);
        for (int64_t c = 0; c < s.in.c; c += LANES)
            route_to_largest(&s, p, c, load(dy + c, s.in.c - c), dx);
    }
}
