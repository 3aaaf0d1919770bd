/* This kernel sums the rows of a matrix, which gives the gradient of a bias. The rows of a tall
 * matrix are divided into parts, and a second launch adds up the parts' sums. */
#include "kernels/cuda/tile.cuh"

using namespace yk;

namespace {

/* `sums` has a row for each part. */
template <typename T, int V>
__global__ void column_sum(unsigned rows, unsigned columns, float scale, const T *x, float *sums) {
    const unsigned c = tile_column<V>();
    const row_range own = tile_rows(c < columns ? rows : 0, blockIdx.x, gridDim.x);
    floats<V> total = sum_down_tile(sum_rows<V>(own, x + c, columns));
    if (c >= columns || threadIdx.y != 0) return;
    for (int v = 0; v < V; v++) total[v] *= scale;
    store(sums + blockIdx.x * columns + c, total);
}

cudaLaunchConfig_t tiles_of(const yk_type &x, cudaStream_t stream) {
    return tiles_across(dim(x, 1), width_of(x.dtype, dim(x, 1)), stream);
}

unsigned parts_of(const yk_type &x) { return count_parts(tiles_of(x, nullptr), dim(x, 0), 16); }

cudaError_t sum_parts(const yk_type &type, const void *x, unsigned parts, float scale, float *sums,
                      cudaStream_t stream) {
    cudaLaunchConfig_t each_part = tiles_of(type, stream);
    each_part.gridDim.x = parts;
    return with_type_and_width(type, [&](auto element, auto width) {
        using T = decltype(element);
        return launch(each_part, column_sum<T, decltype(width)::value>, dim(type, 0), dim(type, 1),
                      scale, static_cast<const T *>(x), sums);
    });
}

} // namespace

size_t yk_cuda_column_sum_workspace(const yk_kernel_desc *desc) {
    const unsigned parts = parts_of(desc->inputs[0]);
    return parts > 1 ? sizeof(float) * parts * dim(desc->inputs[0], 1) : 0;
}

cudaError_t yk_cuda_column_sum(const yk_kernel_desc *desc, const yk_operands *operands,
                               cudaStream_t stream) {
    const yk_type &x = desc->inputs[0];
    const unsigned parts = parts_of(x);
    const float scale = desc->attributes.scale;
    float *const sums = output<float>(operands, 0);
    if (parts == 1) return sum_parts(x, operands->inputs[0], 1, scale, sums, stream);
    float *const partials = static_cast<float *>(operands->workspace);
    CUDA_TRY(sum_parts(x, operands->inputs[0], parts, 1, partials, stream));
    const yk_type by_part = {YK_F32, YK_ROW_MAJOR, {2, {parts, dim(x, 1)}}};
    return sum_parts(by_part, partials, 1, scale, sums, stream);
}
