/* This file sums gradients between the GPUs of one process through NCCL.
 *
 * One thread makes every call to NCCL, and queues each sum on all the GPUs at once, when all their
 * threads have asked for it. A sum that only some GPUs had queued could deadlock: a thread that
 * fills its GPU's launch queue behind that sum waits inside the driver, with a lock that the other
 * threads need to queue theirs.
 *
 * The communicators are blocking, because for a non-blocking one NCCL starts a thread at each call,
 * and that thread makes a context on GPU 0. If a call hangs, our thread is abandoned.
 *
 * NCCL can hang or give wrong sums where GPUs cannot reach each other's memory. So setup includes a
 * self-test on known numbers, under a deadline. */
#include "kernels/cuda/nccl_reduce.h"

#include <nccl.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/dynamic_library.h"
#include "base/memory.h"
#include "base/thread.h"
#include "kernels/cuda/cuda_device.h"

enum { TEST_FLOATS = 1 << 18 };
enum { SHUTDOWN_MS = 10000, HUNG_SHUTDOWN_MS = 500, INTERRUPT_POLL_MS = 10, IDLE_MS = 60000 };

#define EACH_FUNCTION(DO)                                                                          \
    DO(ncclGetVersion)                                                                             \
    DO(ncclCommInitAll)                                                                            \
    DO(ncclGroupStart)                                                                             \
    DO(ncclGroupEnd)                                                                               \
    DO(ncclReduce)                                                                                 \
    DO(ncclCommAbort)                                                                              \
    DO(ncclGetErrorString)
#define DECLARE(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */

typedef enum { NO_REQUEST, CONNECT, SUM } request;

typedef struct {
    yk_device_reduce base;
    EACH_FUNCTION(DECLARE)
    size_t count;
    yk_cuda_device *devices[YK_MAX_DEVICES];

    /* NCCL's thread uses these in place of the devices, which it may outlive. */
    int ordinals[YK_MAX_DEVICES];
    cudaStream_t streams[YK_MAX_DEVICES];
    ncclComm_t communicators[YK_MAX_DEVICES];
    bool is_connected;
    yk_thread thread;

    /* The monitor guards the fields below. NCCL's thread reads `floats` and `root` without it,
     * since they do not change while there is a request. */
    yk_monitor monitor;
    yk_span floats[YK_MAX_DEVICES];
    size_t root, arrivals;
    request request;
    int64_t deadline_ms; /* The request's. */
    uint64_t requests_done;
    yk_status status; /* A permanent failure, which is that of the rank `culprit`. */
    yk_error error;
    size_t culprit;
    bool is_closing, has_closed, is_abandoned;
} nccl_group;

static const char remedy[] =
    "try NCCL_P2P_DISABLE=1, or NCCL_DEBUG=WARN to see why; a container needs a large /dev/shm";

static yk_status fail_late(yk_error *err) {
    return yk_fail(err, YK_SYSTEM, remedy, "NCCL did not finish in time");
}

/* The caller holds the monitor. The first failure is kept. */
static void break_group(nccl_group *group, size_t rank, yk_status status, const yk_error *error) {
    if (group->status != YK_OK) return;
    group->status = status;
    group->error = *error;
    group->culprit = rank;
    yk_monitor_notify(&group->monitor);
}

/* NCCL reports a group's failure without naming the GPU. Returns rank 0 if none has faulted. */
static size_t find_faulted_rank(const nccl_group *group) {
    for (size_t rank = 0; rank < group->count; rank++) {
        cudaError_t result = cudaSetDevice(group->ordinals[rank]);
        if (result == cudaSuccess) result = cudaStreamQuery(group->streams[rank]);
        if (result != cudaSuccess && result != cudaErrorNotReady) return rank;
    }
    return 0;
}

static ncclResult_t queue_sums(nccl_group *group, size_t *culprit) {
    ncclResult_t result = group->ncclGroupStart();
    if (result != ncclSuccess) return result;
    for (size_t rank = 0; rank < group->count && result == ncclSuccess; rank++) {
        const yk_span floats = group->floats[rank];
        YK_ASSERT(floats.size_bytes == group->floats[0].size_bytes);
        *culprit = rank;
        result = group->ncclReduce(floats.at, floats.at, floats.size_bytes / sizeof(float),
                                   ncclFloat, ncclSum, (int)group->root, group->communicators[rank],
                                   group->streams[rank]);
    }
    const ncclResult_t ended = group->ncclGroupEnd();
    if (result != ncclSuccess) return result;
    if (ended != ncclSuccess) *culprit = find_faulted_rank(group);
    return ended;
}

