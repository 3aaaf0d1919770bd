/* This file computes depthwise convolutions on the GPU. They gain nothing from tensor cores, and
 * are limited by their loads. So a thread takes V channels of a run of neighbouring pixels in a
 * row, and uses each value and each weight that it loads for every pixel of the run that needs it.
 * V is at most four, because registers spent on a longer run save more loads. The weights are laid
 * out as [taps, C], so that a thread loads V of them at once. Weights that are not given that way
 * are first reordered into the workspace.
 *
 * The weights' gradient is a sum over all runs. The runs are divided into parts, and a block sums
 * one part for one row of taps. A second kernel then adds up the parts. */
#include "kernels/cuda/tile.cuh"

using namespace yk;

namespace {

constexpr int CHANNELS = 4;

/* The pixels in a run. It is even, so that every run starts at the same phase of a stride of 2. */
template <typename T, int V> constexpr int RUN = V > 1 ? WIDE<T> : 2;

/* A kernel divides `tiled` into runs, and filters `source`. */
struct geometry {
    image tiled, source;
    unsigned runs_in_row;

    __host__ __device__ unsigned runs() const { return tiled.n * tiled.h * runs_in_row; }
};

/* A run's first pixel. */
struct run_start {
    unsigned n;
    int h, w;

    __device__ run_start(const geometry &g, unsigned run, int length)
        : n(run / g.runs_in_row / g.tiled.h), h(int(run / g.runs_in_row % g.tiled.h)),
          w(int(run % g.runs_in_row) * length) {}
};

/* Which source pixels a run of LENGTH pixels needs. Going forward, the run is of y and the source
 * is x. Going backward, the run is of dx and the source is dy. */
template <int SIZE_, int STRIDE, bool IS_BACKWARD, int LENGTH_> struct stencil {
    static constexpr int SIZE = SIZE_, LENGTH = LENGTH_, PADDING = SIZE / 2;
    static constexpr int MARGIN = IS_BACKWARD ? PADDING / STRIDE : PADDING; /* On the left. */
    static constexpr int COLUMNS =
        IS_BACKWARD ? MARGIN + (LENGTH - 1 + PADDING) / STRIDE + 1 : (LENGTH - 1) * STRIDE + SIZE;

    /* The source row that row `r` of the filter takes. It may be outside the image. */
    static __device__ int row(int h, int r) {
        if (!IS_BACKWARD) return h * STRIDE - PADDING + r;
        return (h + PADDING - r) % STRIDE == 0 ? (h + PADDING - r) / STRIDE : -1;
    }
    static __device__ int first_column(int w) {
        return (IS_BACKWARD ? w / STRIDE : w * STRIDE) - MARGIN;
    }
    /* The filter's column between a pixel of the run and a source column. It may be outside the
     * filter. */
    static __device__ int tap(int pixel, int column) {
        return IS_BACKWARD ? pixel + PADDING - (column - MARGIN) * STRIDE : column - pixel * STRIDE;
    }
};

__device__ unsigned at(const image &in, unsigned n, int h, int w, unsigned c) {
    return ((n * in.h + h) * in.w + w) * in.c + c;
}

/* Returns zeros to the left and right of the image. */
template <int V, typename T>
__device__ stored<T, V> fetch_pixel(const image &in, const T *images, unsigned n, int h, int w,
                                    unsigned c) {
    return unsigned(w) < in.w ? fetch<V>(images + at(in, n, h, w, c)) : stored<T, V>{};
}

template <int V> __device__ void add_products(floats<V> &sum, floats<V> a, floats<V> b) {
    for (int v = 0; v < V; v++) sum[v] = fmaf(a[v], b[v], sum[v]);
}

/* Calls `use(pixel, tap, source values)` for each product between a run and source row `h`. */
template <typename Stencil, int V, typename T, typename Use>
__device__ void for_each_product(const geometry &g, const T *source, run_start run, int h,
                                 unsigned c, Use use) {
    stored<T, V> columns[Stencil::COLUMNS];
#pragma unroll
    for (int j = 0; j < Stencil::COLUMNS; j++)
        columns[j] =
            fetch_pixel<V>(g.source, source, run.n, h, Stencil::first_column(run.w) + j, c);
#pragma unroll
    for (int j = 0; j < Stencil::COLUMNS; j++) {
        const floats<V> values = widened(columns[j]);
#pragma unroll
        for (int pixel = 0; pixel < Stencil::LENGTH; pixel++) {
            const int tap = Stencil::tap(pixel, j);
            if (tap >= 0 && tap < Stencil::SIZE) use(pixel, tap, values);
        }
    }
}

template <typename T, int V, typename Stencil>
__global__ void __launch_bounds__(THREADS, 2)
    filter(geometry g, const T *__restrict__ source, const float *__restrict__ taps,
           T *__restrict__ result) {
    const unsigned i = V * thread_index(), c = i % g.tiled.c;
    const run_start run(g, i / g.tiled.c, Stencil::LENGTH);
    if (run.n >= g.tiled.n) return;
    floats<V> sums[Stencil::LENGTH] = {};
#pragma unroll 1
    for (int r = 0; r < Stencil::SIZE; r++) {
        const int h = Stencil::row(run.h, r);
        if (unsigned(h) >= g.source.h) continue;
        floats<V> weights[Stencil::SIZE];
#pragma unroll
        for (int s = 0; s < Stencil::SIZE; s++)
            weights[s] = load<V>(taps + (r * Stencil::SIZE + s) * g.tiled.c + c);
        for_each_product<Stencil, V>(g, source, run, h, c, [&](int pixel, int s, floats<V> values) {
            add_products(sums[pixel], values, weights[s]);
        });
    }
#pragma unroll
    for (int pixel = 0; pixel < Stencil::LENGTH; pixel++)
        if (unsigned(run.w + pixel) < g.tiled.w)
            store(result + at(g.tiled, run.n, run.h, run.w + pixel, c), sums[pixel]);
}

/* `partials` is [parts, taps, C]. Blocks that read the same pixels are neighbours. */
template <typename T, int V, typename Stencil>
__global__ void __launch_bounds__(THREADS, 2)
    gather(geometry g, const T *dy, const T *x, float *partials) {
    constexpr int SIZE = Stencil::SIZE;
    const unsigned c = tile_column<V>();
    const row_range runs =
        tile_rows(c < g.tiled.c ? g.runs() : 0, blockIdx.x / SIZE, gridDim.x / SIZE);
    floats<V> sums[SIZE] = {};
#pragma unroll 1
    for (unsigned i = runs.first; i < runs.end; i += runs.step) {
        const run_start run(g, i, Stencil::LENGTH);
        const int h = Stencil::row(run.h, int(blockIdx.x % SIZE));
        if (unsigned(h) >= g.source.h) continue;
        stored<T, V> gradients[Stencil::LENGTH];
#pragma unroll
        for (int pixel = 0; pixel < Stencil::LENGTH; pixel++)
            gradients[pixel] = fetch_pixel<V>(g.tiled, dy, run.n, run.h, run.w + pixel, c);
        for_each_product<Stencil, V>(g, x, run, h, c, [&](int pixel, int s, floats<V> values) {
            add_products(sums[s], values, widened(gradients[pixel]));
        });
    }
#pragma unroll
    for (int s = 0; s < SIZE; s++) {
        const floats<V> total = sum_down_tile(sums[s]);
        if (c < g.tiled.c && threadIdx.y == 0)
            store(partials + (blockIdx.x * SIZE + s) * g.tiled.c + c, total);
    }
}

__global__ void combine(unsigned parts, unsigned taps, unsigned channels, const float *partials,
                        float *dw) {
    const unsigned i = tile_column<1>(), weights = taps * channels;
    const row_range rows = tile_rows(i < weights ? parts : 0);
    const floats<1> total = sum_down_tile(sum_rows<1>(rows, partials + i, weights));
    if (i < weights && threadIdx.y == 0) dw[i % channels * taps + i / channels] = total[0];
}

/* The rest is for the host. */

bool is_wide(const yk_kernel_desc *desc) { return dim(desc->inputs[0], 1) % CHANNELS == 0; }

geometry geometry_of(const yk_kernel_desc *desc) {
    const bool is_of_weights = desc->op == YK_OP_DEPTHWISE_BACKWARD_WEIGHT;
    const yk_type &tiled = is_of_weights ? desc->inputs[0] : desc->outputs[0];
    const int length = !is_wide(desc)          ? RUN<float, 1>
                       : tiled.dtype == YK_F32 ? RUN<float, CHANNELS>
                                               : RUN<__half, CHANNELS>;
    return {image_of(tiled), image_of(desc->inputs[is_of_weights]),
            divide_up(dim(tiled, 3), length)};
}

/* Returns `gather`'s launch configuration, with a block for each row of taps of each part. */
cudaLaunchConfig_t gather_tiles(const yk_kernel_desc *desc, cudaStream_t stream) {
    const geometry g = geometry_of(desc);
    cudaLaunchConfig_t tiles = tiles_across(g.tiled.c, is_wide(desc) ? CHANNELS : 1, stream);
    tiles.gridDim.x = desc->attributes.window.size;
    tiles.gridDim.x *= count_parts(tiles, g.runs(), 8);
    return tiles;
}

/* Calls `body` with a T, a V and a stencil. */
template <bool IS_BACKWARD, typename Body>
cudaError_t with_stencil(const yk_kernel_desc *desc, Body body) {
    const yk_window window = desc->attributes.window;
    return with_type(desc->inputs[0].dtype, [&](auto type) {
        return with_choice<CHANNELS, 1>(is_wide(desc), [&](auto width) {
            constexpr int LENGTH = RUN<decltype(type), decltype(width)::value>;
            if (window.size == 3)
                return window.stride == 1 ? body(type, width, stencil<3, 1, IS_BACKWARD, LENGTH>())
                                          : body(type, width, stencil<3, 2, IS_BACKWARD, LENGTH>());
            return window.stride == 1 ? body(type, width, stencil<5, 1, IS_BACKWARD, LENGTH>())
                                      : body(type, width, stencil<5, 2, IS_BACKWARD, LENGTH>());
        });
    });
}

} // namespace

