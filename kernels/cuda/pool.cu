/* These kernels compute max pooling. cuDNN is not used, because it does not specify which of equal
 * maxima gets the gradient. */
#include "kernels/cuda/window.cuh"

using namespace yk;

namespace {

template <int V> struct maxima {
    floats<V> value;
    unsigned index[V]; /* The index of the maximum's pixel, at the first of the V channels. */
};

/* The first maximum in the window of an output. */
template <int V, typename T>
__device__ maxima<V> scan(const sliding_window &p, const T *x, place out) {
    const rectangle inputs = p.inputs_of(out);
    maxima<V> best = {load<V>(x + index_of(p.in, inputs.first)), {}};
    for (int v = 0; v < V; v++) best.index[v] = index_of(p.in, inputs.first);
    for_each_place(inputs, [&](place at) {
        const floats<V> values = load<V>(x + index_of(p.in, at));
        for (int v = 0; v < V; v++) {
            if (!(values[v] > best.value[v])) continue;
            best.value[v] = values[v];
            best.index[v] = index_of(p.in, at);
        }
    });
    return best;
}

template <typename T, int V>
__global__ void forward(sliding_window p, unsigned count, const T *x, T *y) {
    const unsigned i = V * thread_index();
    if (i < count) store(y + i, scan<V>(p, x, place_of(p.out, i)).value);
}

/* Each input gathers the gradients of the windows whose maximum it is, since scattering them would
 * need atomics. */
template <typename T, int V>
__global__ void backward(sliding_window p, unsigned count, const T *dy, const T *x, T *dx) {
    const unsigned i = V * thread_index();
    if (i >= count) return;
    floats<V> sum = {};
    for_each_place(p.outputs_of(place_of(p.in, i)), [&](place out) {
        const maxima<V> best = scan<V>(p, x, out);
        const floats<V> gradient = load<V>(dy + index_of(p.out, out));
        for (int v = 0; v < V; v++) sum[v] += best.index[v] == i ? gradient[v] : 0;
    });
    store(dx + i, sum);
}

} // namespace

cudaError_t yk_cuda_max_pool(const yk_kernel_desc *desc, const yk_operands *operands,
                             cudaStream_t stream) {
    const yk_type &x = desc->inputs[0], &y = desc->outputs[0];
    const sliding_window p = window_between(x, y, desc);
    return with_type_and_width(x, [&](auto type, auto width) {
        using T = decltype(type);
        constexpr int V = decltype(width)::value;
        return launch(thread_for_each(elements(y) / V, stream), forward<T, V>, p, elements(y),
                      input<T>(operands, 0), output<T>(operands, 0));
    });
}

cudaError_t yk_cuda_max_pool_backward(const yk_kernel_desc *desc, const yk_operands *operands,
                                      cudaStream_t stream) {
    const yk_type &x = desc->inputs[1];
    const sliding_window p = window_between(x, desc->inputs[0], desc);
    return with_type_and_width(x, [&](auto type, auto width) {
        using T = decltype(type);
        constexpr int V = decltype(width)::value;
        return launch(thread_for_each(elements(x) / V, stream), backward<T, V>, p, elements(x),
                      input<T>(operands, 0), input<T>(operands, 1), output<T>(operands, 0));
    });
}
