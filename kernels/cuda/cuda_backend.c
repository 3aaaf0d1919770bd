/* This file has the CUDA backend's vtable, with its memory, streams and events. The host never
 * blocks inside CUDA for the GPU's work: it polls an event, so that every wait has a deadline and
 * can be interrupted. */
#include "kernels/cuda/cuda_backend.h"

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/memory.h"
#include "kernels/cuda/launch_graph.h"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/registration.h"
#include "kernels/cuda/self_test.h"
#include "kernels/cuda/tuner.h"
#include "kernels/cuda/weights_type.h"

static yk_status reserve(yk_backend *backend, yk_place place, size_t size_bytes, yk_span *out,
                         yk_error *err) {
    yk_cuda_device *device = (yk_cuda_device *)backend;
    void *at = NULL;
    YK_TRY(yk_cuda_device_enter(device, err));
    if (place == YK_DEVICE) TRY_CUDA(cudaMalloc, &at, size_bytes);
    else TRY_CUDA(cudaHostAlloc, &at, size_bytes, cudaHostAllocPortable);
    *out = (yk_span){at, size_bytes, place};
    return YK_OK;
}

static bool is_usable(yk_backend *backend) {
    yk_error ignored;
    return yk_cuda_device_enter((yk_cuda_device *)backend, &ignored) == YK_OK;
}

static void release(yk_backend *backend, yk_span span) {
    if (span.at == NULL || !is_usable(backend)) return;
    if (span.place == YK_DEVICE) cudaFree(span.at);
    else cudaFreeHost(span.at);
}

/* The headroom is for kernels, which load at their first use, and for the libraries' buffers. */
static yk_status free_bytes(yk_backend *backend, size_t *out, yk_error *err) {
    yk_cuda_device *device = (yk_cuda_device *)backend;
    size_t available = 0, total = 0;
    YK_TRY(yk_cuda_device_enter(device, err));
    TRY_CUDA(cudaMemGetInfo, &available, &total);
    const size_t headroom = YK_MAX(384 * YK_MIB, total / 50);
    *out = available - YK_MIN(available, headroom);
    return YK_OK;
}

static yk_status copy(yk_backend *backend, yk_stream stream, yk_span to, yk_span from,
                      yk_error *err) {
    yk_cuda_device *device = (yk_cuda_device *)backend;
    YK_ASSERT(to.size_bytes == from.size_bytes && to.place != from.place);
    const enum cudaMemcpyKind kind =
        to.place == YK_DEVICE ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
    YK_TRY(yk_cuda_device_resume(device, err));
    TRY_CUDA(cudaMemcpyAsync, to.at, from.at, to.size_bytes, kind, device->streams[stream]);
    return YK_OK;
}

static yk_status event_create(yk_backend *backend, yk_event **out, yk_error *err) {
    yk_cuda_device *device = (yk_cuda_device *)backend;
    cudaEvent_t event = NULL;
    YK_TRY(yk_cuda_device_enter(device, err));
    TRY_CUDA(cudaEventCreateWithFlags, &event, cudaEventDisableTiming);
    *out = (yk_event *)event;
    return YK_OK;
}

static void event_destroy(yk_backend *backend, yk_event *event) {
    if (event != NULL && is_usable(backend)) cudaEventDestroy((cudaEvent_t)event);
}

static yk_status record(yk_backend *backend, yk_stream stream, yk_event *event, yk_error *err) {
    yk_cuda_device *device = (yk_cuda_device *)backend;
    YK_TRY(yk_cuda_device_resume(device, err));
    TRY_CUDA(cudaEventRecord, (cudaEvent_t)event, device->streams[stream]);
    return YK_OK;
}

static yk_status await(yk_backend *backend, yk_stream stream, const yk_event *event,
                       yk_error *err) {
    yk_cuda_device *device = (yk_cuda_device *)backend;
    YK_TRY(yk_cuda_device_resume(device, err));
    TRY_CUDA(cudaStreamWaitEvent, device->streams[stream], (cudaEvent_t)event,
             cudaEventWaitDefault);
    return YK_OK;
}

static yk_status passed(yk_backend *backend, const yk_event *event, bool *out, yk_error *err) {
    yk_cuda_device *device = (yk_cuda_device *)backend;
    YK_TRY(yk_cuda_device_resume(device, err));
    const cudaError_t result = cudaEventQuery((cudaEvent_t)event);
    *out = result == cudaSuccess;
    return result == cudaErrorNotReady
               ? YK_OK
               : yk_cuda_device_check_cuda(device, result, "computing", err);
}