/* NCCL leaves the thread's GPU as it found it, which for a new thread would be GPU 0. */
static ncclResult_t connect_devices(nccl_group *group) {
    if (cudaSetDevice(group->ordinals[0]) != cudaSuccess) return ncclUnhandledCudaError;
    const ncclResult_t result =
        group->ncclCommInitAll(group->communicators, (int)group->count, group->ordinals);
    group->is_connected = result == ncclSuccess;
    return result;
}

/* The caller holds the monitor, which is released during the call to NCCL. */
static void serve_request(nccl_group *group) {
    const request wanted = group->request;
    size_t culprit = 0;
    yk_error error;
    yk_monitor_leave(&group->monitor);
    const ncclResult_t result =
        wanted == SUM ? queue_sums(group, &culprit) : connect_devices(group);
    yk_monitor_enter(&group->monitor);
    if (result != ncclSuccess) {
        yk_error_set(&error, remedy, "NCCL: %s", group->ncclGetErrorString(result));
        break_group(group, culprit, YK_SYSTEM, &error);
    }
    group->request = NO_REQUEST;
    group->requests_done++;
    yk_monitor_notify(&group->monitor);
}

static void free_group(nccl_group *group) {
    yk_monitor_destroy(&group->monitor);
    yk_free(group);
}

static void *nccl_thread(void *argument) {
    nccl_group *group = argument;
    yk_monitor_enter(&group->monitor);
    while (!group->is_closing) {
        if (group->request != NO_REQUEST) serve_request(group);
        else yk_monitor_wait(&group->monitor, yk_now_ms() + IDLE_MS);
    }
    yk_monitor_leave(&group->monitor);
    /* A normal shutdown aborts too, because ncclCommAbort never waits for the other ranks' work. */
    for (size_t rank = 0; group->is_connected && rank < group->count; rank++)
        group->ncclCommAbort(group->communicators[rank]);
    yk_monitor_enter(&group->monitor);
    const bool is_abandoned = group->is_abandoned;
    group->has_closed = true;
    yk_monitor_notify(&group->monitor);
    yk_monitor_leave(&group->monitor);
    if (is_abandoned) free_group(group);
    return NULL;
}

/* Returns false if the thread is still inside NCCL. It then frees the group, if it ever returns. */
static bool close_group(nccl_group *group) {
    yk_thread thread = group->thread;
    yk_monitor_enter(&group->monitor);
    const int64_t deadline_ms =
        yk_now_ms() + (group->request != NO_REQUEST ? HUNG_SHUTDOWN_MS : SHUTDOWN_MS);
    group->is_closing = true;
    yk_monitor_notify(&group->monitor);
    while (thread.running && !group->has_closed && yk_monitor_wait(&group->monitor, deadline_ms))
        continue;
    const bool hangs = group->is_abandoned = thread.running && !group->has_closed;
    yk_monitor_leave(&group->monitor);
    if (hangs) {
        pthread_detach(thread.id);
        return false;
    }
    yk_thread_join(&thread);
    free_group(group);
    return true;
}

static void destroy(yk_device_reduce *base) { close_group((nccl_group *)base); }

/* The caller of this and of the next function holds the monitor. */
static void post(nccl_group *group, request wanted, int64_t deadline_ms) {
    YK_ASSERT(group->request == NO_REQUEST && group->status == YK_OK);
    group->request = wanted;
    group->deadline_ms = deadline_ms;
    yk_monitor_notify(&group->monitor);
}

/* Waits until the next request has been served. The wait for other ranks to arrive needs no
 * deadline of its own: each of their waits has one, and a rank that fails interrupts the rest. */
static void await_request(nccl_group *group, size_t rank) {
    const uint64_t done_before = group->requests_done;
    while (group->requests_done == done_before && group->status == YK_OK) {
        yk_error error;
        yk_status status = yk_check_interrupt(group->devices[rank]->config.interrupt, &error);
        if (status == YK_OK && group->request != NO_REQUEST && yk_now_ms() > group->deadline_ms)
            status = fail_late(&error);
        if (status != YK_OK) break_group(group, rank, status, &error);
        else yk_monitor_wait(&group->monitor, yk_now_ms() + INTERRUPT_POLL_MS);
    }
}