size_t yk_cuda_depthwise_workspace(const yk_kernel_desc *desc) {
    const yk_type &weights = desc->inputs[1];
    return weights.layout == YK_CHANNELS_LAST ? 0 : yk_type_bytes(&weights);
}

size_t yk_cuda_depthwise_backward_weight_workspace(const yk_kernel_desc *desc) {
    return sizeof(float) * gather_tiles(desc, nullptr).gridDim.x * desc->attributes.window.size *
           dim(desc->inputs[0], 1);
}

cudaError_t yk_cuda_depthwise(const yk_kernel_desc *desc, const yk_operands *operands,
                              cudaStream_t stream) {
    const geometry g = geometry_of(desc);
    const float *taps = input<float>(operands, 1);
    if (yk_cuda_depthwise_workspace(desc) > 0) {
        const yk_type by_tap = yk_cuda_weights_type(desc, 1);
        CUDA_TRY(yk_cuda_convert(&by_tap, operands->workspace, &desc->inputs[1], taps, stream));
        taps = static_cast<const float *>(operands->workspace);
    }
    const auto run = [&](auto type, auto width, auto shape) {
        using T = decltype(type);
        return launch(thread_for_each(g.runs() * g.tiled.c / width, stream),
                      filter<T, decltype(width)::value, decltype(shape)>, g, input<T>(operands, 0),
                      taps, output<T>(operands, 0));
    };
    return desc->op == YK_OP_DEPTHWISE ? with_stencil<false>(desc, run)
                                       : with_stencil<true>(desc, run);
}

cudaError_t yk_cuda_depthwise_backward_weight(const yk_kernel_desc *desc,
                                              const yk_operands *operands, cudaStream_t stream) {
    const geometry g = geometry_of(desc);
    const unsigned size = desc->attributes.window.size;
    const cudaLaunchConfig_t tiles = gather_tiles(desc, stream);
    float *const partials = static_cast<float *>(operands->workspace);
    const auto sum_parts = [&](auto type, auto width, auto shape) {
        using T = decltype(type);
        return launch(tiles, gather<T, decltype(width)::value, decltype(shape)>, g,
                      input<T>(operands, 0), input<T>(operands, 1), partials);
    };
    CUDA_TRY(with_stencil<false>(desc, sum_parts));
    return launch(tiles_across(size * size * g.tiled.c, 1, stream), combine, tiles.gridDim.x / size,
                  size * size, g.tiled.c, partials, output<float>(operands, 0));
}
