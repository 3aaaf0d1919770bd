#include "worker/graph/bucket_traffic.h"

#include "base/memory.h"

#define CALL(traffic, slot, ...) (traffic)->backend->call->slot((traffic)->backend, __VA_ARGS__)

/* A bucket's way out of the device, in a task's last pass. */
typedef struct {
    yk_range parameters;
    yk_event *computed, *downloaded;
    bool is_here; /* This device delivers the bucket. */
} departure;

struct yk_bucket_traffic {
    yk_backend *backend;
    yk_bucket_memory memory;
    yk_event *loaded;
    departure *departures; /* One for each bucket, in the order in which they are computed. */
    size_t bucket_count;
    size_t computed, merged, sent, delivered; /* How many departures have come that far. */
    const yk_program *last_program;           /* That of the task's last pass. */
    void **destinations; /* By parameter: where its sum is downloaded in this task. */
};

static yk_status traffic_init(yk_bucket_traffic *traffic, const yk_graph *graph, yk_error *err) {
    YK_TRY(YK_NEW(traffic->departures, graph->parameter_count, err));
    YK_TRY(YK_NEW(traffic->destinations, graph->parameter_count, err));
    for (size_t i = 0; i < graph->parameter_count;
         i += yk_bucket_from(graph, traffic->backend, i).count) {
        departure *d = &traffic->departures[traffic->bucket_count++];
        YK_TRY(CALL(traffic, event_create, &d->computed, err));
        YK_TRY(CALL(traffic, event_create, &d->downloaded, err));
    }
    return CALL(traffic, event_create, &traffic->loaded, err);
}

yk_status yk_bucket_traffic_create(yk_backend *backend, const yk_graph *graph,
                                   yk_bucket_memory memory, yk_bucket_traffic **out,
                                   yk_error *err) {
    yk_bucket_traffic *traffic = NULL;
    YK_TRY(YK_NEW(traffic, 1, err));
    *traffic = (yk_bucket_traffic){backend, .memory = memory};
    YK_RETURN_OR_DESTROY(traffic_init(traffic, graph, err), traffic, out,
                         yk_bucket_traffic_destroy);
}

void yk_bucket_traffic_destroy(yk_bucket_traffic *traffic) {
    if (traffic == NULL) return;
    for (size_t i = 0; i < traffic->bucket_count; i++) {
        CALL(traffic, event_destroy, traffic->departures[i].computed);
        CALL(traffic, event_destroy, traffic->departures[i].downloaded);
    }
    CALL(traffic, event_destroy, traffic->loaded);
    yk_free(traffic->departures);
    yk_free(traffic->destinations);
    yk_free(traffic);
}

void yk_bucket_traffic_reset(yk_bucket_traffic *traffic) {
    traffic->computed = traffic->merged = traffic->sent = traffic->delivered = 0;
}

/* A parameter's part of the weights, the sums or the pinned memory. */
static yk_span part_of(yk_span all, const yk_program *program, size_t index) {
    return yk_span_part(all, program->parameters[index].offset,
                        yk_tensor_bytes(&program->graph->parameters[index].tensor));
}

/* A copy of one or more parameters that has not been enqueued yet. */
typedef struct {
    yk_stream stream;
    yk_span device;
    char *host;
    bool is_lent;
} transfer;

static yk_status enqueue_transfer(yk_bucket_traffic *traffic, const transfer *t, yk_error *err) {
    const yk_span host = {t->host, t->device.size_bytes, YK_PINNED};
    if (host.size_bytes == 0) return YK_OK;
    if (t->stream == YK_UPLOAD) return CALL(traffic, copy, YK_UPLOAD, t->device, host, err);
    return CALL(traffic, copy, YK_DOWNLOAD, host, t->device, err);
}

/* Extends `t` if `next` follows it both on the device and on the host. Otherwise enqueues `t`, and
 * replaces it with `next`. */
static yk_status add_transfer(yk_bucket_traffic *traffic, transfer *t, transfer next,
                              yk_error *err) {
    const size_t stride = yk_parameter_stride(t->device.size_bytes);
    if (stride > 0 && next.is_lent == t->is_lent && next.device.at == t->device.at + stride &&
        (uintptr_t)next.host == (uintptr_t)t->host + stride) {
        t->device.size_bytes = stride + next.device.size_bytes;
        return YK_OK;
    }
    YK_TRY(enqueue_transfer(traffic, t, err));
    *t = next;
    return YK_OK;
}

yk_status yk_bucket_traffic_load(yk_bucket_traffic *traffic, const yk_program *program,
                                 yk_range bucket, const yk_tensor_io *io, yk_error *err) {
    transfer t = {0};
    for (size_t i = bucket.first; i < bucket.first + bucket.count; i++) {
        const void *lent = NULL;
        if (!program->parameters[i].is_read) continue;
        if (io->borrow_weights != NULL) YK_TRY(io->borrow_weights(io->context, i, &lent, err));
        char *source =
            lent != NULL ? (char *)lent : part_of(traffic->memory.incoming, program, i).at;
        if (lent == NULL) YK_TRY(io->fetch(io->context, i, source, err));
        const transfer next = {YK_UPLOAD, part_of(traffic->memory.weights, program, i), source,
                               lent != NULL};
        YK_TRY(add_transfer(traffic, &t, next, err));
    }
    YK_TRY(enqueue_transfer(traffic, &t, err));
    YK_TRY(CALL(traffic, record, YK_UPLOAD, traffic->loaded, err));
    return CALL(traffic, await, YK_COMPUTE, traffic->loaded, err);
}

