#include "kernels/cuda/trial_kernels.h"

#include "base/random.h"
#include "kernels/cuda/device.cuh"

using namespace yk;

namespace {

template <typename T>
__global__ void fill_at_random(unsigned count, T *tensor, float low, float high, uint64_t key) {
    const unsigned i = thread_index();
    if (i < count) tensor[i] = static_cast<T>(low + (high - low) * yk_random_unit(key, i));
}

template <typename T>
__global__ void compare(unsigned count, const T *got, const T *expected, yk_comparison *parts,
                        unsigned part_count) {
    if (thread_index() >= part_count) return;
    yk_comparison part = {0, 0};
    for (unsigned i = thread_index(); i < count; i += part_count) {
        const float wanted = static_cast<float>(expected[i]);
        const float difference = fabsf(static_cast<float>(got[i]) - wanted);
        part.difference = difference < INFINITY ? fmaxf(part.difference, difference) : INFINITY;
        part.magnitude = fmaxf(part.magnitude, fabsf(wanted));
    }
    parts[thread_index()] = part;
}

/* Each multiplication waits for the one before it. */
__global__ void delay(unsigned multiplications, unsigned *scratch) {
    unsigned value = multiplications;
    for (unsigned i = 0; i < multiplications; i++) value = value * value + 1;
    *scratch = value;
}

} // namespace

cudaError_t yk_cuda_fill_at_random(const yk_type *type, void *tensor, float low, float high,
                                   uint64_t key, cudaStream_t stream) {
    return with_type(type->dtype, [&](auto element) {
        using T = decltype(element);
        return launch(thread_for_each(elements(*type), stream), fill_at_random<T>, elements(*type),
                      static_cast<T *>(tensor), low, high, key);
    });
}

cudaError_t yk_cuda_compare(const yk_type *type, const void *got, const void *expected,
                            yk_comparison *parts, unsigned part_count, cudaStream_t stream) {
    return with_type(type->dtype, [&](auto element) {
        using T = decltype(element);
        return launch(thread_for_each(part_count, stream), compare<T>, elements(*type),
                      static_cast<const T *>(got), static_cast<const T *>(expected), parts,
                      part_count);
    });
}

cudaError_t yk_cuda_delay(unsigned microseconds, unsigned *scratch, cudaStream_t stream) {
    constexpr unsigned IN_A_MICROSECOND = 400; /* Four or five cycles each, at under 2 GHz. */
    const cudaLaunchConfig_t one_thread = {dim3(1), dim3(1), 0, stream, nullptr, 0};
    return launch(one_thread, delay, microseconds * IN_A_MICROSECOND, scratch);
}
