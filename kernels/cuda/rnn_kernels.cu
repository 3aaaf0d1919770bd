#include "kernels/cuda/rnn_kernels.h"

#include "kernels/cuda/device.cuh"

using namespace yk;

namespace {

template <typename T, typename Weight>
__global__ void pack_gate(unsigned units, unsigned gate, const Weight *w, const float *bias,
                          T *input_matrix, T *state_matrix, T *gate_bias) {
    const unsigned i = thread_index();
    if (i >= units * units) return;
    state_matrix[i] = static_cast<T>(static_cast<float>(w[gate * units * units + i]));
    if (i >= units) return;
    input_matrix[(4 * i + gate) * units + i] = static_cast<T>(1.0f);
    if (bias != nullptr) gate_bias[i] = static_cast<T>(bias[gate * units + i]);
}

template <typename T>
__global__ void previous_states(unsigned count, unsigned units, unsigned steps, const T *h,
                                T *previous) {
    const unsigned i = thread_index();
    if (i < count) previous[i] = i / units % steps > 0 ? h[i - units] : static_cast<T>(0.0f);
}

} // namespace

cudaError_t yk_cuda_pack_rnn_gate(yk_dtype dtype, yk_rnn_gate to, int gate, const yk_type *w_type,
                                  const void *w, const float *bias, cudaStream_t stream) {
    const unsigned units = dim(*w_type, 1);
    return with_type(dtype, [&](auto element) {
        using T = decltype(element);
        const auto pack = [&](auto weight) {
            using Weight = decltype(weight);
            return launch(thread_for_each(units * units, stream), pack_gate<T, Weight>, units,
                          unsigned(gate), static_cast<const Weight *>(w), bias,
                          static_cast<T *>(to.input_matrix), static_cast<T *>(to.state_matrix),
                          static_cast<T *>(to.bias));
        };
        // NOLINTNEXTLINE(bugprone-branch-clone): T may be float too.
        return w_type->dtype == YK_F32 ? pack(float()) : pack(T());
    });
}

cudaError_t yk_cuda_previous_states(const yk_type *type, int steps, const void *h, void *previous,
                                    cudaStream_t stream) {
    return with_type(type->dtype, [&](auto element) {
        using T = decltype(element);
        return launch(thread_for_each(elements(*type), stream), previous_states<T>, elements(*type),
                      dim(*type, 1), unsigned(steps), static_cast<const T *>(h),
                      static_cast<T *>(previous));
    });
}
