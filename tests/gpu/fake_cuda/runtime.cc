/* This file fakes the CUDA runtime. The calls that block the host, such as cudaStreamSynchronize
 * and cudaMemcpy, are left out on purpose: a backend that used one would not link. */
#include <cstdio>
#include <cstring>

#include "tests/gpu/fake_cuda/emulator.h"

using namespace emulator;

#define ENTER_RUNTIME() ENTER(cudaErrorIllegalAddress)

namespace {

constexpr size_t LARGEST_DRY_COPY = 1 << 16; /* The self-test of registered memory must pass. */

struct Point {
    bool has_passed = false;
    double clock_ns = 0;
};

thread_local bool is_polling; /* The thread has queued nothing since it last asked of an event. */

void enqueue_copy(cudaStream_t stream, size_t size_bytes, std::function<void()> run) {
    counts.mixed_streams += stream->has_computed && !stream->has_copied;
    stream->has_copied = true;
    enqueue(stream, {std::move(run), double(size_bytes) / 10});
}

cudaError_t free_memory(const char *call, int owner, void *at) {
    ENTER_RUNTIME();
    finish_device(call);
    if (!deallocate(owner, at)) violation(call, "that is no such allocation of this card's");
    return cudaSuccess;
}

} // namespace

struct CUevent_st : Object {
    bool is_timed = false;
    std::shared_ptr<Point> point; /* Where it was last recorded. */
};

cudaError_t cudaSetDevice(int device) {
    LOCK();
    if (device < 0 || size_t(device) >= devices.size()) return cudaErrorInvalidDevice;
    current = device;
    counts.contexts |= 1U << device;
    return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char *cudaGetErrorString(cudaError_t error) {
    if (error == cudaErrorMemoryAllocation) return "out of memory";
    return error == cudaErrorIllegalAddress ? "an illegal memory access" : "an emulated failure";
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *prop, int device) {
    LOCK();
    memset(prop, 0xff, sizeof *prop);
    snprintf(prop->name, sizeof prop->name, "Emulated %d", devices.at(device).sm);
    prop->major = devices[device].sm / 10;
    prop->minor = devices[device].sm % 10;
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    ENTER_RUNTIME();
    *free = current_device().free_bytes;
    *total = size_t(8) << 30;
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
    ENTER_RUNTIME();
    size_t largest = current_device().free_bytes;
    has_fault("memory", &largest);
    counts.refusals += size > largest;
    if (size > largest) return cudaErrorMemoryAllocation;
    *devPtr = allocate(current, size);
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned int flags) {
    ENTER_RUNTIME();
    REQUIRE(flags == cudaHostAllocPortable, "other cards would not take it for pinned");
    *pHost = allocate(PINNED, size);
    return cudaSuccess;
}

cudaError_t cudaFree(void *devPtr) { return free_memory(__func__, current, devPtr); }
cudaError_t cudaFreeHost(void *ptr) { return free_memory(__func__, PINNED, ptr); }

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
    ENTER_RUNTIME();
    const bool is_up = kind == cudaMemcpyHostToDevice;
    check_stream(__func__, stream);
    REQUIRE(is_up || kind == cudaMemcpyDeviceToHost, "not emulated");
    REQUIRE(lies_in(current, is_up ? dst : src, count), "that is not the card's memory");
    const void *host = is_up ? src : dst;
    const bool is_allocated = lies_in(PINNED, host, count);
    REQUIRE(is_allocated || is_registered(host, count), "a copy of pageable memory may block");
    if (!is_allocated && has_fault("register_bad_copies") && &current_device() == &devices.back())
        return cudaErrorInvalidValue;
    (is_up ? counts.bytes_up[current] : counts.bytes_down[current]) += count;
    const size_t moved = is_dry && count > LARGEST_DRY_COPY ? 0 : count;
    std::function<void()> copy = [=] { memcpy(dst, src, moved); };
    if (!is_allocated) copy = registered_copy(dst, src, moved, is_up);
    enqueue_copy(stream, count, [=] {
        copy();
        if (moved < count && !is_up) memset(dst, 0, count);
    });
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    ENTER_RUNTIME();
    check_stream(__func__, stream);
    REQUIRE(lies_in(current, devPtr, count), "that is not the card's memory");
    enqueue_copy(stream, count, [=] { memset(devPtr, value, count); });
    return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority) {
    *leastPriority = 0;
    *greatestPriority = -5;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned int flags, int priority) {
    ENTER_RUNTIME();
    REQUIRE(flags == cudaStreamNonBlocking, "it would wait for whatever uses stream 0");
    *pStream = make<CUstream_st>();
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    ENTER_RUNTIME();
    check_stream(__func__, stream);
    stream->is_alive = false;
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    ENTER_RUNTIME();
    check_stream(__func__, stream);
    return stream->queue.empty() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned int flags) {
    ENTER_RUNTIME();
    *event = make<CUevent_st>();
    (*event)->is_timed = (flags & cudaEventDisableTiming) == 0;
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    ENTER_RUNTIME();
    REQUIRE(is_alive(event), "there is no such event");
    event->is_alive = false;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    ENTER_RUNTIME();
    check_stream(__func__, stream);
    REQUIRE(is_alive(event) && event->device == current, "the event is not the stream's card's");
    const auto point = event->point = std::make_shared<Point>();
    enqueue(stream, {[point, owner = current] { *point = {true, devices[owner].clock_ns}; }});
    is_polling = false;
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int flags) {
    ENTER_RUNTIME();
    check_stream(__func__, stream);
    REQUIRE(is_alive(event) && flags == cudaEventWaitDefault, "there is no such event or flag");
    if (const auto point = event->point)
        enqueue(stream, {[] {}, 0, false, [point] { return point->has_passed; }});
    return cudaSuccess;
}

/* A single query seldom runs any work. Repeated queries mean that the host is waiting, so each of
 * them runs some. */
cudaError_t cudaEventQuery(cudaEvent_t event) {
    ENTER_RUNTIME();
    REQUIRE(is_alive(event), "there is no such event");
    const auto has_passed = [&] { return event->point == nullptr || event->point->has_passed; };
    if (is_polling || draw(4) == 0) run_a_burst(has_passed);
    is_polling = !has_passed();
    if (current_device().has_faulted) return cudaErrorIllegalAddress;
    return has_passed() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
    ENTER_RUNTIME();
    for (cudaEvent_t event : {start, end})
        REQUIRE(is_alive(event) && event->is_timed && event->point && event->point->has_passed,
                "both events must keep time, and have passed");
    *ms = float((end->point->clock_ns - start->point->clock_ns) / 1e6);
    return cudaSuccess;
}
