/* These kernels compute the embedding and its gradient. */
#include "kernels/cuda/tile.cuh"

using namespace yk;

namespace {

template <typename T>
__global__ void embed(unsigned count, unsigned width, const float *ids, const float *table, T *y) {
    const unsigned i = thread_index();
    if (i < count) y[i] = static_cast<T>(table[unsigned(ids[i / width]) * width + i % width]);
}

/* The block for each row of the table scans all the ids, which needs no atomics and no sorting. */
template <typename T, int V>
__global__ void embed_backward(unsigned rows, unsigned width, const T *dy, const float *ids,
                               float *dtable) {
    const unsigned e = tile_column<V>();
    floats<V> own = {};
    for_each_row(
        tile_rows(e < width ? rows : 0), [&](unsigned row) { return ids[row]; },
        [&](unsigned row, float id) {
            if (unsigned(id) != blockIdx.x) return;
            const floats<V> gradient = load<V>(dy + row * width + e);
            for (int v = 0; v < V; v++) own[v] += gradient[v];
        });
    const floats<V> total = sum_down_tile(own);
    if (e < width && threadIdx.y == 0) store(dtable + blockIdx.x * width + e, total);
}

} // namespace

cudaError_t yk_cuda_embed(const yk_kernel_desc *desc, const yk_operands *operands,
                          cudaStream_t stream) {
    const yk_type &y = desc->outputs[0];
    return with_type(y.dtype, [&](auto type) {
        using T = decltype(type);
        return launch(thread_for_each(elements(y), stream), embed<T>, elements(y), dim(y, 1),
                      input<float>(operands, 0), input<float>(operands, 1), output<T>(operands, 0));
    });
}

cudaError_t yk_cuda_embed_backward(const yk_kernel_desc *desc, const yk_operands *operands,
                                   cudaStream_t stream) {
    const yk_type &dy = desc->inputs[0];
    cudaLaunchConfig_t each_id = tiles_across(dim(dy, 1), width_of(dy.dtype, dim(dy, 1)), stream);
    each_id.gridDim.x = dim(desc->outputs[0], 0);
    return with_type_and_width(dy, [&](auto type, auto width) {
        using T = decltype(type);
        return launch(each_id, embed_backward<T, decltype(width)::value>, dim(dy, 0), dim(dy, 1),
                      input<T>(operands, 0), input<float>(operands, 1), output<float>(operands, 0));
    });
}
