/* These kernels compute the gradient through the max pool, the activation and BatchNorm at once.
 * Each window's maximum and the activation's slope are recomputed from x, so the forward pass
 * stores neither. The first launch notes each window's tap, so the last reads only its own pixels
 * of x, and dx may overwrite x. With g the gradient that reaches BatchNorm's own output, and s the
 * standardised x:
 *
 *     dbeta = sum(g)      dgamma = sum(g s)
 *     dx = gamma / deviation * (g - mean(g) - s mean(g s)), without the means if they are fixed */
#include "kernels/cuda/norm.cuh"

using namespace yk;

namespace {

/* With ROWS_AHEAD, the kernels for 16 bits and no pool would spill registers on sm_100. */
constexpr int BACKWARD_AHEAD = 3;

template <int V> struct sums { floats<V> g, gs; };

/* Sums are stored as [rows, 2, C]. */
template <int V>
__device__ sums<V> load_sums(const norm_geometry &p, const float *table, size_t row, unsigned c) {
    return {load<V>(table + 2 * row * p.in.c + c), load<V>(table + (2 * row + 1) * p.in.c + c)};
}

/* Stores the totals down the tile. The whole block must call it. */
template <int V>
__device__ void store_totals(const norm_geometry &p, sums<V> own, float *g, float *gs) {
    const unsigned c = tile_column<V>();
    own.g = sum_down_tile(own.g);
    own.gs = sum_down_tile(own.gs);
    if (c >= p.in.c || threadIdx.y != 0) return;
    store(g + c, own.g);
    store(gs + c, own.gs);
}

template <int V>
__device__ void add_up_rows(const norm_geometry &p, const float *table, unsigned rows, float *g,
                            float *gs) {
    const unsigned c = tile_column<V>();
    sums<V> own = {};
    for (unsigned row = threadIdx.y; c < p.in.c && row < rows; row += blockDim.y) {
        const sums<V> more = load_sums<V>(p, table, row, c);
        for (int v = 0; v < V; v++) {
            own.g[v] += more.g[v];
            own.gs[v] += more.gs[v];
        }
    }
    store_totals(p, own, g, gs);
}

template <typename T, int V, int SIDE>
__global__ void __launch_bounds__(THREADS, 2)
    gather(norm_geometry p, norm_inputs inputs, const T *dy, const T *x, float *partials,
           uint32_t *taps) {
    const unsigned c = tile_column<V>(), rows = p.outputs();
    sums<V> own = {};
    if (c < p.in.c) {
        const normaliser<V> f(p, inputs, c);
        const auto fetch_output = [&](unsigned row) {
            return both_of(fetch<V>(dy + p.at(rows, row, c)), fetch_source<SIDE>(p, f, x, row, c));
        };
        const auto add = [&](unsigned row, auto fetched) {
            const floats<V> values = widened(fetched.second.x);
            const floats<V> g =
                activation_gradient(p.activation, f.affine(values), widened(fetched.first));
            for (int v = 0; v < V; v++) {
                own.g[v] += g[v];
                own.gs[v] += g[v] * (values[v] - f.mean[v]);
            }
            if (SIDE > 1) taps[p.at(rows, row, c) / V] = fetched.second.taps;
        };
        for_each_row<(SIDE > 1 ? 1 : BACKWARD_AHEAD)>(p.share_of(rows), fetch_output, add);
        const floats<V> standardise = inverse_deviation<V>(p, inputs, c);
        for (int v = 0; v < V; v++) own.gs[v] *= standardise[v];
    }
    float *const partial = partials + size_t(blockIdx.x) * 2 * p.in.c;
    store_totals(p, own, partial, partial + p.in.c);
}

template <int V> __global__ void combine(norm_geometry p, const float *partials, float *totals) {
    const size_t group = blockIdx.x;
    float *const total = totals + group * 2 * p.in.c;
    add_up_rows<V>(p, partials + group * p.parts * 2 * p.in.c, p.parts, total, total + p.in.c);
}

/* Adds up the gradients of the windows whose maximum is at a pixel. Along each axis, the pixel is
 * in at most SIDE - 1 windows. */
template <int SIDE, int V, typename T>
__device__ floats<V> unpool(const norm_geometry &p, const T *dy, const uint32_t *taps,
                            unsigned pixel, unsigned c) {
    const unsigned line = pixel / p.in.w, n = line / p.in.h, h = line % p.in.h, w = pixel % p.in.w;
    floats<V> sum = {};
#pragma unroll
    for (int i = 0; i < (SIDE - 1) * (SIDE - 1); i++) {
        const unsigned out_h = h / POOL_STRIDE + i / (SIDE - 1),
                       out_w = w / POOL_STRIDE + i % (SIDE - 1);
        const unsigned r = h + POOL_PADDING<SIDE> - out_h * POOL_STRIDE;
        const unsigned s = w + POOL_PADDING<SIDE> - out_w * POOL_STRIDE;
        const bool is_in_window = r < SIDE && s < SIDE && out_h < p.out.h && out_w < p.out.w;
        const unsigned at = p.at(p.outputs(), (n * p.out.h + out_h) * p.out.w + out_w, c);
        const floats<V> gradient = widened(is_in_window ? fetch<V>(dy + at) : stored<T, V>{});
        const uint32_t chosen = is_in_window ? taps[at / V] : 0;
        for (int v = 0; v < V; v++)
            sum[v] += (chosen >> v * TAP_BITS) % (1 << TAP_BITS) == r * SIDE + s ? gradient[v] : 0;
    }
    return sum;
}

template <typename T, int V, int SIDE>
__global__ void __launch_bounds__(THREADS, 2)
    scatter(norm_geometry p, norm_inputs inputs, const float *totals, const uint32_t *taps,
            const T *dy, const T *x, T *dx, float *dgamma, float *dbeta) {
    if (blockIdx.x == 0) add_up_rows<V>(p, totals, p.groups, dbeta, dgamma);
    const unsigned c = tile_column<V>(), rows = p.pixels();
    if (c >= p.in.c) return;
    const normaliser<V> f(p, inputs, c);
    const sums<V> total = p.is_fixed ? sums<V>{} : load_sums<V>(p, totals, p.group(), c);
    floats<V> offset, slope = inverse_deviation<V>(p, inputs, c); /* Of mean(g) + s mean(g s). */
    for (int v = 0; v < V; v++) {
        offset[v] = total.g[v] / float(rows);
        slope[v] *= total.gs[v] / float(rows);
    }
    const auto fetch_pixel = [&](unsigned row) {
        const stored<T, V> own = fetch<V>(x + p.at(rows, row, c));
        if constexpr (SIDE > 1) return both_of(unpool<SIDE, V>(p, dy, taps, row, c), own);
        else return both_of(fetch<V>(dy + p.at(rows, row, c)), own);
    };
    const auto write = [&](unsigned row, auto fetched) {
        const floats<V> values = widened(fetched.second);
        floats<V> g = activation_gradient(p.activation, f.affine(values), widened(fetched.first));
        for (int v = 0; v < V; v++)
            g[v] = f.scale[v] * (g[v] - fmaf(slope[v], values[v] - f.mean[v], offset[v]));
        store(dx + p.at(rows, row, c), g);
    };
    for_each_row<(SIDE > 1 ? 2 : BACKWARD_AHEAD)>(p.share_of(rows), fetch_pixel, write);
}

} // namespace

