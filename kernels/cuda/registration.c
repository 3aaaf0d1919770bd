/* A worker can do without registered memory. So a call that CUDA refuses in this file does not fail
 * the backend permanently, as it does elsewhere. If the GPU has really faulted, its next call fails
 * too. */
#include "kernels/cuda/registration.h"

#include <string.h>

#include "base/random.h"
#include "kernels/cuda/cuda_device.h"

static yk_status check_refusal(const yk_cuda_device *device, cudaError_t result, const char *call,
                               yk_error *err) {
    if (result == cudaSuccess) return YK_OK;
    cudaGetLastError(); /* Clears the error, which a library could mistake for its own. */
    return yk_fail(err, YK_UNSUPPORTED, "", "cuda:%d: %s: %s (CUDA error %d)", device->ordinal,
                   call, cudaGetErrorString(result), (int)result);
}

#define TRY_OPTIONAL(call, ...) YK_TRY(check_refusal(device, call(__VA_ARGS__), #call, err))

yk_status yk_cuda_register_memory(yk_backend *backend, yk_span memory, yk_error *err) {
    yk_cuda_device *device = (yk_cuda_device *)backend;
    YK_TRY(yk_cuda_device_enter(device, err));
    TRY_OPTIONAL(cudaHostRegister, memory.at, memory.size_bytes, cudaHostRegisterPortable);
    return YK_OK;
}

void yk_cuda_unregister_memory(yk_backend *backend, yk_span memory) {
    if (yk_cuda_device_make_current((const yk_cuda_device *)backend) != cudaSuccess ||
        cudaHostUnregister(memory.at) != cudaSuccess)
        cudaGetLastError();
}

static yk_status queue_round_trip(yk_cuda_device *device, const char *from, yk_span buffer,
                                  char *to, yk_error *err) {
    cudaStream_t stream = device->streams[YK_UPLOAD];
    const size_t bytes = buffer.size_bytes;
    TRY_OPTIONAL(cudaMemcpyAsync, buffer.at, from, bytes, cudaMemcpyHostToDevice, stream);
    TRY_OPTIONAL(cudaMemcpyAsync, to, buffer.at, bytes, cudaMemcpyDeviceToHost, stream);
    return YK_OK;
}

/* The test's numbers are written after the memory was registered, and differ by GPU. So a GPU that
 * sees other pages than the host does cannot pass. */
yk_status yk_cuda_test_registered(yk_backend *backend, yk_span scratch, yk_error *err) {
    yk_cuda_device *device = (yk_cuda_device *)backend;
    const size_t bytes = scratch.size_bytes / 2;
    char *sent = scratch.at, *returned = scratch.at + bytes;
    for (size_t i = 0; i < bytes; i++) sent[i] = (char)yk_random((uint64_t)device->ordinal, i);
    memset(returned, 0, bytes);

    yk_span buffer;
    YK_TRY(backend->call->reserve(backend, YK_DEVICE, bytes, &buffer, err));
    const yk_status status = queue_round_trip(device, sent, buffer, returned, err);
    YK_TRY(backend->call->drain(backend, err));
    backend->call->release(backend, buffer);
    YK_TRY(status);
    if (memcmp(sent, returned, bytes) == 0) return YK_OK;
    return yk_fail(err, YK_UNSUPPORTED, "", "cuda:%d: known numbers came back changed",
                   device->ordinal);
}
