/* A sample feed brings samples from the data files to one device. The loader's threads write them
 * into a ring of pinned memory, and the device copies them from there, so the thread that drives
 * the device never touches them. On a GPU the ring holds at least two of the largest pass. */
#pragma once

#include "kernels/backend.h"
#include "worker/data/loader.h"
#include "worker/workload.h"

typedef struct yk_sample_feed yk_sample_feed;

/* The inputs of a pass of `count` samples, of which the first `filled` are in place. */
typedef struct {
    yk_span samples; /* On the device. */
    int32_t *labels;
    uint64_t *keys; /* May be NULL. */
    size_t count, filled;
} yk_pass_inputs;

/* The backend and the workload must outlive the feed. `memory_bytes` is as in yk_loader_config. */
yk_status yk_sample_feed_create(yk_backend *backend, const yk_workload *workload,
                                size_t memory_bytes, yk_sample_feed **out, yk_error *err);
void yk_sample_feed_destroy(yk_sample_feed *feed); /* Accepts NULL. */

/* Sizes a GPU's ring for passes whose samples take up to `pass_bytes`, which may replace the
 * loader. The CPU's ring stays as it is. After a failure, only resize or destroy the feed. */
yk_status yk_sample_feed_resize(yk_sample_feed *feed, size_t pass_bytes, yk_error *err);

yk_loader *yk_sample_feed_loader(const yk_sample_feed *feed);

/* Fills the rest of `inputs` with the next samples of the loader's task, by copies on YK_UPLOAD. */
yk_status yk_sample_feed_fill(yk_sample_feed *feed, yk_pass_inputs *inputs, yk_error *err);
/* The same, but only as far as the samples have been read by the deadline. */
yk_status yk_sample_feed_fill_until(yk_sample_feed *feed, yk_pass_inputs *inputs,
                                    int64_t deadline_ms, yk_error *err);

/* Waits for those copies, and gives their part of the ring back to the loader's threads. Call it
 * before any long wait for the device, during which the threads would otherwise stand idle. */
yk_status yk_sample_feed_recycle(yk_sample_feed *feed, yk_error *err);