/* A GPU with no kernels left is most likely waiting to sum with a GPU that hangs. Its timeout is
 * 1.5 times as long, so that the error names the GPU that hangs. */
static yk_status check_timeout(const yk_cuda_device *device, int64_t waited_ms, yk_error *err) {
    const int64_t timeout_ms = device->config.timeout_ms;
    YK_TRY(yk_check_interrupt(device->config.interrupt, err));
    if (waited_ms <= timeout_ms) return YK_OK;
    const bool has_computed = cudaStreamQuery(device->streams[YK_COMPUTE]) == cudaSuccess;
    if (has_computed && waited_ms <= timeout_ms + timeout_ms / 2) return YK_OK;
    return yk_fail(err, YK_SYSTEM, "look for Xid lines in `dmesg`, or raise `cluster.step_timeout`",
                   "%s not finished in %s",
                   has_computed ? "a copy, or a sum with other cards, has"
                                : "the card's kernels have",
                   yk_duration_string(waited_ms).text);
}

static yk_status block(yk_backend *backend, const yk_event *event, yk_error *err) {
    yk_cuda_device *device = (yk_cuda_device *)backend;
    for (const int64_t start_ms = yk_now_ms();; yk_poll_backoff(start_ms)) {
        bool has_passed = false;
        YK_TRY(passed(backend, event, &has_passed, err));
        if (has_passed) return YK_OK;
        const yk_status status = check_timeout(device, yk_now_ms() - start_ms, err);
        device->has_hung = status == YK_SYSTEM;
        if (status != YK_OK) return yk_cuda_device_fail(device, status, err);
    }
}

static yk_status drain_stream(yk_backend *backend, yk_stream stream, cudaEvent_t event,
                              yk_error *err) {
    YK_TRY(record(backend, stream, (yk_event *)event, err));
    return block(backend, (yk_event *)event, err);
}

static yk_status drain(yk_backend *backend, yk_error *err) {
    for (yk_stream stream = 0; stream < YK_STREAM_COUNT; stream++)
        YK_TRY(drain_stream(backend, stream, ((yk_cuda_device *)backend)->marker, err));
    return YK_OK;
}

/* CUDA gives only a float of milliseconds between two events, so the intervals are added up. */
static yk_status read_clock(yk_backend *backend, double *seconds, yk_error *err) {
    yk_cuda_device *device = (yk_cuda_device *)backend;
    cudaEvent_t before = device->ticks[0], now = device->ticks[1];
    float interval_ms = 0;
    YK_TRY(drain(backend, err));
    YK_TRY(drain_stream(backend, YK_COMPUTE, now, err));
    TRY_CUDA(cudaEventElapsedTime, &interval_ms, before, now);
    device->ticks[0] = now;
    device->ticks[1] = before;
    *seconds = device->seconds += interval_ms / 1e3;
    return YK_OK;
}

static yk_status mark_time(yk_backend *backend, bool is_end, yk_error *err) {
    return record(backend, YK_COMPUTE, (yk_event *)((yk_cuda_device *)backend)->time_marks[is_end],
                  err);
}

static yk_status marked_time(yk_backend *backend, double *seconds, yk_error *err) {
    yk_cuda_device *device = (yk_cuda_device *)backend;
    float interval_ms = 0;
    YK_TRY(yk_cuda_device_resume(device, err));
    TRY_CUDA(cudaEventElapsedTime, &interval_ms, device->time_marks[0], device->time_marks[1]);
    *seconds = interval_ms / 1e3;
    return YK_OK;
}

static void destroy(yk_backend *backend) {
    yk_cuda_device *device = (yk_cuda_device *)backend;
    event_destroy(backend, (yk_event *)device->marker);
    for (int i = 0; i < 2; i++) {
        event_destroy(backend, (yk_event *)device->ticks[i]);
        event_destroy(backend, (yk_event *)device->time_marks[i]);
    }
    if (is_usable(backend)) {
        if (device->cublas != NULL) cublasDestroy(device->cublas);
        if (device->cudnn != NULL) cudnnDestroy(device->cudnn);
        for (yk_stream stream = 0; stream < YK_STREAM_COUNT; stream++)
            if (device->streams[stream] != NULL) cudaStreamDestroy(device->streams[stream]);
    }
    yk_self_test_destroy(device->self_test);
    yk_tuner_destroy(device->tuner);
    release(backend, device->cublas_workspace);
    yk_free(device);
}

