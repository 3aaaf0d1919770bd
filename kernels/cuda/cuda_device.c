/* This file turns the error codes of CUDA, cuDNN and cuBLAS into causes and remedies. */
#include "kernels/cuda/cuda_device.h"

static const char memory_remedy[] =
    "stop other programs that hold memory, or leave the card out of --device";
static const char fault_remedy[] =
    "start the worker again; if it recurs, look for Xid lines in `dmesg` and run yoke-gpu-check";

static _Thread_local int current_ordinal = -1;

cudaError_t yk_cuda_device_make_current(const yk_cuda_device *device) {
    const cudaError_t result = cudaSetDevice(device->ordinal);
    current_ordinal = result == cudaSuccess ? device->ordinal : -1;
    return result;
}

yk_status yk_cuda_device_enter(yk_cuda_device *device, yk_error *err) {
    if (device->status != YK_OK) {
        *err = device->error;
        return device->status;
    }
    return yk_cuda_device_check_cuda(device, yk_cuda_device_make_current(device), "cudaSetDevice",
                                     err);
}

yk_status yk_cuda_device_resume(yk_cuda_device *device, yk_error *err) {
    const bool is_ready = device->status == YK_OK && current_ordinal == device->ordinal;
    return is_ready ? YK_OK : yk_cuda_device_enter(device, err);
}

/* CUDA's list of sticky errors keeps growing, and such an error surfaces at whichever call comes
 * next. So every error is treated as permanent, except running out of memory. */
yk_status yk_cuda_device_fail(yk_cuda_device *device, yk_status status, yk_error *err) {
    yk_error_wrap(err, status, "cuda:%d", device->ordinal);
    if (status == YK_NO_MEMORY) return status;
    device->status = status;
    device->error = *err;
    return status;
}

static const char *remedy_for(cudaError_t result) {
    switch (result) {
    case cudaErrorMemoryAllocation: return memory_remedy;
    case cudaErrorECCUncorrectable:
        return "the card's memory is faulty: see `nvidia-smi -q -d ECC`, and leave it out of "
               "--device";
    case cudaErrorDevicesUnavailable:
        return "another process has the card to itself: stop it, or choose another with --device";
    case cudaErrorInsufficientDriver:
    case cudaErrorSystemDriverMismatch:
    case cudaErrorUnsupportedPtxVersion: return "update NVIDIA's driver, and then restart the host";
    case cudaErrorNoKernelImageForDevice:
        return "this build of Yoke has no code for the card: see docs/gpus.md";
    default: return fault_remedy;
    }
}

yk_status yk_cuda_device_check_cuda(yk_cuda_device *device, cudaError_t result, const char *call,
                                    yk_error *err) {
    if (result == cudaSuccess) return YK_OK;
    device->cuda_error = result;
    cudaGetLastError(); /* Clears the error, which a library could mistake for its own. */
    yk_error_set(err, remedy_for(result), "%s: %s (CUDA error %d)", call,
                 cudaGetErrorString(result), (int)result);
    return yk_cuda_device_fail(device,
                               result == cudaErrorMemoryAllocation ? YK_NO_MEMORY : YK_SYSTEM, err);
}

yk_status yk_cuda_device_check_cudnn(yk_cuda_device *device, cudnnStatus_t result, const char *call,
                                     yk_error *err) {
    if (result == CUDNN_STATUS_SUCCESS) return YK_OK;
    const bool is_memory = result == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
                           result == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
    char detail[512] = "";
    cudnnGetLastErrorString(detail, sizeof detail - 1);
    yk_error_set(err, is_memory ? memory_remedy : fault_remedy, "%s: %s%s%s", call,
                 cudnnGetErrorString(result), detail[0] != '\0' ? ": " : "", detail);
    return yk_cuda_device_fail(device, is_memory ? YK_NO_MEMORY : YK_SYSTEM, err);
}

yk_status yk_cuda_device_check_cublas(yk_cuda_device *device, cublasStatus_t result,
                                      const char *call, yk_error *err) {
    if (result == CUBLAS_STATUS_SUCCESS) return YK_OK;
    const bool is_memory = result == CUBLAS_STATUS_ALLOC_FAILED;
    yk_error_set(err, is_memory ? memory_remedy : fault_remedy, "%s: %s", call,
                 cublasGetStatusString(result));
    return yk_cuda_device_fail(device, is_memory ? YK_NO_MEMORY : YK_SYSTEM, err);
}
