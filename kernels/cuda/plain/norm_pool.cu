/* These are the plain kernels of max pooling, and of BatchNorm, which may have a max pool fused in.
 * ../norm_backward.cu gives the formulas of BatchNorm's gradient. */
#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/plain/plain.cuh"
#include "kernels/cuda/window.cuh"

using namespace yk;
using namespace yk::plain;

namespace {

/* Returns the index of the first x in an output's window at which `gain` x is largest. */
__device__ unsigned find_maximum(const sliding_window &s, tensor x, unsigned output, float gain) {
    const rectangle inputs = s.inputs_of(place_of(s.out, output));
    unsigned best = index_of(s.in, inputs.first);
    for_each_place(inputs, [&](place at) {
        if (gain * (x[index_of(s.in, at)] - x[best]) > 0) best = index_of(s.in, at);
    });
    return best;
}

/* Adds up the gradients of the outputs whose maximum is `input`. */
__device__ float unpool(const sliding_window &s, tensor dy, const unsigned *maxima,
                        unsigned input) {
    float sum = 0;
    for_each_place(s.outputs_of(place_of(s.in, input)), [&](place at) {
        const unsigned output = index_of(s.out, at);
        if (maxima[output] == input) sum += dy[output];
    });
    return sum;
}

/* BatchNorm has a matrix for each group, with a row for each pixel of x. */
matrices groups_of(const yk_kernel_desc *desc) {
    const image in = image_of(desc->inputs[desc->op == YK_OP_BATCH_NORM_BACKWARD]);
    const unsigned groups = desc->attributes.norm.groups;
    return matrices_of(groups, in.n / groups * in.h * in.w, in.c);
}

/* Its functions take the index of an element of x. */
struct normaliser {
    matrices groups;
    tensor x;
    const float *gamma, *beta, *mean, *variance;

    __device__ unsigned channel(unsigned i) const { return i % groups.columns; }
    __device__ unsigned statistic(unsigned i) const {
        return i / (groups.rows * groups.columns) * groups.columns + channel(i);
    }
    __device__ float inverse_deviation(unsigned i) const {
        return 1 / sqrtf(variance[statistic(i)] + YK_NORM_EPSILON);
    }
    __device__ float centred(unsigned i) const { return x[i] - mean[statistic(i)]; }
    __device__ float standardised(unsigned i) const { return centred(i) * inverse_deviation(i); }
    __device__ float scale(unsigned i) const { return inverse_deviation(i) * gamma[channel(i)]; }
    __device__ float affine(unsigned i) const {
        return fmaf(scale(i), centred(i), beta[channel(i)]);
    }
};

/* Gives the gradient that reaches BatchNorm's own output, through the pool and the activation. */
struct incoming_gradient {
    normaliser f;
    sliding_window pool;
    yk_activation activation;
    tensor dy;
    const unsigned *maxima; /* NULL without a pool. */

    __device__ float operator[](unsigned i) const {
        return activation_gradient(activation, f.affine(i),
                                   maxima != nullptr ? unpool(pool, dy, maxima, i) : dy[i]);
    }
};

cudaError_t normalise(const yk_kernel_desc *desc, const yk_operands *operands, const float *means,
                      const float *variances, cudaStream_t stream) {
    const normaliser f = {groups_of(desc),
                          input_of(desc, operands, 0),
                          input<float>(operands, 1),
                          input<float>(operands, 2),
                          means,
                          variances};
    const sliding_window pool = {image_of(desc->inputs[0]), image_of(desc->outputs[0]),
                                 yk_fused_pool(desc->attributes.norm.pool)};
    const tensor residual = input_of(desc, operands, yk_residual_input(desc->op)),
                 y = output_of(desc, operands);
    const yk_activation activation = desc->attributes.activation;
    return for_each(elements(desc->outputs[0]), stream, [=] __device__(unsigned i) {
        const unsigned source = find_maximum(pool, f.x, i, f.gamma[f.channel(i)]);
        y.set(i, activated(activation, f.affine(source) + residual[i]));
    });
}

} // namespace

cudaError_t yk_cuda_plain_max_pool(const yk_kernel_desc *desc, const yk_operands *operands,
                                   cudaStream_t stream) {
    const tensor x = input_of(desc, operands, 0), y = output_of(desc, operands);
    const sliding_window s = window_between(desc->inputs[0], desc->outputs[0], desc);
    return for_each(elements(desc->outputs[0]), stream,
                    [=] __device__(unsigned i) { y.set(i, x[find_maximum(s, x, i, 1)]); });
}

size_t yk_cuda_plain_max_pool_backward_workspace(const yk_kernel_desc *desc) {
    return sizeof(unsigned) * elements(desc->inputs[0]);
}

cudaError_t yk_cuda_plain_max_pool_backward(const yk_kernel_desc *desc, const yk_operands *operands,
                                            cudaStream_t stream) {
    const tensor dy = input_of(desc, operands, 0), x = input_of(desc, operands, 1),
                 dx = output_of(desc, operands);
    const sliding_window s = window_between(desc->inputs[1], desc->inputs[0], desc);
    unsigned *const maxima = static_cast<unsigned *>(operands->workspace);
    const auto note_maximum = [=] __device__(unsigned i) { maxima[i] = find_maximum(s, x, i, 1); };
    CUDA_TRY(for_each(elements(desc->inputs[0]), stream, note_maximum));
    return for_each(elements(desc->outputs[0]), stream,
                    [=] __device__(unsigned i) { dx.set(i, unpool(s, dy, maxima, i)); });
}

