/* Included before each .cu file, this lets the host's compiler build it unchanged. NVIDIA's headers
 * already make __global__ and its like vanish, and convert to and from 16 bits on the host.
 *
 * They make __shared__ vanish too. So shared memory must be the dynamic array yk_shared, which is
 * defined here: a static one would be each thread's own, and give wrong answers. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <vector>

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

using std::max;
using std::min;

namespace emulator {

extern void (*after_each_grid)(); /* May be NULL. */

void wait_for_block(int line);
uint32_t exchange_in_warp(unsigned members, uint32_t bits, int lane_mask);
cudaError_t enqueue_grid(const cudaLaunchConfig_t &config,
                         const std::vector<const void *> &pointers, std::function<void()> thread);

template <typename T> void note_pointer(std::vector<const void *> &pointers, const T &argument) {
    if constexpr (std::is_pointer_v<T>) /* NULL is an absent operand, and a crash if it is read. */
        if (argument != nullptr) pointers.push_back(argument);
}

template <typename... Parameters, typename... Arguments>
cudaError_t launch_kernel(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                          Arguments... arguments) {
    static_assert((sizeof(Parameters) + ...) <= 4096, "a kernel's arguments are limited to 4 KiB");
    std::vector<const void *> pointers;
    (note_pointer(pointers, arguments), ...);
    return enqueue_grid(*config, pointers, [=] { kernel(arguments...); });
}

template <typename T> T shuffle_xor(unsigned members, T value, int lane_mask) {
    uint32_t bits = 0;
    static_assert(sizeof value == sizeof bits);
    memcpy(&bits, &value, sizeof bits);
    bits = exchange_in_warp(members, bits, lane_mask);
    memcpy(&value, &bits, sizeof bits);
    return value;
}

} // namespace emulator

// NOLINTBEGIN(bugprone-reserved-identifier)
#define __syncthreads() emulator::wait_for_block(__LINE__)
#undef __launch_bounds__
#define __launch_bounds__(...)
#define __shfl_xor_sync emulator::shuffle_xor
// NOLINTEND(bugprone-reserved-identifier)
#define cudaLaunchKernelEx emulator::launch_kernel
