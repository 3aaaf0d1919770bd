/* These kernels compute BatchNorm's forward pass, fused with the residual, the activation and the
 * max pool that follow it. */
#include "kernels/cuda/norm.cuh"

using namespace yk;

namespace {

/* Sets of values are merged by their means and their squared distances from those. Sums of plain
 * squares would lose the variance of a channel whose mean is large. */
template <int V> struct moments {
    float count;
    floats<V> mean, squares;

    __device__ void merge(const moments &other) {
        const float total = count + other.count, share = other.count / total;
        for (int v = 0; v < V; v++) {
            const float distance = other.mean[v] - mean[v];
            mean[v] += share * distance;
            squares[v] += other.squares[v] + count * share * distance * distance;
        }
        count = total;
    }
};

template <int V> __device__ moments<V> merge_down_tile(moments<V> own) {
    moments<V> all = {sum_down_tile(floats<1>{{own.count}})[0], {}, {}};
    for (int v = 0; v < V; v++) all.mean[v] = own.mean[v] * (own.count / all.count);
    all.mean = sum_down_tile(all.mean);
    for (int v = 0; v < V; v++)
        own.squares[v] += own.count * (own.mean[v] - all.mean[v]) * (own.mean[v] - all.mean[v]);
    all.squares = sum_down_tile(own.squares);
    return all;
}

/* `partials` is [groups, parts, 3, C]: the count, the mean and the squares. */
template <typename T, int V> __global__ void measure(norm_geometry p, const T *x, float *partials) {
    const unsigned c = tile_column<V>(), rows = c < p.in.c ? p.pixels() : 0;
    moments<V> own = {};
    for_each_row(
        p.share_of(rows), [&](unsigned row) { return fetch<V>(x + p.at(rows, row, c)); },
        [&](unsigned, stored<T, V> raw) {
            own.merge({1, widened(raw), {}});
        });
    const moments<V> all = merge_down_tile(own);
    if (c >= p.in.c || threadIdx.y != 0) return;
    float *const partial = partials + size_t(blockIdx.x) * 3 * p.in.c + c;
    partial[0] = all.count;
    store(partial + p.in.c, all.mean);
    store(partial + 2 * p.in.c, all.squares);
}

template <int V>
__global__ void combine(norm_geometry p, const float *partials, float *means, float *variances) {
    const unsigned c = tile_column<V>(), group = blockIdx.x;
    moments<V> own = {};
    for (unsigned part = threadIdx.y; c < p.in.c && part < p.parts; part += blockDim.y) {
        const float *const partial = partials + size_t(group * p.parts + part) * 3 * p.in.c + c;
        own.merge({partial[0], load<V>(partial + p.in.c), load<V>(partial + 2 * p.in.c)});
    }
    moments<V> all = merge_down_tile(own);
    if (c >= p.in.c || threadIdx.y != 0) return;
    for (int v = 0; v < V; v++) all.squares[v] /= all.count;
    store(means + group * p.in.c + c, all.mean);
    store(variances + group * p.in.c + c, all.squares);
}

template <typename T, int V, int SIDE>
__global__ void normalise(norm_geometry p, norm_inputs inputs, const T *__restrict__ x,
                          const T *__restrict__ residual, T *__restrict__ y) {
    const unsigned c = tile_column<V>(), rows = p.outputs();
    if (c >= p.in.c) return;
    const normaliser<V> f(p, inputs, c);
    const auto fetch_output = [&](unsigned row) {
        const bool adds = SIDE == 1 && residual != nullptr;
        return both_of(fetch_source<SIDE>(p, f, x, row, c).x,
                       adds ? fetch<V>(residual + p.at(rows, row, c)) : stored<T, V>{});
    };
    for_each_row<(SIDE > 1 ? 1 : ROWS_AHEAD)>(
        p.share_of(rows), fetch_output, [&](unsigned row, auto fetched) {
            floats<V> z = f.affine(widened(fetched.first));
            const floats<V> r = widened(fetched.second);
            for (int v = 0; v < V; v++) z[v] += r[v];
            store(y + p.at(rows, row, c), activated(p.activation, z));
        });
}

cudaError_t launch_normalise(const yk_kernel_desc *desc, const yk_operands *operands,
                             const norm_launches &plan, const float *means,
                             const float *variances) {
    const norm_inputs inputs = {input<float>(operands, 1), input<float>(operands, 2), means,
                                variances};
    const int last = yk_residual_input(desc->op);
    return with_norm_variant(desc, [&](auto type, auto width, auto side) {
        using T = decltype(type);
        return launch(plan.each_part, normalise<T, decltype(width)::value, decltype(side)::value>,
                      plan.p, inputs, input<T>(operands, 0),
                      desc->input_count > last ? input<T>(operands, last) : nullptr,
                      output<T>(operands, 0));
    });
}

} // namespace

size_t yk_cuda_batch_norm_workspace(const yk_kernel_desc *desc) {
    const norm_geometry p = plan_norm(desc, nullptr).p;
    const yk_type &dy = desc->inputs[0];
    const bool has_taps = desc->op == YK_OP_BATCH_NORM_BACKWARD && desc->attributes.norm.pool > 0;
    const size_t tap_words = has_taps ? elements(dy) / width_of(dy.dtype, p.in.c) : 0;
    return sizeof(float) * workspace_sums(p) + sizeof(uint32_t) * tap_words;
}

cudaError_t yk_cuda_batch_norm(const yk_kernel_desc *desc, const yk_operands *operands,
                               cudaStream_t stream) {
    const norm_launches plan = plan_norm(desc, stream);
    float *const partials = static_cast<float *>(operands->workspace);
    float *const means = output<float>(operands, 1), *const variances = output<float>(operands, 2);
    const auto take_statistics = [&](auto type, auto width) {
        using T = decltype(type);
        constexpr int V = decltype(width)::value;
        CUDA_TRY(launch(plan.each_part, measure<T, V>, plan.p, input<T>(operands, 0), partials));
        return launch(plan.each_group, combine<V>, plan.p, partials, means, variances);
    };
    CUDA_TRY(with_type_and_width(desc->inputs[0], take_statistics));
    return launch_normalise(desc, operands, plan, means, variances);
}

cudaError_t yk_cuda_batch_norm_fixed(const yk_kernel_desc *desc, const yk_operands *operands,
                                     cudaStream_t stream) {
    return launch_normalise(desc, operands, plan_norm(desc, stream), input<float>(operands, 3),
                            input<float>(operands, 4));
}
