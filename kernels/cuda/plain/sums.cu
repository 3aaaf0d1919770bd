/* These are the plain kernels in which each output is one sum. */
#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/plain/plain.cuh"

using namespace yk;
using namespace yk::plain;

namespace {

/* An embedding's gradient has a matrix for each id, and the operators on channels have one for each
 * sample. */
matrices terms_of(const yk_kernel_desc *desc) {
    const yk_type &x = desc->inputs[0], &sums = desc->outputs[0];
    if (desc->op == YK_OP_COLUMN_SUM) return matrices_of(1, dim(x, 0), dim(x, 1));
    if (desc->op == YK_OP_EMBED_BACKWARD) return matrices_of(dim(sums, 0), dim(x, 0), dim(x, 1));
    const channel_dims r = channel_dims_of(sums, x);
    return matrices_of(r.n, r.positions, r.c);
}

} // namespace

size_t yk_cuda_plain_sum_workspace(const yk_kernel_desc *desc) {
    return terms_of(desc).workspace_bytes();
}

cudaError_t yk_cuda_plain_sum(const yk_kernel_desc *desc, const yk_operands *operands,
                              cudaStream_t stream) {
    const tensor x = input_of(desc, operands, 0), sums = output_of(desc, operands);
    const matrices m = terms_of(desc);
    const float scale = desc->attributes.scale;
    return sum_columns(
        m, operands->workspace, stream,
        [=] __device__(unsigned n, unsigned row, unsigned c) { return x[m.index(n, row, c)]; },
        [=] __device__(unsigned i, float sum) { sums.set(i, scale * sum); });
}

cudaError_t yk_cuda_plain_gate_backward(const yk_kernel_desc *desc, const yk_operands *operands,
                                        cudaStream_t stream) {
    const tensor dy = input_of(desc, operands, 0), x = input_of(desc, operands, 1),
                 z = input_of(desc, operands, 2), dz = output_of(desc, operands);
    const matrices m = terms_of(desc);
    return sum_columns(
        m, operands->workspace, stream,
        [=] __device__(unsigned n, unsigned row, unsigned c) {
            return dy[m.index(n, row, c)] * x[m.index(n, row, c)];
        },
        [=] __device__(unsigned i, float sum) { dz.set(i, sum * sigmoid(z[i]) * sigmoid(-z[i])); });
}

cudaError_t yk_cuda_plain_embed_backward(const yk_kernel_desc *desc, const yk_operands *operands,
                                         cudaStream_t stream) {
    const tensor dy = input_of(desc, operands, 0), ids = input_of(desc, operands, 1),
                 dtable = output_of(desc, operands);
    const matrices m = terms_of(desc);
    return sum_columns(
        m, operands->workspace, stream,
        [=] __device__(unsigned id, unsigned row, unsigned e) {
            return unsigned(ids[row]) == id ? dy[m.index(0, row, e)] : 0.0f;
        },
        [=] __device__(unsigned i, float sum) { dtable.set(i, sum); });
}
