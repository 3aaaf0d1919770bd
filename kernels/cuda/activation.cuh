/* These device functions compute the activations and their gradients. They all propagate NaN. Every
 * thread of a launch has the same `activation`, so the branches on it do not diverge. */
#pragma once

#include "kernels/cuda/device.cuh"

namespace yk {

inline __device__ float sigmoid(float x) { return 1 / (1 + expf(-x)); }

inline __device__ float activated(yk_activation activation, float x) {
    if (activation == YK_SILU) return x * sigmoid(x);
    if (activation != YK_IDENTITY && x < 0) return 0;
    return activation == YK_RELU6 && x > 6 ? 6 : x;
}

inline __device__ float activation_gradient(yk_activation activation, float x, float dy) {
    if (activation == YK_SILU) {
        const float s = sigmoid(x);
        return dy * s * (1 + x * (1 - s));
    }
    if (activation != YK_IDENTITY && x <= 0) return 0;
    return activation == YK_RELU6 && x >= 6 ? 0 : dy;
}

/* These two test for SiLU once for all V values, so that the ReLUs need no branch. */
template <int V> __device__ floats<V> activated(yk_activation activation, floats<V> x) {
    if (activation == YK_SILU)
        for (int v = 0; v < V; v++) x[v] = activated(YK_SILU, x[v]);
    else
        for (int v = 0; v < V; v++) x[v] = activated(activation, x[v]);
    return x;
}

template <int V>
__device__ floats<V> activation_gradient(yk_activation activation, floats<V> x, floats<V> dy) {
    if (activation == YK_SILU)
        for (int v = 0; v < V; v++) dy[v] = activation_gradient(YK_SILU, x[v], dy[v]);
    else
        for (int v = 0; v < V; v++) dy[v] = activation_gradient(activation, x[v], dy[v]);
    return dy;
}

} // namespace yk
