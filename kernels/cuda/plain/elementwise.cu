/* These are the plain kernels in which each output comes from a few inputs. */
#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/plain/plain.cuh"
#include "kernels/dropout.h"

using namespace yk;
using namespace yk::plain;

namespace {

/* The channel is found by a search, since a variable index would move the arrays to the stack. */
__device__ float scaled(const yk_byte_scaling &scaling, unsigned channel, float byte) {
    float value = fmaf(byte, scaling.scales[0], scaling.shifts[0]);
#pragma unroll
    for (unsigned c = 1; c < YK_MAX_BYTE_CHANNELS; c++)
        if (c == channel) value = fmaf(byte, scaling.scales[c], scaling.shifts[c]);
    return value;
}

} // namespace

cudaError_t yk_cuda_plain_add(const yk_kernel_desc *desc, const yk_operands *operands,
                              cudaStream_t stream) {
    const tensor a = input_of(desc, operands, 0), b = input_of(desc, operands, 1),
                 sum = output_of(desc, operands);
    return for_each(elements(desc->outputs[0]), stream,
                    [=] __device__(unsigned i) { sum.set(i, a[i] + b[i]); });
}

cudaError_t yk_cuda_plain_activate(const yk_kernel_desc *desc, const yk_operands *operands,
                                   cudaStream_t stream) {
    const tensor x = input_of(desc, operands, 0), y = output_of(desc, operands);
    const yk_activation activation = desc->attributes.activation;
    return for_each(elements(desc->outputs[0]), stream,
                    [=] __device__(unsigned i) { y.set(i, activated(activation, x[i])); });
}

cudaError_t yk_cuda_plain_activate_backward(const yk_kernel_desc *desc, const yk_operands *operands,
                                            cudaStream_t stream) {
    const tensor dy = input_of(desc, operands, 0), x = input_of(desc, operands, 1),
                 addend = input_of(desc, operands, 2), dx = output_of(desc, operands);
    const yk_activation activation = desc->attributes.activation;
    return for_each(elements(desc->outputs[0]), stream, [=] __device__(unsigned i) {
        dx.set(i, activation_gradient(activation, x[i], dy[i] + addend[i]));
    });
}

cudaError_t yk_cuda_plain_dropout(const yk_kernel_desc *desc, const yk_operands *operands,
                                  cudaStream_t stream) {
    const tensor x = input_of(desc, operands, 0), y = output_of(desc, operands);
    const uint64_t *const keys = input<uint64_t>(operands, 1);
    const unsigned count = elements(desc->outputs[0]), features = count / dim(desc->inputs[1], 0);
    const yk_attributes attributes = desc->attributes;
    return for_each(count, stream, [=] __device__(unsigned i) {
        y.set(i, x[i] * yk_dropout_factor(&attributes, keys[i / features], i % features));
    });
}

/* A sample's bytes are `planes` planes, which the output interleaves. */
cudaError_t yk_cuda_plain_scale_bytes(const yk_kernel_desc *desc, const yk_operands *operands,
                                      cudaStream_t stream) {
    const yk_type &type = desc->outputs[0];
    const uint8_t *const x = input<uint8_t>(operands, 0);
    const tensor y = output_of(desc, operands);
    const yk_byte_scaling scaling = desc->attributes.scaling;
    const unsigned size = elements(type) / dim(desc->inputs[0], 0);
    const unsigned planes = type.layout == YK_CHANNELS_LAST ? dim(type, 1) : 1;
    const unsigned plane_size = size / planes, channel_size = size / scaling.channels;
    return for_each(elements(type), stream, [=] __device__(unsigned i) {
        const unsigned to = i % size, from = to % planes * plane_size + to / planes;
        y.set(i, scaled(scaling, from / channel_size, x[i - to + from]));
    });
}

cudaError_t yk_cuda_plain_broadcast(const yk_kernel_desc *desc, const yk_operands *operands,
                                    cudaStream_t stream) {
    const tensor x = input_of(desc, operands, 0), added = input_of(desc, operands, 1),
                 y = output_of(desc, operands);
    const channel_dims r = channel_dims_of(desc->inputs[0], desc->outputs[0]);
    const float scale = desc->attributes.scale;
    return for_each(r.count(), stream, [=] __device__(unsigned i) {
        y.set(i, scale * x[r.reduced_index(i)] + added[i]);
    });
}

cudaError_t yk_cuda_plain_gate(const yk_kernel_desc *desc, const yk_operands *operands,
                               cudaStream_t stream) {
    const tensor x = input_of(desc, operands, 0), z = input_of(desc, operands, 1),
                 added = input_of(desc, operands, 2), y = output_of(desc, operands);
    const channel_dims r = channel_dims_of(desc->inputs[1], desc->inputs[0]);
    const float scale = desc->attributes.scale;
    return for_each(r.count(), stream, [=] __device__(unsigned i) {
        const unsigned j = r.reduced_index(i);
        y.set(i, x[i] * sigmoid(z[j]) + scale * added[j]);
    });
}
