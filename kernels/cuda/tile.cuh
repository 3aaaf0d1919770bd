/* A tile is a two-dimensional thread block that sums down the columns of a matrix, such as the
 * channels of images.
 *
 *           threadIdx.x: V columns each       blockIdx.y: further tiles of columns
 *         ┌────┬────┬────┬────┐
 *         ├────┼────┼────┼────┤  threadIdx.y: rows
 *         └────┴────┴────┴────┘
 *
 * The tiles share the columns evenly, up to a warp's width each, so that nearly every thread is
 * busy whatever the number of columns. */
#pragma once

#include <algorithm>

#include "kernels/cuda/device.cuh"

extern __shared__ float yk_shared[];

namespace yk {

template <int V> __device__ unsigned tile_column() {
    return (blockIdx.y * blockDim.x + threadIdx.x) * V;
}

/* The rows of a matrix that one thread takes. */
struct row_range {
    unsigned first, step, end;
};

/* This thread's rows, if its tile is number `part` of `parts` that take turns down `rows` rows. */
inline __device__ row_range tile_rows(unsigned rows, unsigned part = 0, unsigned parts = 1) {
    return {part * blockDim.y + threadIdx.y, parts * blockDim.y, rows};
}

/* The rows that a thread fetches before it uses any. Their loads wait for memory together, which a
 * kernel with few threads on a multiprocessor needs in order to use all the bandwidth. */
constexpr int ROWS_AHEAD = 4;

/* Calls `use(row, fetch_row(row))` for each row in order. */
template <int AHEAD = ROWS_AHEAD, typename Fetch, typename Use>
__device__ void for_each_row(row_range rows, Fetch fetch_row, Use use) {
#pragma unroll 1
    for (unsigned row = rows.first; row < rows.end; row += AHEAD * rows.step) {
        decltype(fetch_row(row)) fetched[AHEAD] = {};
#pragma unroll
        for (int i = 0; i < AHEAD; i++)
            if (row + i * rows.step < rows.end) fetched[i] = fetch_row(row + i * rows.step);
#pragma unroll
        for (int i = 0; i < AHEAD; i++)
            if (row + i * rows.step < rows.end) use(row + i * rows.step, fetched[i]);
    }
}

/* What a `fetch_row` returns from two tensors. */
template <typename First, typename Second> struct both {
    First first;
    Second second;
};

template <typename First, typename Second>
__device__ both<First, Second> both_of(First first, Second second) {
    return {first, second};
}

/* Returns the sum of this thread's rows of a matrix. `top` is the thread's place in row 0. */
template <int V, typename T>
__device__ floats<V> sum_rows(row_range rows, const T *top, unsigned columns) {
    floats<V> sum = {};
    for_each_row(
        rows, [&](unsigned row) { return fetch<V>(top + row * columns); },
        [&](unsigned, stored<T, V> raw) {
            const floats<V> values = widened(raw);
            for (int v = 0; v < V; v++) sum[v] += values[v];
        });
    return sum;
}

/* Gives each thread the total of its column of threads. The whole block must call it. */
template <int V> __device__ floats<V> sum_down_tile(floats<V> values) {
    float *const own = yk_shared + threadIdx.y * blockDim.x + threadIdx.x;
    for (int v = 0; v < V; v++) own[v * THREADS] = values[v];
    __syncthreads(); /* All have written. */
    for (unsigned rows = blockDim.y, half = 0; rows > 1; rows = half) {
        half = (rows + 1) / 2;
        if (threadIdx.y + half < rows)
            for (int v = 0; v < V; v++) own[v * THREADS] += own[v * THREADS + half * blockDim.x];
        __syncthreads(); /* The halves have been folded. */
    }
    for (int v = 0; v < V; v++) values[v] = yk_shared[v * THREADS + threadIdx.x];
    __syncthreads(); /* All have read, so the next call may write. */
    return values;
}

/* Returns a launch configuration with one row of tiles that covers `columns`. Each thread takes
 * `width` columns. */
inline cudaLaunchConfig_t tiles_across(unsigned columns, unsigned width, cudaStream_t stream,
                                       unsigned max_lanes = 32) {
    const unsigned tiles = divide_up(columns, max_lanes * width);
    const unsigned lanes = divide_up(columns, tiles * width);
    const dim3 grid(1, tiles), block(lanes, THREADS / lanes);
    return {grid, block, THREADS * width * sizeof(float), stream, nullptr, 0};
}

/* Returns the number of parts into which to divide `rows` rows. Each part is another copy of
 * `tiles`. There are enough blocks to fill a large GPU, unless a thread would then have fewer than
 * `least_rows` rows, which are needed to outweigh the cost of adding up the parts. */
inline unsigned count_parts(const cudaLaunchConfig_t &tiles, unsigned rows, unsigned least_rows) {
    constexpr unsigned ENOUGH_BLOCKS = 1024;
    return std::min(divide_up(rows, least_rows * tiles.blockDim.y),
                    divide_up(ENOUGH_BLOCKS, tiles.gridDim.x * tiles.gridDim.y));
}

} // namespace yk
