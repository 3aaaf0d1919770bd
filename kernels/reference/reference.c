#include "kernels/reference/reference.h"

#include <string.h>

#include "base/arithmetic.h"
#include "base/memory.h"
#include "base/random.h"
#include "kernels/host_memory.h"
#include "kernels/reference/formulas.h"

enum { QUEUE_DEPTH = 1024 }; /* As on a GPU, a full queue makes the host wait. */

/* A point in a stream: it has passed once the stream has finished this many pieces of work. */
struct yk_event {
    yk_stream stream;
    uint64_t finished;
};

typedef struct {
    enum { COPY, LAUNCH, AWAIT } kind;
    yk_span to, from;
    const yk_kernel *kernel;
    yk_operands operands;
    yk_event awaited;
} work;

typedef struct {
    work ring[QUEUE_DEPTH];
    uint64_t queued, finished;
} queue;

typedef struct {
    yk_backend backend;
    queue streams[YK_STREAM_COUNT];
    uint64_t seed, draws;
    size_t bytes_computed;
} reference;

static uint64_t draw(reference *self, uint64_t below) {
    return yk_random(self->seed, self->draws++) % below;
}

static bool has_passed(const reference *self, const yk_event *event) {
    return self->streams[event->stream].finished >= event->finished;
}

/* Runs the next piece of work in a stream, if there is one and it need not wait. */
static bool advance(reference *self, queue *stream) {
    if (stream->finished == stream->queued) return false;
    const work *next = &stream->ring[stream->finished % QUEUE_DEPTH];
    if (next->kind == AWAIT && !has_passed(self, &next->awaited)) return false;
    if (next->kind == COPY) memcpy(next->to.at, next->from.at, next->to.size_bytes);
    if (next->kind == LAUNCH)
        yk_formulas[next->kernel->desc.op](&next->kernel->desc, &next->operands);
    stream->finished++;
    return true;
}

/* Runs several pieces of work from one random stream. Strict turns would keep the streams nearly in
 * step, which would hide a missing wait. */
static void run_a_burst(reference *self, const yk_event *until) {
    queue *stream = &self->streams[draw(self, YK_STREAM_COUNT)];
    for (uint64_t left = 1 << draw(self, 8); left > 0 && !has_passed(self, until); left--)
        if (!advance(self, stream)) return;
}

static yk_status block(yk_backend *backend, const yk_event *event, yk_error *err) {
    reference *self = (reference *)backend;
    while (!has_passed(self, event)) run_a_burst(self, event);
    return YK_OK;
}

static yk_status passed(yk_backend *backend, const yk_event *event, bool *out, yk_error *err) {
    reference *self = (reference *)backend;
    if (draw(self, 4) == 0) run_a_burst(self, event);
    *out = has_passed(self, event);
    return YK_OK;
}

static yk_status record(yk_backend *backend, yk_stream stream, yk_event *event, yk_error *err) {
    *event = (yk_event){stream, ((reference *)backend)->streams[stream].queued};
    return YK_OK;
}

static yk_status drain(yk_backend *backend, yk_error *err) {
    for (yk_stream stream = 0; stream < YK_STREAM_COUNT; stream++) {
        yk_event end;
        YK_TRY(record(backend, stream, &end, err));
        YK_TRY(block(backend, &end, err));
    }
    return YK_OK;
}

/* This clock counts bytes computed instead of time, so that decisions based on it are the same in
 * every run. */
static yk_status read_clock(yk_backend *backend, double *seconds, yk_error *err) {
    *seconds = 1e-9 * (double)((reference *)backend)->bytes_computed;
    return drain(backend, err);
}

static yk_status enqueue(yk_backend *backend, yk_stream id, const work *next, yk_error *err) {
    queue *stream = &((reference *)backend)->streams[id];
    if (stream->queued - stream->finished == QUEUE_DEPTH)
        YK_TRY(block(backend, &(yk_event){id, stream->finished + 1}, err));
    stream->ring[stream->queued++ % QUEUE_DEPTH] = *next;
    return YK_OK;
}

static yk_status copy(yk_backend *backend, yk_stream stream, yk_span to, yk_span from,
                      yk_error *err) {
    YK_ASSERT(to.size_bytes == from.size_bytes);
    return enqueue(backend, stream, &(work){.kind = COPY, .to = to, .from = from}, err);
}

static yk_status launch(yk_backend *backend, const yk_kernel *kernel, const yk_operands *operands,
                        yk_error *err) {
    const work next = {.kind = LAUNCH, .kernel = kernel, .operands = *operands};
    ((reference *)backend)->bytes_computed += yk_type_bytes(kernel->desc.outputs);
    return enqueue(backend, YK_COMPUTE, &next, err);
}

static yk_status await(yk_backend *backend, yk_stream stream, const yk_event *event,
                       yk_error *err) {
    return enqueue(backend, stream, &(work){.kind = AWAIT, .awaited = *event}, err);
}

static yk_status reserve(yk_backend *backend, yk_place place, size_t size_bytes, yk_span *out,
                         yk_error *err) {
    YK_TRY(yk_host_memory_reserve(backend, place, size_bytes, out, err));
    memset(out->at, 0xff, size_bytes);
    return YK_OK;
}

static yk_status prepare(yk_backend *backend, const yk_kernel_desc *desc, yk_kernel **out,
                         yk_error *err) {
    if (yk_formulas[desc->op] == NULL)
        return yk_fail(err, YK_UNSUPPORTED, "", "the reference backend has no such operator");
    YK_TRY(YK_NEW(*out, 1, err));
    (*out)->desc = *desc;
    (*out)->workspace_bytes = yk_formula_workspace_bytes(desc);
    return YK_OK;
}

static yk_status event_create(yk_backend *backend, yk_event **out, yk_error *err) {
    return YK_NEW(*out, 1, err);
}

static void discard(yk_backend *backend, yk_kernel *kernel) { yk_free(kernel); }
static void event_destroy(yk_backend *backend, yk_event *event) { yk_free(event); }
static void destroy(yk_backend *backend) { yk_free(backend); }

static const yk_backend_vtable vtable = {
    .reserve = reserve,
    .release = yk_host_memory_release,
    .free_bytes = yk_host_memory_free_bytes,
    .copy = copy,
    .register_memory = yk_host_memory_accept,
    .test_registered = yk_host_memory_accept,
    .unregister_memory = yk_host_memory_unregister,
    .prepare = prepare,
    .discard = discard,
    .launch = launch,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .record = record,
    .await = await,
    .passed = passed,
    .block = block,
    .drain = drain,
    .clock = read_clock,
    .destroy = destroy,
};

yk_status yk_reference_create(uint64_t shuffle_seed, yk_backend **out, yk_error *err) {
    reference *self = NULL;
    YK_TRY(YK_NEW(self, 1, err));
    self->backend = (yk_backend){
        .call = &vtable, .description = {"reference"}, .is_host = true, .full_speed_bytes = YK_GIB};
    self->seed = shuffle_seed;
    *out = &self->backend;
    return YK_OK;
}
