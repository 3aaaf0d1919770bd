/* This file has the GPU's operators between images and one value per sample and channel: the sum
 * over positions, the broadcast, and the sigmoid gate. The kernels that sum give each sample a row
 * of tiles (see tile.cuh), which are narrow so that a few samples still make many blocks. The other
 * kernels give each thread V channels of one pixel. */
#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/tile.cuh"

using namespace yk;

namespace {

constexpr unsigned NARROW = 4; /* Threads across a tile. */

/* An element's index in this block's sample. */
__device__ unsigned at(const channel_dims &r, unsigned row, unsigned column) {
    return (blockIdx.x * r.positions + row) * r.c + column;
}

template <typename T, int V>
__global__ void sum_positions(channel_dims r, float scale, const T *x, T *y) {
    const unsigned c = tile_column<V>();
    const row_range rows = tile_rows(c < r.c ? r.positions : 0);
    floats<V> sum = sum_down_tile(sum_rows<V>(rows, x + at(r, 0, c), r.c));
    if (c >= r.c || threadIdx.y != 0) return;
    for (int v = 0; v < V; v++) sum[v] *= scale;
    store(y + blockIdx.x * r.c + c, sum);
}

template <typename T, int V>
__global__ void broadcast(channel_dims r, float scale, const T *x, const T *added, T *y) {
    const unsigned i = V * thread_index();
    if (i >= r.count()) return;
    const floats<V> values = load<V>(x + r.reduced_index(i));
    floats<V> sum = added != nullptr ? load<V>(added + i) : floats<V>{};
    for (int v = 0; v < V; v++) sum[v] += scale * values[v];
    store(y + i, sum);
}

template <typename T, int V>
__global__ void gate(channel_dims r, float scale, const T *x, const T *z, const T *added, T *y) {
    const unsigned i = V * thread_index();
    if (i >= r.count()) return;
    const floats<V> values = load<V>(x + i), logits = load<V>(z + r.reduced_index(i));
    floats<V> sum = added != nullptr ? load<V>(added + r.reduced_index(i)) : floats<V>{};
    for (int v = 0; v < V; v++) sum[v] = fmaf(values[v], sigmoid(logits[v]), scale * sum[v]);
    store(y + i, sum);
}

template <typename T, int V>
__global__ void gate_backward(channel_dims r, const T *dy, const T *x, const T *z, T *dz) {
    const unsigned c = tile_column<V>();
    floats<V> sum = {};
    for_each_row(
        tile_rows(c < r.c ? r.positions : 0),
        [&](unsigned row) {
            return both_of(fetch<V>(dy + at(r, row, c)), fetch<V>(x + at(r, row, c)));
        },
        [&](unsigned, auto fetched) {
            const floats<V> gradient = widened(fetched.first), values = widened(fetched.second);
            for (int v = 0; v < V; v++) sum[v] += gradient[v] * values[v];
        });
    sum = sum_down_tile(sum);
    if (c >= r.c || threadIdx.y != 0) return;
    /* With 1 - sigmoid(z) in place of sigmoid(-z), a large z would lose digits. */
    const floats<V> logits = load<V>(z + blockIdx.x * r.c + c);
    for (int v = 0; v < V; v++) sum[v] *= sigmoid(logits[v]) * sigmoid(-logits[v]);
    store(dz + blockIdx.x * r.c + c, sum);
}

cudaLaunchConfig_t tiles_of_each_sample(channel_dims r, unsigned width, cudaStream_t stream) {
    cudaLaunchConfig_t config = tiles_across(r.c, width, stream, NARROW);
    config.gridDim.x = r.n;
    return config;
}

/* Calls `body` with the sizes, a T and a V. */
template <typename Body>
cudaError_t with_channel_dims(const yk_type &reduced, const yk_type &full, Body body) {
    const channel_dims r = channel_dims_of(reduced, full);
    return with_type_and_width(full.dtype, r.c,
                               [&](auto type, auto width) { return body(r, type, width); });
}

} // namespace

cudaError_t yk_cuda_sum_positions(const yk_kernel_desc *desc, const yk_operands *operands,
                                  cudaStream_t stream) {
    return with_channel_dims(
        desc->outputs[0], desc->inputs[0], [&](channel_dims r, auto type, auto width) {
            using T = decltype(type);
            return launch(tiles_of_each_sample(r, width, stream),
                          sum_positions<T, decltype(width)::value>, r, desc->attributes.scale,
                          input<T>(operands, 0), output<T>(operands, 0));
        });
}

cudaError_t yk_cuda_broadcast(const yk_kernel_desc *desc, const yk_operands *operands,
                              cudaStream_t stream) {
    return with_channel_dims(
        desc->inputs[0], desc->outputs[0], [&](channel_dims r, auto type, auto width) {
            using T = decltype(type);
            return launch(
                thread_for_each(r.count() / width, stream), broadcast<T, decltype(width)::value>, r,
                desc->attributes.scale, input<T>(operands, 0),
                desc->input_count > 1 ? input<T>(operands, 1) : nullptr, output<T>(operands, 0));
        });
}

cudaError_t yk_cuda_gate(const yk_kernel_desc *desc, const yk_operands *operands,
                         cudaStream_t stream) {
    return with_channel_dims(
        desc->inputs[1], desc->inputs[0], [&](channel_dims r, auto type, auto width) {
            using T = decltype(type);
            return launch(
                thread_for_each(r.count() / width, stream), gate<T, decltype(width)::value>, r,
                desc->attributes.scale, input<T>(operands, 0), input<T>(operands, 1),
                desc->input_count > 2 ? input<T>(operands, 2) : nullptr, output<T>(operands, 0));
        });
}

cudaError_t yk_cuda_gate_backward(const yk_kernel_desc *desc, const yk_operands *operands,
                                  cudaStream_t stream) {
    return with_channel_dims(
        desc->inputs[2], desc->inputs[0], [&](channel_dims r, auto type, auto width) {
            using T = decltype(type);
            return launch(tiles_of_each_sample(r, width, stream),
                          gate_backward<T, decltype(width)::value>, r, input<T>(operands, 0),
                          input<T>(operands, 1), input<T>(operands, 2), output<T>(operands, 0));
        });
}
