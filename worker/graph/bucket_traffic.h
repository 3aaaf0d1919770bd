/* Bucket traffic moves a task's buckets between the host and one device: weights up, and
 * contributions down. A bucket that leaves goes through these stages, in the order in which the
 * buckets are computed:
 *
 *     computed     its kernels are enqueued
 *     sent         its merge with other devices' sums, and its download, are enqueued
 *     delivered    its download has ended, and the caller has had its values */
#pragma once

#include "worker/graph/program.h"

/* The callbacks that supply weights and take contributions, in host memory. The bytes pass through
 * the executor's own pinned memory, unless a callback lends memory that the device can copy
 * directly. */
typedef struct {
    void *context;
    yk_status (*fetch)(void *context, size_t parameter, void *into, yk_error *err);
    /* The callee may change `values`, which stays valid until the next task. */
    yk_status (*deliver)(void *context, size_t parameter, void *values, yk_error *err);
    /* May be NULL. Enqueues on YK_DOWNLOAD the addition of a bucket's `sums` to the other devices',
     * and sets `*is_here` if this device will hold the total and deliver it. `bucket` counts the
     * task's merges from 0. `sums` is floats, with garbage between the parameters, and may be
     * empty. The call may block, since the device has been given all its kernels by then. */
    yk_status (*merge)(void *context, size_t bucket, yk_span sums, bool *is_here, yk_error *err);

    /* These may be NULL, and may leave `*at` NULL to lend nothing for a parameter. Lent weights
     * replace `fetch`, and must stay valid until the task is finished or abandoned. A contribution
     * is downloaded to the lent address, which `deliver` then gets as `values`. If
     * neighbouring parameters are lent in the layout of buckets.h, they must lie in one registered
     * region, and the padding between them is copied too. */
    yk_status (*borrow_weights)(void *context, size_t parameter, const void **at, yk_error *err);
    yk_status (*borrow_gradient)(void *context, size_t parameter, void **at, yk_error *err);
} yk_tensor_io;

/* Each span has the layout of buckets.h. `incoming` and `outgoing` are pinned. They may be one
 * span, because a sum is downloaded only after its weights have been uploaded. */
typedef struct {
    yk_span weights, sums, incoming, outgoing;
} yk_bucket_memory;

typedef struct yk_bucket_traffic yk_bucket_traffic;

yk_status yk_bucket_traffic_create(yk_backend *backend, const yk_graph *graph,
                                   yk_bucket_memory memory, yk_bucket_traffic **out, yk_error *err);
void yk_bucket_traffic_destroy(yk_bucket_traffic *traffic); /* Accepts NULL. */
void yk_bucket_traffic_reset(yk_bucket_traffic *traffic);   /* Call it between tasks. */

/* Uploads a bucket's weights, and makes YK_COMPUTE wait for all that is in YK_UPLOAD. */
yk_status yk_bucket_traffic_load(yk_bucket_traffic *traffic, const yk_program *program,
                                 yk_range bucket, const yk_tensor_io *io, yk_error *err);

/* Takes a bucket whose kernels are all in YK_COMPUTE. Sending it makes YK_DOWNLOAD wait for all
 * that is in YK_COMPUTE now. It is sent at once unless it must be merged, which may block. */
yk_status yk_bucket_traffic_contribute(yk_bucket_traffic *traffic, const yk_program *program,
                                       yk_range bucket, const yk_tensor_io *io, yk_error *err);
/* Sends the buckets that waited to be merged. Call it once the whole pass has been enqueued. */
yk_status yk_bucket_traffic_send_remaining(yk_bucket_traffic *traffic, const yk_tensor_io *io,
                                           yk_error *err);

/* Delivers the buckets that have been downloaded. With `waits`, waits for all that were sent. */
yk_status yk_bucket_traffic_deliver(yk_bucket_traffic *traffic, const yk_tensor_io *io, bool waits,
                                    yk_error *err);
bool yk_bucket_traffic_has_undelivered(const yk_bucket_traffic *traffic);

/* Makes the merges of `program` that this task has not made, without computing their buckets. */
yk_status yk_bucket_traffic_merge_remaining(yk_bucket_traffic *traffic, const yk_program *program,
                                            const yk_tensor_io *io, yk_error *err);