/* Merges the sums from the bucket's first contribution to its last. */
static yk_status merge(yk_bucket_traffic *traffic, const yk_program *program, yk_range bucket,
                       const yk_tensor_io *io, bool *is_here, yk_error *err) {
    const size_t number = traffic->merged++;
    yk_span sums = {0};
    *is_here = true;
    if (io->merge == NULL) return YK_OK;
    for (size_t i = bucket.first; i < bucket.first + bucket.count; i++) {
        if (program->graph->parameters[i].contribution == YK_NO_VALUE) continue;
        const yk_span sum = part_of(traffic->memory.sums, program, i);
        if (sums.at == NULL) sums = sum;
        sums.size_bytes = (size_t)(sum.at - sums.at) + sum.size_bytes;
    }
    return io->merge(io->context, number, sums, is_here, err);
}

static yk_status download(yk_bucket_traffic *traffic, yk_range bucket, const yk_tensor_io *io,
                          yk_error *err) {
    const yk_program *program = traffic->last_program;
    transfer t = {0};
    for (size_t i = bucket.first; i < bucket.first + bucket.count; i++) {
        void *lent = NULL;
        traffic->destinations[i] = part_of(traffic->memory.outgoing, program, i).at;
        if (program->graph->parameters[i].contribution == YK_NO_VALUE) continue;
        if (io->borrow_gradient != NULL) YK_TRY(io->borrow_gradient(io->context, i, &lent, err));
        if (lent != NULL) traffic->destinations[i] = lent;
        const transfer next = {YK_DOWNLOAD, part_of(traffic->memory.sums, program, i),
                               traffic->destinations[i], lent != NULL};
        YK_TRY(add_transfer(traffic, &t, next, err));
    }
    return enqueue_transfer(traffic, &t, err);
}

/* Enqueues the merge and the download of the next bucket whose kernels have been enqueued. */
static yk_status send_bucket(yk_bucket_traffic *traffic, const yk_tensor_io *io, yk_error *err) {
    departure *d = &traffic->departures[traffic->sent];
    YK_TRY(CALL(traffic, await, YK_DOWNLOAD, d->computed, err));
    YK_TRY(merge(traffic, traffic->last_program, d->parameters, io, &d->is_here, err));
    if (d->is_here) {
        YK_TRY(download(traffic, d->parameters, io, err));
        YK_TRY(CALL(traffic, record, YK_DOWNLOAD, d->downloaded, err));
    }
    traffic->sent++;
    return YK_OK;
}

yk_status yk_bucket_traffic_contribute(yk_bucket_traffic *traffic, const yk_program *program,
                                       yk_range bucket, const yk_tensor_io *io, yk_error *err) {
    YK_ASSERT(traffic->computed < traffic->bucket_count);
    departure *d = &traffic->departures[traffic->computed++];
    d->parameters = bucket;
    traffic->last_program = program;
    YK_TRY(CALL(traffic, record, YK_COMPUTE, d->computed, err));
    return io->merge == NULL ? send_bucket(traffic, io, err) : YK_OK;
}

yk_status yk_bucket_traffic_send_remaining(yk_bucket_traffic *traffic, const yk_tensor_io *io,
                                           yk_error *err) {
    while (traffic->sent < traffic->computed) {
        YK_TRY(send_bucket(traffic, io, err));
        YK_TRY(yk_bucket_traffic_deliver(traffic, io, false, err));
    }
    return YK_OK;
}

yk_status yk_bucket_traffic_deliver(yk_bucket_traffic *traffic, const yk_tensor_io *io, bool waits,
                                    yk_error *err) {
    for (; traffic->delivered < traffic->sent; traffic->delivered++) {
        const departure *d = &traffic->departures[traffic->delivered];
        bool is_downloaded = true;
        if (!d->is_here) continue;
        if (waits) YK_TRY(CALL(traffic, block, d->downloaded, err));
        else YK_TRY(CALL(traffic, passed, d->downloaded, &is_downloaded, err));
        if (!is_downloaded) break;
        for (size_t i = d->parameters.first; i < d->parameters.first + d->parameters.count; i++)
            if (yk_parameter_is_delivered(&traffic->last_program->graph->parameters[i]))
                YK_TRY(io->deliver(io->context, i, traffic->destinations[i], err));
    }
    return YK_OK;
}

bool yk_bucket_traffic_has_undelivered(const yk_bucket_traffic *traffic) {
    return traffic->delivered < traffic->computed;
}

yk_status yk_bucket_traffic_merge_remaining(yk_bucket_traffic *traffic, const yk_program *program,
                                            const yk_tensor_io *io, yk_error *err) {
    size_t seen = 0;
    bool is_here = false;
    for (size_t i = 0; i < program->command_count; i++)
        if (program->commands[i].kind == YK_COMMAND_CONTRIBUTE && ++seen > traffic->merged)
            YK_TRY(merge(traffic, program, program->commands[i].parameters, io, &is_here, err));
    return YK_OK;
}
