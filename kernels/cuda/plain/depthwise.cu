/* These are the plain kernels of a depthwise convolution. */
#include "kernels/cuda/plain/plain.cuh"
#include "kernels/cuda/window.cuh"

using namespace yk;
using namespace yk::plain;

namespace {

struct filters {
    const float *weights;
    unsigned channel_stride, tap_stride;

    __device__ float between(const sliding_window &s, place input, place output) const {
        const place corner = s.corner(output);
        const unsigned tap = (input.y - corner.y) * s.window.size + input.x - corner.x;
        return weights[input.c * channel_stride + tap * tap_stride];
    }
};

/* The weights are [C, taps], or [taps, C] as weights_type.h describes. */
filters filters_of(const yk_kernel_desc *desc, const yk_operands *operands) {
    const unsigned size = desc->attributes.window.size;
    if (desc->inputs[1].layout == YK_ROW_MAJOR) return {input<float>(operands, 1), size * size, 1};
    return {input<float>(operands, 1), 1, dim(desc->inputs[0], 1)};
}

/* The weights' gradient has a matrix for each tap, with a row for each pixel of dy. */
matrices terms_of(const yk_kernel_desc *desc) {
    const image out = image_of(desc->inputs[0]);
    const unsigned size = desc->attributes.window.size;
    return matrices_of(size * size, out.n * out.h * out.w, out.c);
}

} // namespace

cudaError_t yk_cuda_plain_depthwise(const yk_kernel_desc *desc, const yk_operands *operands,
                                    cudaStream_t stream) {
    const tensor x = input_of(desc, operands, 0), y = output_of(desc, operands);
    const sliding_window s = window_between(desc->inputs[0], desc->outputs[0], desc);
    const filters w = filters_of(desc, operands);
    return for_each(elements(desc->outputs[0]), stream, [=] __device__(unsigned i) {
        const place output = place_of(s.out, i);
        float sum = 0;
        for_each_place(s.inputs_of(output), [&](place input) {
            sum += x[index_of(s.in, input)] * w.between(s, input, output);
        });
        y.set(i, sum);
    });
}

cudaError_t yk_cuda_plain_depthwise_backward_data(const yk_kernel_desc *desc,
                                                  const yk_operands *operands,
                                                  cudaStream_t stream) {
    const tensor dy = input_of(desc, operands, 0), dx = output_of(desc, operands);
    const sliding_window s = window_between(desc->outputs[0], desc->inputs[0], desc);
    const filters w = filters_of(desc, operands);
    return for_each(elements(desc->outputs[0]), stream, [=] __device__(unsigned i) {
        const place input = place_of(s.in, i);
        float sum = 0;
        for_each_place(s.outputs_of(input), [&](place output) {
            sum += dy[index_of(s.out, output)] * w.between(s, input, output);
        });
        dx.set(i, sum);
    });
}

size_t yk_cuda_plain_depthwise_backward_weight_workspace(const yk_kernel_desc *desc) {
    return terms_of(desc).workspace_bytes();
}

cudaError_t yk_cuda_plain_depthwise_backward_weight(const yk_kernel_desc *desc,
                                                    const yk_operands *operands,
                                                    cudaStream_t stream) {
    const tensor dy = input_of(desc, operands, 0), x = input_of(desc, operands, 1),
                 dw = output_of(desc, operands);
    const sliding_window s = window_between(desc->inputs[1], desc->inputs[0], desc);
    const matrices m = terms_of(desc);
    return sum_columns(
        m, operands->workspace, stream,
        [=] __device__(unsigned tap, unsigned pixel, unsigned c) {
            const unsigned output = m.index(0, pixel, c);
            place input = s.corner(place_of(s.out, output));
            input.y += int(tap) / s.window.size;
            input.x += int(tap) % s.window.size;
            const bool is_padding = unsigned(input.y) >= s.in.h || unsigned(input.x) >= s.in.w;
            return is_padding ? 0.0f : dy[output] * x[index_of(s.in, input)];
        },
        [=] __device__(unsigned i, float sum) {
            dw.set(i % m.columns * m.count + i / m.columns, sum);
        });
}
