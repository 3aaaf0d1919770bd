/* `map` applies a function to each element of some arrays. The output may be one of the inputs. */
#pragma once

#include "kernels/cuda/device.cuh"

namespace yk {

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

template <typename Function, typename Out, typename... In>
cudaError_t map(cudaStream_t stream, Function function, unsigned count, Out *out, const In *...in) {
    void (*const kernel)(Function, unsigned, Out *, const In *...) =
        map_kernel<Function, Out, In...>;
    return launch(thread_for_each(divide_up(count, WIDE<Out>), stream), kernel, function, count,
                  out, in...);
}

} // namespace yk
