/* This header has the helpers that all our CUDA kernels share. A kernel stores activations as T and
 * computes in float. Each thread of an optimized kernel loads and stores V neighbouring elements at
 * once: 16 bytes of them if that divides a row, and otherwise one.
 *
 * No kernel uses atomics: the same launch gives the same bits. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstring>
#include <type_traits>

#include "kernels/cuda/launchers.h"

#define CUDA_TRY(call)                                                                             \
    do {                                                                                           \
        const cudaError_t tried = (call);                                                          \
        if (tried != cudaSuccess) return tried;                                                    \
    } while (0)

namespace yk {

constexpr unsigned THREADS = 256; /* In a block, at most. */
constexpr int WIDE_BYTES = 16;    /* The most that one instruction loads or stores. */
template <typename T> constexpr int WIDE = WIDE_BYTES / sizeof(T);

template <int V> struct floats {
    float at[V];
    __device__ float &operator[](int v) { return at[v]; }
    __device__ float operator[](int v) const { return at[v]; }
};

/* V elements as they lie in memory. As whole words, 16-bit elements share registers. */
template <typename T, int V, size_t BYTES = V * sizeof(T)>
struct alignas(BYTES < WIDE_BYTES ? BYTES : WIDE_BYTES) stored {
    using word = std::conditional_t<BYTES % sizeof(uint32_t) == 0, uint32_t, T>;
    word words[BYTES / sizeof(word)];
};

template <int V, typename T> __device__ stored<T, V> fetch(const T *from) {
    return *reinterpret_cast<const stored<T, V> *>(from);
}

template <int V, typename T> __device__ floats<V> widened(stored<T, V> raw) {
    T narrow[V];
    memcpy(static_cast<void *>(narrow), &raw, sizeof raw);
    floats<V> values;
    for (int v = 0; v < V; v++) values[v] = static_cast<float>(narrow[v]);
    return values;
}

template <int V> __device__ floats<V> widened(floats<V> values) { return values; }

template <int V, typename T> __device__ floats<V> load(const T *from) {
    return widened(fetch<V>(from));
}

template <int V, typename T> __device__ void store(T *to, floats<V> values) {
    T narrow[V];
    for (int v = 0; v < V; v++) narrow[v] = static_cast<T>(values[v]);
    stored<T, V> raw;
    memcpy(static_cast<void *>(&raw), narrow, sizeof raw);
    *reinterpret_cast<stored<T, V> *>(to) = raw;
}

inline __device__ unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

/* These two are yk_image and yk_channel_dims in 32 bits. */
struct image {
    unsigned n, c, h, w;
};

struct channel_dims {
    unsigned n, positions, c;

    __host__ __device__ unsigned count() const { return n * positions * c; }
    __device__ unsigned reduced_index(unsigned i) const { return i / (positions * c) * c + i % c; }
};

/* The rest is for the host. */

inline unsigned dim(const yk_type &type, int axis) { return unsigned(type.shape.dims[axis]); }
inline unsigned elements(const yk_type &type) { return unsigned(yk_shape_elements(&type.shape)); }
inline image image_of(const yk_type &t) { return {dim(t, 0), dim(t, 1), dim(t, 2), dim(t, 3)}; }
inline unsigned divide_up(unsigned n, unsigned by) { return (n + by - 1) / by; }

inline channel_dims channel_dims_of(const yk_type &reduced, const yk_type &full) {
    const yk_channel_dims sizes = yk_channel_dims_of(&reduced, &full);
    return {unsigned(sizes.n), unsigned(sizes.positions), unsigned(sizes.c)};
}

template <typename T> const T *input(const yk_operands *operands, int index) {
    return static_cast<const T *>(operands->inputs[index]);
}

template <typename T> T *output(const yk_operands *operands, int index) {
    return static_cast<T *>(operands->outputs[index]);
}

/* Calls `body` with a value of the type that `dtype` names. */
template <typename Body> cudaError_t with_type(yk_dtype dtype, Body body) {
    if (dtype == YK_BF16) return body(__nv_bfloat16());
    return dtype == YK_F16 ? body(__half()) : body(float());
}

/* Calls `body` with YES or NO as a constant. */
template <int YES, int NO, typename Body> cudaError_t with_choice(bool is_yes, Body body) {
    if (is_yes) return body(std::integral_constant<int, YES>());
    return body(std::integral_constant<int, NO>());
}

/* Returns the V for rows of `length` elements. */
inline unsigned width_of(yk_dtype dtype, unsigned length) {
    const unsigned wide = dtype == YK_F32 ? WIDE<float> : WIDE<__half>;
    return length % wide == 0 ? wide : 1;
}

/* Calls `body` with a T and with the V for rows of `length` elements. */
template <typename Body>
cudaError_t with_type_and_width(yk_dtype dtype, unsigned length, Body body) {
    return with_type(dtype, [&](auto type) {
        return with_choice<WIDE<decltype(type)>, 1>(width_of(dtype, length) > 1,
                                                    [&](auto width) { return body(type, width); });
    });
}

/* The rows of images are their pixels. */
template <typename Body> cudaError_t with_type_and_width(const yk_type &rows, Body body) {
    return with_type_and_width(rows.dtype, dim(rows, 1), body);
}

/* Returns a launch configuration with `count` threads, rounded up to whole blocks. */
inline cudaLaunchConfig_t thread_for_each(unsigned count, cudaStream_t stream) {
    return {dim3(divide_up(count, THREADS)), dim3(THREADS), 0, stream, nullptr, 0};
}

template <typename... Parameters, typename... Arguments>
cudaError_t launch(const cudaLaunchConfig_t &config, void (*kernel)(Parameters...),
                   Arguments... arguments) {
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

} // namespace yk