/* The caller holds the monitor. */
static yk_status join_sum(nccl_group *group, size_t rank, yk_span floats, size_t root,
                          yk_error *err) {
    if (group->status == YK_OK) {
        YK_ASSERT(group->arrivals == 0 || group->root == root);
        group->floats[rank] = floats;
        group->root = root;
        group->arrivals = (group->arrivals + 1) % group->count;
        if (group->arrivals == 0)
            post(group, SUM, yk_now_ms() + group->devices[rank]->config.timeout_ms);
        await_request(group, rank);
    }
    if (group->status == YK_OK) return YK_OK;
    if (rank != group->culprit) return yk_fail(err, YK_INTERRUPTED, "", "another card failed");
    *err = group->error;
    return group->status;
}

static yk_status sum(yk_device_reduce *base, size_t rank, yk_span floats, bool contributes,
                     size_t root, yk_error *err) {
    nccl_group *group = (nccl_group *)base;
    YK_ASSERT(rank < group->count && root < group->count);
    yk_cuda_device *device = group->devices[rank];
    YK_TRY(yk_cuda_device_enter(device, err));
    if (!contributes)
        TRY_CUDA(cudaMemsetAsync, floats.at, 0, floats.size_bytes, device->streams[YK_DOWNLOAD]);
    yk_monitor_enter(&group->monitor);
    const yk_status status = join_sum(group, rank, floats, root, err);
    yk_monitor_leave(&group->monitor);
    return status == YK_OK ? YK_OK : yk_cuda_device_fail(device, status, err);
}

/* Makes a request for all the ranks, during setup. */
static yk_status request_for_all(nccl_group *group, request wanted, int64_t deadline_ms,
                                 yk_error *err) {
    yk_monitor_enter(&group->monitor);
    post(group, wanted, deadline_ms);
    await_request(group, 0);
    const yk_status status = group->status;
    if (status != YK_OK) *err = group->error;
    yk_monitor_leave(&group->monitor);
    return status;
}

/* One rank's part in the self-test. Each buffer has a part for each rank, which is the root of that
 * part's sum. */
typedef struct {
    yk_cuda_device device; /* A copy, so that a failed test does not fail the backend. */
    yk_span pinned, on_device;
} tested_rank;

static yk_span test_part(yk_span whole, size_t root) {
    return yk_span_part(whole, root * TEST_FLOATS * sizeof(float), TEST_FLOATS * sizeof(float));
}

static yk_status upload_known_numbers(tested_rank *tested, size_t rank, size_t count,
                                      yk_error *err) {
    yk_backend *backend = &tested->device.backend;
    const size_t bytes = count * TEST_FLOATS * sizeof(float);
    YK_TRY(backend->call->reserve(backend, YK_PINNED, bytes, &tested->pinned, err));
    YK_TRY(backend->call->reserve(backend, YK_DEVICE, bytes, &tested->on_device, err));
    for (size_t i = 0; i < count * TEST_FLOATS; i++)
        ((float *)tested->pinned.at)[i] = (float)((i % TEST_FLOATS % 251) * (rank + 1));
    return backend->call->copy(backend, YK_DOWNLOAD, tested->on_device, tested->pinned, err);
}

static yk_status check_known_sums(tested_rank *tested, size_t rank, size_t count,
                                  int64_t deadline_ms, yk_error *err) {
    yk_backend *backend = &tested->device.backend;
    yk_event *downloaded = (yk_event *)tested->device.marker;
    YK_TRY(backend->call->copy(backend, YK_DOWNLOAD, tested->pinned, tested->on_device, err));
    YK_TRY(backend->call->record(backend, YK_DOWNLOAD, downloaded, err));
    const int64_t start_ms = yk_now_ms();
    for (bool has_passed = false; !has_passed; yk_poll_backoff(start_ms)) {
        YK_TRY(yk_check_interrupt(tested->device.config.interrupt, err));
        if (yk_now_ms() > deadline_ms) return fail_late(err);
        YK_TRY(backend->call->passed(backend, downloaded, &has_passed, err));
    }
    const float *sums = (const float *)test_part(tested->pinned, rank).at;
    const size_t factors = count * (count + 1) / 2;
    for (size_t i = 0; i < TEST_FLOATS; i++)
        if (sums[i] != (float)(i % 251 * factors))
            return yk_fail(err, YK_SYSTEM, remedy, "NCCL gave a wrong sum");
    return YK_OK;
}

