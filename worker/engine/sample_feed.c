#include "worker/engine/sample_feed.h"

#include <string.h>

#include "base/arithmetic.h"
#include "base/memory.h"

/* The ring's size on the CPU, and its least size on a GPU, unless two batches take less. */
#define RING_BYTES (16 * YK_MIB)

#define CALL(feed, slot, ...) (feed)->backend->call->slot((feed)->backend, __VA_ARGS__)

struct yk_sample_feed {
    yk_backend *backend;
    const yk_workload *workload;
    size_t memory_bytes, sample_bytes, label_count;
    yk_span ring;
    yk_loader *loader;
    yk_event *uploaded; /* Follows the last copy from the ring. */
    bool has_borrowed;
};

static void drop_ring(yk_sample_feed *feed) {
    yk_error ignored;
    yk_loader_destroy(feed->loader);
    if (feed->ring.at != NULL) CALL(feed, drain, &ignored);
    CALL(feed, release, feed->ring);
    feed->loader = NULL;
    feed->ring = (yk_span){0};
    feed->has_borrowed = false;
}

yk_status yk_sample_feed_resize(yk_sample_feed *feed, size_t pass_bytes, yk_error *err) {
    const yk_workload *workload = feed->workload;
    const size_t least =
        YK_MIN(RING_BYTES / feed->sample_bytes + 1, 2 * (size_t)workload->job->batch);
    const size_t capacity =
        feed->backend->is_host ? least : YK_MAX(least, 2 * (pass_bytes / feed->sample_bytes));
    if (feed->loader != NULL && feed->ring.size_bytes == capacity * feed->sample_bytes)
        return YK_OK;
    drop_ring(feed);
    YK_TRY(CALL(feed, reserve, YK_PINNED, capacity * feed->sample_bytes, &feed->ring, err));
    return yk_loader_create(workload->job, &workload->train, &workload->valid,
                            (yk_loader_config){feed->ring.at, capacity, feed->memory_bytes, 0},
                            &feed->loader, err);
}

static yk_status feed_init(yk_sample_feed *feed, yk_error *err) {
    const yk_workload *workload = feed->workload;
    const yk_split *any = workload->train.count > 0 ? &workload->train : &workload->valid;
    feed->sample_bytes = yk_split_sample_bytes(any);
    feed->label_count = any->source->label_count;
    YK_TRY(CALL(feed, event_create, &feed->uploaded, err));
    return yk_sample_feed_resize(feed, 0, err);
}

yk_status yk_sample_feed_create(yk_backend *backend, const yk_workload *workload,
                                size_t memory_bytes, yk_sample_feed **out, yk_error *err) {
    yk_sample_feed *feed = NULL;
    YK_TRY(YK_NEW(feed, 1, err));
    *feed = (yk_sample_feed){backend, workload, .memory_bytes = memory_bytes};
    YK_RETURN_OR_DESTROY(feed_init(feed, err), feed, out, yk_sample_feed_destroy);
}

void yk_sample_feed_destroy(yk_sample_feed *feed) {
    if (feed == NULL) return;
    drop_ring(feed);
    CALL(feed, event_destroy, feed->uploaded);
    yk_free(feed);
}

yk_loader *yk_sample_feed_loader(const yk_sample_feed *feed) { return feed->loader; }

yk_status yk_sample_feed_recycle(yk_sample_feed *feed, yk_error *err) {
    if (!feed->has_borrowed) return YK_OK;
    YK_TRY(CALL(feed, block, feed->uploaded, err));
    yk_loader_release(feed->loader);
    feed->has_borrowed = false;
    return YK_OK;
}

static yk_status make_room(yk_sample_feed *feed, size_t samples, yk_error *err) {
    return yk_loader_has_room(feed->loader, samples) ? YK_OK : yk_sample_feed_recycle(feed, err);
}

static yk_status upload_run(yk_sample_feed *feed, yk_pass_inputs *inputs, yk_error *err) {
    const size_t first = inputs->filled;
    yk_sample_run run;
    YK_TRY(yk_loader_borrow(feed->loader, inputs->count - first, &run, err));
    feed->has_borrowed = true;
    inputs->filled += run.count;
    memcpy(inputs->labels + first * feed->label_count, run.labels,
           run.count * feed->label_count * sizeof *run.labels);
    if (inputs->keys != NULL) memcpy(inputs->keys + first, run.keys, run.count * sizeof *run.keys);

    const size_t size_bytes = run.count * feed->sample_bytes;
    const size_t offset = (size_t)((const char *)run.samples - feed->ring.at);
    const yk_span to = yk_span_part(inputs->samples, first * feed->sample_bytes, size_bytes);
    YK_TRY(CALL(feed, copy, YK_UPLOAD, to, yk_span_part(feed->ring, offset, size_bytes), err));
    YK_TRY(CALL(feed, record, YK_UPLOAD, feed->uploaded, err));
    /* The CPU has made its copy already, so the threads can read while it computes. */
    return feed->backend->is_host ? yk_sample_feed_recycle(feed, err) : YK_OK;
}

yk_status yk_sample_feed_fill(yk_sample_feed *feed, yk_pass_inputs *inputs, yk_error *err) {
    while (inputs->filled < inputs->count) {
        YK_TRY(make_room(feed, inputs->count - inputs->filled, err));
        YK_TRY(upload_run(feed, inputs, err));
    }
    return YK_OK;
}

yk_status yk_sample_feed_fill_until(yk_sample_feed *feed, yk_pass_inputs *inputs,
                                    int64_t deadline_ms, yk_error *err) {
    while (inputs->filled < inputs->count) {
        YK_TRY(make_room(feed, inputs->count - inputs->filled, err));
        if (!yk_loader_await(feed->loader, inputs->count - inputs->filled, deadline_ms)) break;
        YK_TRY(upload_run(feed, inputs, err));
    }
    return YK_OK;
}