/* The workspace starts with the partial sums. Going backward, each group's sums of g and of g s
 * follow, and then the pool's maxima. */
size_t yk_cuda_plain_batch_norm_workspace(const yk_kernel_desc *desc) {
    const matrices groups = groups_of(desc);
    if (desc->op == YK_OP_BATCH_NORM) return groups.workspace_bytes();
    const size_t maxima = desc->attributes.norm.pool > 0 ? elements(desc->inputs[0]) : 0;
    return groups.workspace_bytes() + 2 * sizeof(float) * groups.sums() + sizeof(unsigned) * maxima;
}

cudaError_t yk_cuda_plain_batch_norm(const yk_kernel_desc *desc, const yk_operands *operands,
                                     cudaStream_t stream) {
    const tensor x = input_of(desc, operands, 0);
    const matrices m = groups_of(desc);
    float *const means = output<float>(operands, 1), *const variances = output<float>(operands, 2);
    const auto value = [=] __device__(unsigned group, unsigned row, unsigned c) {
        return x[m.index(group, row, c)];
    };
    const auto set_mean = [=] __device__(unsigned i, float sum) { means[i] = sum / float(m.rows); };
    const auto square = [=] __device__(unsigned group, unsigned row, unsigned c) {
        const float centred = x[m.index(group, row, c)] - means[group * m.columns + c];
        return centred * centred;
    };
    const auto set_variance = [=] __device__(unsigned i, float sum) {
        variances[i] = sum / float(m.rows);
    };
    CUDA_TRY(sum_columns(m, operands->workspace, stream, value, set_mean));
    CUDA_TRY(sum_columns(m, operands->workspace, stream, square, set_variance));
    return normalise(desc, operands, means, variances, stream);
}

cudaError_t yk_cuda_plain_batch_norm_fixed(const yk_kernel_desc *desc, const yk_operands *operands,
                                           cudaStream_t stream) {
    return normalise(desc, operands, input<float>(operands, 3), input<float>(operands, 4), stream);
}

/* The maxima are noted first, so that the last launch reads only its own x, which dx may
 * overwrite. */
cudaError_t yk_cuda_plain_batch_norm_backward(const yk_kernel_desc *desc,
                                              const yk_operands *operands, cudaStream_t stream) {
    const matrices m = groups_of(desc);
    float *const g_sums = static_cast<float *>(operands->workspace) + m.partial_sums();
    float *const gs_sums = g_sums + m.sums();
    const bool has_pool = desc->attributes.norm.pool > 0, is_fixed = desc->attributes.norm.fixed;
    unsigned *const maxima = has_pool ? reinterpret_cast<unsigned *>(gs_sums + m.sums()) : nullptr;
    const normaliser f = {m,
                          input_of(desc, operands, 1),
                          input<float>(operands, 2),
                          input<float>(operands, 3),
                          input<float>(operands, 4),
                          input<float>(operands, 5)};
    const sliding_window pool = {image_of(desc->inputs[1]), image_of(desc->inputs[0]),
                                 yk_fused_pool(desc->attributes.norm.pool)};
    const incoming_gradient g = {f, pool, desc->attributes.activation, input_of(desc, operands, 0),
                                 maxima};
    const tensor dx = output_of(desc, operands);
    float *const dgamma = output<float>(operands, 1), *const dbeta = output<float>(operands, 2);

    const auto note_maximum = [=] __device__(unsigned i) {
        maxima[i] = find_maximum(pool, f.x, i, f.gamma[f.channel(i)]);
    };
    const auto g_term = [=] __device__(unsigned group, unsigned row, unsigned c) {
        return g[m.index(group, row, c)];
    };
    const auto gs_term = [=] __device__(unsigned group, unsigned row, unsigned c) {
        return g[m.index(group, row, c)] * f.standardised(m.index(group, row, c));
    };
    const auto set_g_sum = [=] __device__(unsigned i, float sum) { g_sums[i] = sum; };
    const auto set_gs_sum = [=] __device__(unsigned i, float sum) { gs_sums[i] = sum; };
    const auto add_up_groups = [=] __device__(unsigned c) {
        dbeta[c] = dgamma[c] = 0;
        for (unsigned i = c; i < m.sums(); i += m.columns) {
            dbeta[c] += g_sums[i];
            dgamma[c] += gs_sums[i];
        }
    };
    if (has_pool) CUDA_TRY(for_each(elements(desc->inputs[0]), stream, note_maximum));
    CUDA_TRY(sum_columns(m, operands->workspace, stream, g_term, set_g_sum));
    CUDA_TRY(sum_columns(m, operands->workspace, stream, gs_term, set_gs_sum));
    CUDA_TRY(for_each(m.columns, stream, add_up_groups));
    return for_each(elements(desc->outputs[0]), stream, [=] __device__(unsigned i) {
        const float sum = g_sums[f.statistic(i)] + f.standardised(i) * gs_sums[f.statistic(i)];
        dx.set(i, f.scale(i) * (g[i] - (is_fixed ? 0 : sum / float(m.rows))));
    });
}
