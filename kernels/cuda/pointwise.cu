/* These kernels compute the elementwise operators: addition, activations, dropout, bias and the
 * scaling of bytes. */
#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/map.cuh"
#include "kernels/dropout.h"

using namespace yk;

namespace {

struct add {
    __device__ float operator()(float a, float b) const { return a + b; }
};

struct activate {
    yk_activation activation;
    __device__ float operator()(float x) const { return activated(activation, x); }
    __device__ float operator()(float dy, float x) const {
        return activation_gradient(activation, x, dy);
    }
    __device__ float operator()(float dy, float x, float addend) const {
        return activation_gradient(activation, x, dy + addend);
    }
};

template <int... INPUTS, typename Function>
cudaError_t map_inputs(Function function, const yk_kernel_desc *desc, const yk_operands *operands,
                       cudaStream_t stream) {
    return with_type(desc->outputs[0].dtype, [&](auto type) {
        using T = decltype(type);
        return map(stream, function, elements(desc->outputs[0]), output<T>(operands, 0),
                   input<T>(operands, INPUTS)...);
    });
}

template <typename T, int V>
__global__ void dropout(yk_attributes attributes, unsigned count, unsigned features, const T *x,
                        const uint64_t *keys, T *y) {
    const unsigned i = V * thread_index();
    if (i >= count) return;
    const uint64_t key = keys[i / features];
    floats<V> values = load<V>(x + i);
    float factor = 0;
#pragma unroll
    for (int v = 0; v < V; v++) {
        if (v == 0 || !attributes.dropout.whole)
            factor = yk_dropout_factor(&attributes, key, i % features + v);
        values[v] *= factor;
    }
    store(y + i, values);
}

template <typename T, int V>
__global__ void add_bias(unsigned count, unsigned columns, const float *products, const float *bias,
                         T *matrix) {
    const unsigned i = V * thread_index();
    if (i < count)
        store(matrix + i,
              apply_to_each<V>(add(), load<V>(products + i), load<V>(bias + i % columns)));
}

/* A sample's bytes are `planes` planes of `pixels`, which the output interleaves. */
struct byte_samples {
    unsigned count, planes, pixels;
    yk_byte_scaling scaling;
};

/* The channel is found by a search, since a variable index would move the arrays to the stack. */
__device__ float scaled(const yk_byte_scaling &scaling, unsigned channel, float byte) {
    float value = fmaf(byte, scaling.scales[0], scaling.shifts[0]);
#pragma unroll
    for (unsigned c = 1; c < YK_MAX_BYTE_CHANNELS; c++)
        if (c == channel) value = fmaf(byte, scaling.scales[c], scaling.shifts[c]);
    return value;
}

template <typename T> __global__ void scale_bytes(byte_samples s, const uint8_t *x, T *y) {
    const unsigned i = thread_index(), size = s.planes * s.pixels, to = i % size;
    if (i >= s.count) return;
    const unsigned from = to % s.planes * s.pixels + to / s.planes;
    const unsigned channel = from / (size / s.scaling.channels);
    y[i] = static_cast<T>(scaled(s.scaling, channel, x[i - to + from]));
}

constexpr int COLOURS = 3;

/* A thread takes V pixels of a colour image, so that it loads and stores whole vectors. */
template <typename T, int V>
__global__ void scale_colour_bytes(byte_samples s, const uint8_t *x, T *y) {
    const unsigned first = V * thread_index(), within = first % s.pixels;
    if (first >= s.count / COLOURS) return;
    floats<V> values[COLOURS];
#pragma unroll
    for (int c = 0; c < COLOURS; c++) {
        const floats<V> bytes = load<V>(x + (first - within) * COLOURS + c * s.pixels + within);
#pragma unroll
        for (int v = 0; v < V; v++)
            values[(v * COLOURS + c) / V][(v * COLOURS + c) % V] =
                scaled(s.scaling, s.scaling.channels > 1 ? c : 0, bytes[v]);
    }
#pragma unroll
    for (int i = 0; i < COLOURS; i++) store(y + first * COLOURS + i * V, values[i]);
}

} // namespace

cudaError_t yk_cuda_add(const yk_kernel_desc *desc, const yk_operands *operands,
                        cudaStream_t stream) {
    return map_inputs<0, 1>(add(), desc, operands, stream);
}

cudaError_t yk_cuda_activate(const yk_kernel_desc *desc, const yk_operands *operands,
                             cudaStream_t stream) {
    return map_inputs<0>(activate{desc->attributes.activation}, desc, operands, stream);
}

cudaError_t yk_cuda_activate_backward(const yk_kernel_desc *desc, const yk_operands *operands,
                                      cudaStream_t stream) {
    const activate function = {desc->attributes.activation};
    if (desc->input_count > 2) return map_inputs<0, 1, 2>(function, desc, operands, stream);
    return map_inputs<0, 1>(function, desc, operands, stream);
}

cudaError_t yk_cuda_dropout(const yk_kernel_desc *desc, const yk_operands *operands,
                            cudaStream_t stream) {
    const yk_type &x = desc->inputs[0];
    const unsigned features = elements(x) / dim(desc->inputs[1], 0);
    return with_type_and_width(x.dtype, features, [&](auto type, auto width) {
        using T = decltype(type);
        return launch(thread_for_each(elements(x) / width, stream),
                      dropout<T, decltype(width)::value>, desc->attributes, elements(x), features,
                      input<T>(operands, 0), input<uint64_t>(operands, 1), output<T>(operands, 0));
    });
}

cudaError_t yk_cuda_scale_bytes(const yk_kernel_desc *desc, const yk_operands *operands,
                                cudaStream_t stream) {
    const yk_type &y = desc->outputs[0];
    const unsigned count = elements(y), planes = y.layout == YK_CHANNELS_LAST ? dim(y, 1) : 1;
    const byte_samples s = {count, planes, count / dim(desc->inputs[0], 0) / planes,
                            desc->attributes.scaling};
    return with_type(y.dtype, [&](auto type) {
        using T = decltype(type);
        constexpr int V = WIDE<T>;
        const bool is_colour = planes == COLOURS && s.pixels % V == 0;
        return launch(thread_for_each(is_colour ? count / COLOURS / V : count, stream),
                      is_colour ? scale_colour_bytes<T, V> : scale_bytes<T>, s,
                      input<uint8_t>(operands, 0), output<T>(operands, 0));
    });
}

cudaError_t yk_cuda_add_bias(const yk_type *type, void *matrix, const float *products,
                             const float *bias, cudaStream_t stream) {
    return with_type_and_width(*type, [&](auto element, auto width) {
        using T = decltype(element);
        return launch(thread_for_each(elements(*type) / width, stream),
                      add_bias<T, decltype(width)::value>, elements(*type), dim(*type, 1), products,
                      bias, static_cast<T *>(matrix));
    });
}
