/* A device reduce sums gradients directly between the devices of one process, without going through
 * host memory. kernels/cuda/nccl_reduce.c implements it. */
#pragma once

#include "kernels/backend.h"

enum { YK_MAX_DEVICES = 32 }; /* In one process. */

typedef struct yk_device_reduce yk_device_reduce;

/* An implementation's struct has this as its first member. A rank is an index into the backends
 * that take part. */
struct yk_device_reduce {
    /* Enqueues, on the rank's YK_DOWNLOAD stream, a sum of every rank's `floats` that replaces the
     * root's. If `contributes` is false, the rank's floats are zeroed first.
     *
     * Every rank must make the same calls in the same order, each from the thread that drives its
     * backend. A call returns once every rank has made it, so no device queues work ahead of a sum
     * that another has yet to queue. A failure also fails that rank's backend, and the caller must
     * then interrupt the other ranks' backends. */
    yk_status (*sum)(yk_device_reduce *, size_t rank, yk_span floats, bool contributes, size_t root,
                     yk_error *);
    /* Cancels the queued sums. Call it before destroying the backends. */
    void (*destroy)(yk_device_reduce *);
    yk_short_string description; /* "NCCL 2.28.9" */
};

static inline void yk_device_reduce_destroy(yk_device_reduce *reduce) {
    if (reduce != NULL) reduce->destroy(reduce);
}