static yk_status run_self_test(nccl_group *group, tested_rank *tested, size_t count,
                               int64_t deadline_ms, yk_error *err) {
    for (size_t rank = 0; rank < count; rank++)
        YK_TRY(upload_known_numbers(&tested[rank], rank, count, err));
    for (size_t root = 0; root < count; root++) {
        for (size_t rank = 0; rank < count; rank++)
            group->floats[rank] = test_part(tested[rank].on_device, root);
        group->root = root;
        YK_TRY(request_for_all(group, SUM, deadline_ms, err));
    }
    for (size_t rank = 0; rank < count; rank++)
        YK_TRY(check_known_sums(&tested[rank], rank, count, deadline_ms, err));
    return YK_OK;
}

/* If NCCL has left a GPU stuck, the drain times out, and the GPU's next use reports that failure. A
 * thread that is still inside NCCL may yet use the buffers. */
static void end_self_test(const tested_rank *tested, yk_backend *backend, bool nccl_hangs) {
    yk_device_config *config = &((yk_cuda_device *)backend)->config;
    const int64_t timeout_ms = config->timeout_ms;
    yk_error ignored;
    config->timeout_ms = SHUTDOWN_MS;
    backend->call->drain(backend, &ignored);
    config->timeout_ms = timeout_ms;
    if (nccl_hangs) return;
    backend->call->release(backend, tested->pinned);
    backend->call->release(backend, tested->on_device);
}

static yk_status group_init(nccl_group *group, void *nccl, int64_t deadline_ms, yk_error *err) {
    /* The launch on the first GPU would wait for a sum that the others have not been given. */
    const char *blocks = getenv("CUDA_LAUNCH_BLOCKING");
    if (blocks != NULL && strtol(blocks, NULL, 10) != 0)
        return yk_fail(err, YK_UNSUPPORTED, "unset it", "NCCL hangs under CUDA_LAUNCH_BLOCKING");
    int version = 0;
#define AND_FIND(name) &&YK_FIND(nccl, group, name)
    if (!(true EACH_FUNCTION(AND_FIND)) || group->ncclGetVersion(&version) != ncclSuccess ||
        version < NCCL_VERSION(2, 14, 0))
        return yk_fail(err, YK_UNSUPPORTED, "install 2.14 or later", "NCCL is too old");
    YK_APPEND(group->base.description.text, "NCCL %d.%d.%d", version / 10000, version / 100 % 100,
              version % 100);
    YK_TRY(yk_thread_start(&group->thread, "nccl", nccl_thread, group, err));
    return request_for_all(group, CONNECT, deadline_ms, err);
}

yk_status yk_nccl_reduce_open(void *nccl, yk_backend *const *backends, size_t count,
                              int64_t deadline_ms, yk_device_reduce **out, yk_error *err) {
    YK_ASSERT(count <= YK_MAX_DEVICES);
    nccl_group *group = NULL;
    tested_rank tested[YK_MAX_DEVICES];
    YK_TRY(YK_NEW(group, 1, err));
    group->base = (yk_device_reduce){.sum = sum, .destroy = destroy};
    group->count = count;
    yk_monitor_init(&group->monitor);
    for (size_t rank = 0; rank < count; rank++) {
        yk_cuda_device *device = group->devices[rank] = (yk_cuda_device *)backends[rank];
        group->ordinals[rank] = device->ordinal;
        group->streams[rank] = device->streams[YK_DOWNLOAD];
        tested[rank] = (tested_rank){.device = *device};
    }
    yk_status status = group_init(group, nccl, deadline_ms, err);
    if (status == YK_OK) status = run_self_test(group, tested, count, deadline_ms, err);
    const bool hangs = status != YK_OK && !close_group(group);
    for (size_t rank = 0; rank < count; rank++) end_self_test(&tested[rank], backends[rank], hangs);
    if (status == YK_OK) *out = &group->base;
    return status;
}
