/* This header has the code that BatchNorm's forward and backward kernels share. A group of samples
 * is a matrix of pixels by channels. Its rows are divided among several blocks, called parts, so
 * that even one group fills a large GPU. Each direction is three launches:
 *
 *     every part sums its rows ─ the parts of each group are combined ─ every part writes its rows
 *
 * SIDE is the side of the fused max pool's window: 2, 3, or 1 for no pool. The pixels of a window
 * are its taps, numbered row by row. */
#pragma once

#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/tile.cuh"

namespace yk {

/* These describe the window that yk_fused_pool returns for a SIDE above 1. */
constexpr int POOL_STRIDE = 2;
template <int SIDE> constexpr int POOL_PADDING = SIDE - 2;

/* A thread's choices of tap for its V channels share one word. */
constexpr int TAP_BITS = 4;

struct norm_geometry {
    unsigned groups, parts;
    image in, out; /* The sizes of one group. */
    yk_activation activation;
    bool is_fixed;

    __device__ unsigned group() const { return blockIdx.x / parts; }
    __device__ row_range share_of(unsigned rows) const {
        return tile_rows(rows, blockIdx.x % parts, parts);
    }
    __host__ __device__ unsigned pixels() const { return in.n * in.h * in.w; }
    __host__ __device__ unsigned outputs() const { return out.n * out.h * out.w; }

    /* Returns the index of channel `c` in a row of this block's group. Each group has `rows`
     * rows. */
    __device__ unsigned at(unsigned rows, unsigned row, unsigned c) const {
        return (group() * rows + row) * in.c + c;
    }
};

/* The parameters and statistics, of shapes [C], [C], [groups, C] and [groups, C]. */
struct norm_inputs {
    const float *gamma, *beta, *mean, *variance;
};

template <int V>
__device__ floats<V> inverse_deviation(const norm_geometry &p, const norm_inputs &from,
                                       unsigned c) {
    floats<V> values = load<V>(from.variance + p.at(1, 0, c));
    for (int v = 0; v < V; v++) values[v] = 1 / sqrtf(values[v] + YK_NORM_EPSILON);
    return values;
}

/* Normalises V channels of one group. */
template <int V> struct normaliser {
    floats<V> scale, beta, mean; /* `scale` is gamma over the deviation. */

    __device__ normaliser(const norm_geometry &p, const norm_inputs &from, unsigned c)
        : scale(inverse_deviation<V>(p, from, c)), beta(load<V>(from.beta + c)),
          mean(load<V>(from.mean + p.at(1, 0, c))) {
        const floats<V> gamma = load<V>(from.gamma + c);
        for (int v = 0; v < V; v++) scale[v] *= gamma[v];
    }

    __device__ floats<V> affine(floats<V> x) const {
        for (int v = 0; v < V; v++) x[v] = fmaf(scale[v], x[v] - mean[v], beta[v]);
        return x;
    }
};

template <typename Values> struct window_maxima {
    Values x;
    uint32_t taps;
};

/* Finds the first pixel of a window whose output is largest. It compares inputs, so the rounding of
 * outputs cannot affect the choice. A tap on the padding repeats the nearest pixel, which changes
 * nothing. */
template <int SIDE, int V, typename T>
__device__ window_maxima<floats<V>> scan_window(const norm_geometry &p, const normaliser<V> &f,
                                                const T *x, unsigned output, unsigned c) {
    const unsigned line = output / p.out.w, n = line / p.out.h;
    const int top = int(line % p.out.h) * POOL_STRIDE - POOL_PADDING<SIDE>;
    const int left = int(output % p.out.w) * POOL_STRIDE - POOL_PADDING<SIDE>;
    floats<V> best = {};
    uint32_t taps[V] = {}, packed = 0;
#pragma unroll
    for (int i = 0; i < SIDE * SIDE; i++) {
        const int h = min(max(top + i / SIDE, 0), int(p.in.h) - 1);
        const int w = min(max(left + i % SIDE, 0), int(p.in.w) - 1);
        const floats<V> values = load<V>(x + p.at(p.pixels(), (n * p.in.h + h) * p.in.w + w, c));
        for (int v = 0; v < V; v++) {
            const bool is_best = i == 0 || f.scale[v] * (values[v] - best[v]) > 0;
            best[v] = is_best ? values[v] : best[v];
            taps[v] = is_best ? (h - top) * SIDE + w - left : taps[v];
        }
    }
    for (int v = 0; v < V; v++) packed |= taps[v] << v * TAP_BITS;
    return {best, packed};
}

/* Fetches the x from which an output comes. With a pool that is already several loads, so a kernel
 * need not fetch further outputs ahead. */
template <int SIDE, int V, typename T>
__device__ auto fetch_source(const norm_geometry &p, const normaliser<V> &f, const T *x,
                             unsigned output, unsigned c) {
    if constexpr (SIDE > 1) return scan_window<SIDE>(p, f, x, output, c);
    else return window_maxima<stored<T, V>>{fetch<V>(x + p.at(p.pixels(), output, c)), 0};
}

/* The rest is for the host. */

struct norm_launches {
    norm_geometry p;
    cudaLaunchConfig_t each_part, each_group;
};

inline norm_launches plan_norm(const yk_kernel_desc *desc, cudaStream_t stream) {
    const bool is_backward = desc->op == YK_OP_BATCH_NORM_BACKWARD;
    const yk_type &x = desc->inputs[is_backward], &y = is_backward ? *desc->inputs : *desc->outputs;
    const unsigned groups = desc->attributes.norm.groups;
    norm_geometry p = {groups,
                       1,
                       image_of(x),
                       image_of(y),
                       desc->attributes.activation,
                       desc->attributes.norm.fixed};
    p.in.n = p.out.n = p.in.n / groups;
    cudaLaunchConfig_t each_group = tiles_across(p.in.c, width_of(x.dtype, p.in.c), stream);
    each_group.gridDim.x = groups;
    p.parts = count_parts(each_group, p.pixels(), 16);
    cudaLaunchConfig_t each_part = each_group;
    each_part.gridDim.x *= p.parts;
    return {p, each_part, each_group};
}

/* The workspace starts with up to three sums for each channel: for every part, and then for every
 * group. Going backward with a pool, a word of taps for every V outputs follows. */
inline size_t workspace_sums(const norm_geometry &p) {
    return size_t(p.groups) * (p.parts + 1) * 3 * p.in.c;
}

/* Calls `body` with a T, a V and a SIDE. */
template <typename Body> cudaError_t with_norm_variant(const yk_kernel_desc *desc, Body body) {
    const int pool = desc->attributes.norm.pool;
    return with_type_and_width(desc->inputs[0], [&](auto type, auto width) {
        if (pool == 0) return body(type, width, std::integral_constant<int, 1>());
        return with_choice<2, 3>(pool == 2, [&](auto side) { return body(type, width, side); });
    });
}

} // namespace yk