cudaError_t yk_cuda_batch_norm_backward(const yk_kernel_desc *desc, const yk_operands *operands,
                                        cudaStream_t stream) {
    const norm_launches plan = plan_norm(desc, stream);
    const norm_geometry &p = plan.p;
    const norm_inputs inputs = {input<float>(operands, 2), input<float>(operands, 3),
                                input<float>(operands, 4), input<float>(operands, 5)};
    float *const partials = static_cast<float *>(operands->workspace);
    float *const totals = partials + size_t(p.groups) * p.parts * 2 * p.in.c;
    uint32_t *const taps = desc->attributes.norm.pool > 0
                               ? reinterpret_cast<uint32_t *>(partials + workspace_sums(p))
                               : nullptr;
    return with_norm_variant(desc, [&](auto type, auto width, auto side) {
        using T = decltype(type);
        constexpr int V = decltype(width)::value, SIDE = decltype(side)::value;
        const T *const dy = input<T>(operands, 0), *const x = input<T>(operands, 1);
        CUDA_TRY(launch(plan.each_part, gather<T, V, SIDE>, p, inputs, dy, x, partials, taps));
        CUDA_TRY(launch(plan.each_group, combine<V>, p, partials, totals));
        return launch(plan.each_part, scatter<T, V, SIDE>, p, inputs, totals, taps, dy, x,
                      output<T>(operands, 0), output<float>(operands, 1),
                      output<float>(operands, 2));
    });
}