static const yk_backend_vtable vtable = {
    .reserve = reserve,
    .release = release,
    .free_bytes = free_bytes,
    .copy = copy,
    .register_memory = yk_cuda_register_memory,
    .test_registered = yk_cuda_test_registered,
    .unregister_memory = yk_cuda_unregister_memory,
    .prepare = yk_self_test_and_prepare,
    .discard = yk_cuda_discard,
    .launch = yk_cuda_launch,
    .weights_type = yk_cuda_weights_type,
    .capture = yk_cuda_capture,
    .replay = yk_cuda_replay,
    .note_graph_fault = yk_cuda_note_graph_fault,
    .discard_graph = yk_cuda_discard_graph,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .record = record,
    .await = await,
    .passed = passed,
    .block = block,
    .drain = drain,
    .clock = read_clock,
    .mark_time = mark_time,
    .marked_time = marked_time,
    .destroy = destroy,
};

/* Tensor cores support fp16 from Volta (sm_70), and bf16 and tf32 from Ampere (sm_80). On older
 * cards, fp16 saves memory but no time. */
static yk_status describe(yk_cuda_device *device, yk_error *err) {
    struct cudaDeviceProp properties;
    TRY_CUDA(cudaGetDeviceProperties, &properties, device->ordinal);
    yk_backend *backend = &device->backend;
    device->sm_major = properties.major;
    backend->precisions = 1U << YK_PRECISION_FP16;
    if (properties.major >= 7) backend->fastest = YK_PRECISION_FP16;
    if (properties.major >= 8) {
        backend->precisions |= 1U << YK_PRECISION_TF32 | 1U << YK_PRECISION_BF16;
        backend->fastest = YK_PRECISION_BF16;
    }
    const size_t cudnn = cudnnGetVersion();
    YK_APPEND(backend->description.text, "cuda:%d (%.60s, sm_%d%d, CUDA %d, cuDNN %zu.%zu)",
              device->ordinal, properties.name, properties.major, properties.minor,
              CUDART_VERSION / 1000, cudnn / 10000, cudnn / 100 % 100);
    return YK_OK;
}

/* No stream is ordered against the default stream, which we never use. Sums between GPUs run on
 * YK_DOWNLOAD, which has the highest priority because other GPUs are waiting for them. */
static yk_status create_streams(yk_cuda_device *device, yk_error *err) {
    int lowest = 0, highest = 0;
    TRY_CUDA(cudaDeviceGetStreamPriorityRange, &lowest, &highest);
    for (yk_stream stream = 0; stream < YK_STREAM_COUNT; stream++)
        TRY_CUDA(cudaStreamCreateWithPriority, &device->streams[stream], cudaStreamNonBlocking,
                 stream == YK_DOWNLOAD ? highest : lowest);
    TRY_CUDA(cudaEventCreateWithFlags, &device->marker, cudaEventDisableTiming);
    for (int i = 0; i < 2; i++) {
        TRY_CUDA(cudaEventCreateWithFlags, &device->ticks[i], cudaEventDefault);
        TRY_CUDA(cudaEventCreateWithFlags, &device->time_marks[i], cudaEventDefault);
    }
    TRY_CUDA(cudaEventRecord, device->ticks[0], device->streams[YK_COMPUTE]);
    return YK_OK;
}

static yk_status device_init(yk_cuda_device *device, yk_error *err) {
    YK_TRY(yk_cuda_device_enter(device, err));
    YK_TRY(describe(device, err));
    YK_TRY(create_streams(device, err));
    TRY_CUDNN(cudnnCreate, &device->cudnn);
    TRY_CUDNN(cudnnSetStream, device->cudnn, device->streams[YK_COMPUTE]);
    TRY_CUBLAS(cublasCreate, &device->cublas);
    TRY_CUBLAS(cublasSetStream, device->cublas, device->streams[YK_COMPUTE]);
    TRY_CUBLAS(cublasSetMathMode, device->cublas, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
    return YK_OK;
}

yk_status yk_cuda_backend_open(int ordinal, const yk_device_config *config, yk_backend **out,
                               yk_error *err) {
    yk_cuda_device *device = NULL;
    YK_TRY(YK_NEW(device, 1, err));
    device->backend = (yk_backend){.call = &vtable, .full_speed_bytes = SIZE_MAX};
    device->ordinal = ordinal;
    device->config = *config;
    YK_RETURN_OR_DESTROY(device_init(device, err), &device->backend, out, destroy);
}
