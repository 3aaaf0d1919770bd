/* These kernels compute the elementwise operators: addition, activations, dropout, bias and the
 * scaling of bytes. */
#include "kernels/cuda/activation.cuh"
#include "kernels/dropout.h"

using namespace yk;

namespace {

template <int V, typename Function, typename... Values>
__device__ floats<V> apply_to_each(Function function, Values... values) {
    floats<V> results;
    for (int v = 0; v < V; v++) results[v] = function(values[v]...);
    return results;
}

template <typename Function, typename Out, typename... In>
__global__ void map_kernel(Function function, unsigned count, Out *out, const In *...in) {
    constexpr int V = WIDE<Out>;
    const unsigned first = V * thread_index();
    if (first + V <= count) {
        store(out + first, apply_to_each<V>(function, load<V>(in + first)...));
        return;
    }
    for (unsigned i = first; i < count; i++)
        store(out + i, apply_to_each<1>(function, load<1>(in + i)...));
}

/* Applies a function to each element of some arrays. The output may be one of the inputs. */
template <typename Function, typename Out, typename... In>
cudaError_t map(cudaStream_t stream, Function function, unsigned count, Out *out, const In *...in) {
    void (*const kernel)(Function, unsigned, Out *, const In *...) =
        map_kernel<Function, Out, In...>;
    return launch(thread_for_each(divide_up(count, WIDE<Out>), stream), kernel, function, count,
                  out, in...);
}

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

template <typename T>
__global__ void add_bias(unsigned count, unsigned columns, const float *products, const float *bias,
                         T *matrix) {
    const unsigned i = thread_index();
    if (i < count) matrix[i] = static_cast<T>(products[i] + bias[i % columns]);
}

constexpr int COLOURS = 3;

/* A thread takes V pixels of a colour image, so that it loads and stores whole vectors. An image
 * has `size` pixels, and all the images have `count`. */
template <typename T, int V>
__global__ void scale_colour_bytes(unsigned count, unsigned size, yk_byte_scaling scaling,
                                   const uint8_t *x, T *y) {
    const unsigned first = V * thread_index(), within = first % size;
    if (first >= count) return;
    floats<V> values[COLOURS];
#pragma unroll
    for (int c = 0; c < COLOURS; c++) {
        const floats<V> bytes = load<V>(x + (first - within) * COLOURS + c * size + within);
        const float scale = scaling.channels > 1 ? scaling.scales[c] : scaling.scales[0];
        const float shift = scaling.channels > 1 ? scaling.shifts[c] : scaling.shifts[0];
#pragma unroll
        for (int v = 0; v < V; v++)
            values[(v * COLOURS + c) / V][(v * COLOURS + c) % V] = fmaf(bytes[v], scale, shift);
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
    const bool is_colour = y.layout == YK_CHANNELS_LAST && dim(y, 1) == COLOURS;
    if (!is_colour || width_of(y.dtype, dim(y, 2) * dim(y, 3)) == 1)
        return yk_cuda_plain_scale_bytes(desc, operands, stream);
    const unsigned size = dim(y, 2) * dim(y, 3), count = dim(y, 0) * size;
    return with_type(y.dtype, [&](auto type) {
        using T = decltype(type);
        return launch(thread_for_each(count / WIDE<T>, stream), scale_colour_bytes<T, WIDE<T>>,
                      count, size, desc->attributes.scaling, input<uint8_t>(operands, 0),
                      output<T>(operands, 0));
    });
}

cudaError_t yk_cuda_add_bias(const yk_type *type, void *matrix, const float *products,
                             const float *bias, cudaStream_t stream) {
    return with_type(type->dtype, [&](auto element) {
        using T = decltype(element);
        return launch(thread_for_each(elements(*type), stream), add_bias<T>, elements(*type),
                      dim(*type, 1), products, bias, static_cast<T *>(matrix));
    });
}
