#include "worker/graph/executor.h"

#include "base/log.h"
#include "base/memory.h"
#include "worker/graph/captured_program.h"

#define CALL(executor, slot, ...) (executor)->backend->call->slot((executor)->backend, __VA_ARGS__)

/* No program is captured once the graphs have this many nodes, or this many programs are. Every
 * node takes some of the device's memory, and some time at start-up. */
enum { MAX_GRAPH_NODES = 16384, MAX_CAPTURED_PROGRAMS = 16 };

/* A bucket's way out of the device, in a task's last pass. */
typedef struct {
    yk_range parameters;
    yk_event *computed, *downloaded;
    bool is_here; /* This device delivers the bucket. */
} departure;

typedef struct {
    yk_span device[YK_PORT_COUNT], pinned[YK_PORT_COUNT];
    const yk_program *program;
    bool is_sent;
    yk_event *done;  /* Passes when no queued work uses these ports. */
    size_t unscored; /* Samples whose outputs are not yet in the scores. */
} port_set;

struct yk_executor {
    yk_backend *backend;
    yk_span memory[2]; /* By yk_place. Every other span is part of these. */
    size_t allocated[2];
    yk_span arena, weights, packed, sums;
    /* Both are pinned. They are one span unless the weights are shared, which is safe because a sum
     * is downloaded only after the weights have been uploaded. */
    yk_span incoming, outgoing;
    port_set ports[2];
    size_t turn;
    port_set *running; /* The ports of the last pass that was run. */
    yk_event *fence;

    struct {
        const yk_program *program;
        yk_captured_program *graphs;
    } captured[MAX_CAPTURED_PROGRAMS];
    size_t captured_count, graph_nodes;
    bool captures, replays;
    bool times_tasks, is_timed; /* The second is set once this task's end has been marked. */

    departure *departures; /* One for each bucket, in the order in which they are computed. */
    size_t bucket_count;
    size_t computed, merged, sent, delivered; /* How many departures have come that far. */
    const yk_program *last_program;           /* That of the task's last pass. */
    void **destinations; /* By parameter: where its sum is downloaded in this task. */
    yk_executor_totals scores;
};

static size_t padded(size_t size_bytes) { return yk_round_up(size_bytes, YK_ALIGNMENT); }

void yk_memory_needs_include(yk_memory_needs *needs, const yk_program *program) {
    needs->arena_bytes = YK_MAX(needs->arena_bytes, program->arena_bytes);
    needs->packed_bytes = YK_MAX(needs->packed_bytes, program->packed_bytes);
    for (int port = 0; port < YK_PORT_COUNT; port++)
        needs->port_bytes[port] = YK_MAX(needs->port_bytes[port], program->port_bytes[port]);
    for (size_t i = 0; i < program->command_count; i++)
        if (program->commands[i].kernel != NULL)
            needs->workspace_bytes =
                YK_MAX(needs->workspace_bytes, program->commands[i].kernel->workspace_bytes);
    needs->parameter_bytes = yk_parameter_bytes(program->graph);
}

static bool has_port(const yk_memory_needs *needs, int port, yk_place place) {
    return !(needs->is_fed && port == YK_PORT_SAMPLES && place == YK_PINNED);
}

size_t yk_memory_needs_bytes(const yk_memory_needs *needs, yk_place place) {
    size_t total = needs->parameter_bytes;
    for (int port = 0; port < YK_PORT_COUNT; port++)
        if (has_port(needs, port, place)) total += 2 * padded(needs->port_bytes[port]);
    if (place == YK_PINNED) return total;
    return total + needs->parameter_bytes + needs->packed_bytes + needs->arena_bytes;
}

static yk_span allocate_span(yk_executor *executor, yk_place place, size_t size_bytes) {
    const yk_span part =
        yk_span_part(executor->memory[place], executor->allocated[place], size_bytes);
    executor->allocated[place] += padded(size_bytes);
    return part;
}

static yk_status departures_init(yk_executor *executor, const yk_graph *graph, yk_error *err) {
    YK_TRY(YK_NEW(executor->departures, graph->parameter_count, err));
    for (size_t i = 0; i < graph->parameter_count;
         i += yk_bucket_from(graph, executor->backend, i).count) {
        departure *d = &executor->departures[executor->bucket_count++];
        YK_TRY(CALL(executor, event_create, &d->computed, err));
        YK_TRY(CALL(executor, event_create, &d->downloaded, err));
    }
    return YK_NEW(executor->destinations, graph->parameter_count, err);
}

static yk_status port_set_init(yk_executor *executor, port_set *set, const yk_memory_needs *needs,
                               yk_error *err) {
    for (int port = 0; port < YK_PORT_COUNT; port++) {
        set->device[port] = allocate_span(executor, YK_DEVICE, needs->port_bytes[port]);
        if (has_port(needs, port, YK_PINNED))
            set->pinned[port] = allocate_span(executor, YK_PINNED, needs->port_bytes[port]);
    }
    return CALL(executor, event_create, &set->done, err);
}

static yk_status executor_init(yk_executor *executor, const yk_graph *graph,
                               const yk_memory_needs *needs, yk_span shared_weights,
                               yk_error *err) {
    for (yk_place place = YK_DEVICE; place <= YK_PINNED; place++)
        YK_TRY(CALL(executor, reserve, place, yk_memory_needs_bytes(needs, place),
                    &executor->memory[place], err));
    executor->arena = allocate_span(executor, YK_DEVICE, needs->arena_bytes);
    executor->weights = allocate_span(executor, YK_DEVICE, needs->parameter_bytes);
    executor->packed = allocate_span(executor, YK_DEVICE, needs->packed_bytes);
    executor->sums = allocate_span(executor, YK_DEVICE, needs->parameter_bytes);
    executor->outgoing = allocate_span(executor, YK_PINNED, needs->parameter_bytes);
    executor->incoming = shared_weights.at != NULL ? shared_weights : executor->outgoing;
    executor->captures = executor->replays = executor->backend->call->capture != NULL;
    executor->times_tasks = shared_weights.at != NULL && executor->backend->call->mark_time != NULL;
    YK_TRY(departures_init(executor, graph, err));
    for (int i = 0; i < 2; i++) YK_TRY(port_set_init(executor, &executor->ports[i], needs, err));
    return CALL(executor, event_create, &executor->fence, err);
}

yk_status yk_executor_create(yk_backend *backend, const yk_graph *graph,
                             const yk_memory_needs *needs, yk_span shared_weights,
                             yk_executor **out, yk_error *err) {
    yk_executor *executor = NULL;
    YK_TRY(YK_NEW(executor, 1, err));
    executor->backend = backend;
    YK_RETURN_OR_DESTROY(executor_init(executor, graph, needs, shared_weights, err), executor, out,
                         yk_executor_destroy);
}

void yk_executor_destroy(yk_executor *executor) {
    if (executor == NULL) return;
    yk_error ignored;
    CALL(executor, drain, &ignored);
    for (size_t i = 0; i < executor->captured_count; i++)
        yk_captured_program_destroy(executor->captured[i].graphs);
    for (size_t i = 0; i < executor->bucket_count; i++) {
        CALL(executor, event_destroy, executor->departures[i].computed);
        CALL(executor, event_destroy, executor->departures[i].downloaded);
    }
    for (int i = 0; i < 2; i++) CALL(executor, event_destroy, executor->ports[i].done);
    CALL(executor, event_destroy, executor->fence);
    CALL(executor, release, executor->memory[YK_DEVICE]);
    CALL(executor, release, executor->memory[YK_PINNED]);
    yk_free(executor->departures);
    yk_free(executor->destinations);
    yk_free(executor);
}

static int variant_of(const yk_executor *executor, const port_set *set, yk_pass pass) {
    return 2 * (int)(set - executor->ports) + pass.is_first;
}

static yk_pass_memory memory_of(const yk_executor *executor, int variant) {
    return (yk_pass_memory){executor->arena,
                            executor->weights,
                            executor->packed,
                            executor->sums,
                            executor->ports[variant / 2].device,
                            .is_first = variant % 2};
}

/* A graph that lacked a kernel that packs would seem right while the last task's results remained.
 */
static yk_status overwrite_packed_weights(yk_executor *executor, yk_error *err) {
    const yk_span packed = executor->packed, anything = executor->outgoing;
    for (size_t done = 0, bytes = 0; done < packed.size_bytes; done += bytes) {
        bytes = YK_MIN(packed.size_bytes - done, anything.size_bytes);
        YK_TRY(CALL(executor, copy, YK_UPLOAD, yk_span_part(packed, done, bytes),
                    yk_span_part(anything, 0, bytes), err));
    }
    return CALL(executor, drain, err);
}

yk_status yk_executor_capture(yk_executor *executor, const yk_program *program, bool *is_captured,
                              yk_error *err) {
    *is_captured = false;
    if (!executor->captures || executor->captured_count == MAX_CAPTURED_PROGRAMS ||
        executor->graph_nodes >= MAX_GRAPH_NODES)
        return YK_OK;
    yk_pass_memory variants[YK_PASS_VARIANTS];
    for (int v = 0; v < YK_PASS_VARIANTS; v++) variants[v] = memory_of(executor, v);
    yk_captured_program **graphs = &executor->captured[executor->captured_count].graphs;
    const yk_status status = yk_captured_program_create(program, variants, graphs, err);
    if (status == YK_UNSUPPORTED || status == YK_NO_MEMORY) {
        const yk_error why = *err;
        YK_TRY(CALL(executor, drain, err)); /* It fails if the refusal came from a fault. */
        yk_log("warning: launching kernels one at a time%s, which is slower: %s",
               executor->captured_count > 0 ? " in some sizes of pass" : "", why.cause);
        executor->captures = false;
        return YK_OK;
    }
    YK_TRY(status);
    executor->graph_nodes += yk_captured_program_nodes(*graphs);
    executor->captured[executor->captured_count++].program = program;
    *is_captured = true;
    return overwrite_packed_weights(executor, err);
}

/* The graphs are kept until the end, since destroying them could wait for the device. */
void yk_executor_stop_replaying(yk_executor *executor, const yk_error *why) {
    if (executor->replays)
        yk_log("warning: launching kernels one at a time on %s, which is slower: %s",
               executor->backend->description.text, why->cause);
    executor->captures = executor->replays = false;
}

/* Makes `later` wait for all that is in `earlier` so far. */
static yk_status order_streams(yk_executor *executor, yk_stream earlier, yk_stream later,
                               yk_error *err) {
    YK_TRY(CALL(executor, record, earlier, executor->fence, err));
    return CALL(executor, await, later, executor->fence, err);
}

static port_set *staged(yk_executor *executor) { return &executor->ports[executor->turn % 2]; }

static yk_status accumulate_scores(yk_executor *executor, port_set *set, yk_error *err) {
    YK_TRY(CALL(executor, block, set->done, err));
    const float *loss = (const float *)set->pinned[YK_PORT_LOSS].at;
    const float *correct = (const float *)set->pinned[YK_PORT_CORRECT].at;
    for (size_t i = 0; i < set->unscored; i++) {
        executor->scores.loss += loss[i];
        executor->scores.correct += correct[i];
    }
    set->unscored = 0;
    return YK_OK;
}

yk_status yk_executor_stage(yk_executor *executor, const yk_program *program, float loss_scale,
                            void *ports[YK_FIRST_OUTPUT_PORT], yk_error *err) {
    executor->turn++;
    port_set *set = staged(executor);
    YK_TRY(accumulate_scores(executor, set, err));
    set->program = program;
    set->is_sent = false;
    for (int port = 0; port < YK_FIRST_OUTPUT_PORT; port++) ports[port] = set->pinned[port].at;
    for (size_t i = 0; i < program->port_bytes[YK_PORT_LOSS_GRADIENT] / sizeof(float); i++)
        ((float *)ports[YK_PORT_LOSS_GRADIENT])[i] = loss_scale;
    return YK_OK;
}

yk_span yk_executor_samples(const yk_executor *executor) {
    const port_set *set = &executor->ports[executor->turn % 2];
    return yk_span_part(set->device[YK_PORT_SAMPLES], 0, set->program->port_bytes[YK_PORT_SAMPLES]);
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

static yk_status enqueue_transfer(yk_executor *executor, const transfer *t, yk_error *err) {
    const yk_span host = {t->host, t->device.size_bytes, YK_PINNED};
    if (host.size_bytes == 0) return YK_OK;
    if (t->stream == YK_UPLOAD) return CALL(executor, copy, YK_UPLOAD, t->device, host, err);
    return CALL(executor, copy, YK_DOWNLOAD, host, t->device, err);
}

/* Extends `t` if `next` follows it both on the device and on the host. Otherwise enqueues `t`, and
 * replaces it with `next`. */
static yk_status add_transfer(yk_executor *executor, transfer *t, transfer next, yk_error *err) {
    const size_t stride = yk_parameter_stride(t->device.size_bytes);
    if (stride > 0 && next.is_lent == t->is_lent && next.device.at == t->device.at + stride &&
        (uintptr_t)next.host == (uintptr_t)t->host + stride) {
        t->device.size_bytes = stride + next.device.size_bytes;
        return YK_OK;
    }
    YK_TRY(enqueue_transfer(executor, t, err));
    *t = next;
    return YK_OK;
}

static yk_status load_weights(yk_executor *executor, yk_range bucket, const yk_tensor_io *io,
                              yk_error *err) {
    const yk_program *program = executor->running->program;
    transfer t = {0};
    for (size_t i = bucket.first; i < bucket.first + bucket.count; i++) {
        const void *lent = NULL;
        if (!program->parameters[i].is_read) continue;
        if (io->borrow_weights != NULL) YK_TRY(io->borrow_weights(io->context, i, &lent, err));
        char *source = lent != NULL ? (char *)lent : part_of(executor->incoming, program, i).at;
        if (lent == NULL) YK_TRY(io->fetch(io->context, i, source, err));
        const transfer next = {YK_UPLOAD, part_of(executor->weights, program, i), source,
                               lent != NULL};
        YK_TRY(add_transfer(executor, &t, next, err));
    }
    YK_TRY(enqueue_transfer(executor, &t, err));
    return order_streams(executor, YK_UPLOAD, YK_COMPUTE, err);
}

/* Merges the sums from the bucket's first contribution to its last. */
static yk_status merge(yk_executor *executor, const yk_program *program, yk_range bucket,
                       const yk_tensor_io *io, bool *is_here, yk_error *err) {
    const size_t number = executor->merged++;
    yk_span sums = {0};
    *is_here = true;
    if (io->merge == NULL) return YK_OK;
    for (size_t i = bucket.first; i < bucket.first + bucket.count; i++) {
        if (program->graph->parameters[i].contribution == YK_NO_VALUE) continue;
        const yk_span sum = part_of(executor->sums, program, i);
        if (sums.at == NULL) sums = sum;
        sums.size_bytes = (size_t)(sum.at - sums.at) + sum.size_bytes;
    }
    return io->merge(io->context, number, sums, is_here, err);
}

static yk_status download(yk_executor *executor, yk_range bucket, const yk_tensor_io *io,
                          yk_error *err) {
    const yk_program *program = executor->last_program;
    transfer t = {0};
    for (size_t i = bucket.first; i < bucket.first + bucket.count; i++) {
        void *lent = NULL;
        executor->destinations[i] = part_of(executor->outgoing, program, i).at;
        if (program->graph->parameters[i].contribution == YK_NO_VALUE) continue;
        if (io->borrow_gradient != NULL) YK_TRY(io->borrow_gradient(io->context, i, &lent, err));
        if (lent != NULL) executor->destinations[i] = lent;
        const transfer next = {YK_DOWNLOAD, part_of(executor->sums, program, i),
                               executor->destinations[i], lent != NULL};
        YK_TRY(add_transfer(executor, &t, next, err));
    }
    return enqueue_transfer(executor, &t, err);
}

/* Enqueues the merge and the download of the next bucket whose kernels have been enqueued. */
static yk_status send_bucket(yk_executor *executor, const yk_tensor_io *io, yk_error *err) {
    departure *d = &executor->departures[executor->sent];
    YK_TRY(CALL(executor, await, YK_DOWNLOAD, d->computed, err));
    YK_TRY(merge(executor, executor->last_program, d->parameters, io, &d->is_here, err));
    if (d->is_here) {
        YK_TRY(download(executor, d->parameters, io, err));
        YK_TRY(CALL(executor, record, YK_DOWNLOAD, d->downloaded, err));
    }
    executor->sent++;
    return YK_OK;
}

/* A merge may block, so it waits until the whole pass has been enqueued. */
static yk_status contribute(yk_executor *executor, yk_range bucket, const yk_tensor_io *io,
                            yk_error *err) {
    YK_ASSERT(executor->computed < executor->bucket_count);
    departure *d = &executor->departures[executor->computed++];
    d->parameters = bucket;
    YK_TRY(CALL(executor, record, YK_COMPUTE, d->computed, err));
    return io->merge == NULL ? send_bucket(executor, io, err) : YK_OK;
}

/* Delivers the buckets that have been downloaded. With `waits`, waits for all that were sent. */
static yk_status deliver(yk_executor *executor, const yk_tensor_io *io, bool waits, yk_error *err) {
    for (; executor->delivered < executor->sent; executor->delivered++) {
        const departure *d = &executor->departures[executor->delivered];
        bool is_downloaded = true;
        if (!d->is_here) continue;
        if (waits) YK_TRY(CALL(executor, block, d->downloaded, err));
        else YK_TRY(CALL(executor, passed, d->downloaded, &is_downloaded, err));
        if (!is_downloaded) break;
        for (size_t i = d->parameters.first; i < d->parameters.first + d->parameters.count; i++)
            if (yk_parameter_is_delivered(&executor->last_program->graph->parameters[i]))
                YK_TRY(io->deliver(io->context, i, executor->destinations[i], err));
    }
    return YK_OK;
}

static yk_status copy_ports(yk_executor *executor, yk_stream stream, yk_error *err) {
    const port_set *set = staged(executor);
    for (int port = 0; port < YK_PORT_COUNT; port++) {
        const size_t size = set->program->port_bytes[port];
        const bool is_input = port < YK_FIRST_OUTPUT_PORT;
        if (size == 0 || set->pinned[port].at == NULL || is_input != (stream == YK_UPLOAD))
            continue;
        const yk_span device = yk_span_part(set->device[port], 0, size);
        const yk_span pinned = yk_span_part(set->pinned[port], 0, size);
        YK_TRY(CALL(executor, copy, stream, is_input ? device : pinned, is_input ? pinned : device,
                    err));
    }
    return CALL(executor, record, stream, set->done, err);
}

yk_status yk_executor_send(yk_executor *executor, yk_error *err) {
    if (staged(executor)->is_sent) return YK_OK;
    staged(executor)->is_sent = true;
    return copy_ports(executor, YK_UPLOAD, err);
}

static const yk_captured_program *graphs_of(const yk_executor *executor,
                                            const yk_program *program) {
    for (size_t i = 0; executor->replays && i < executor->captured_count; i++)
        if (executor->captured[i].program == program) return executor->captured[i].graphs;
    return NULL;
}

/* Enqueues the kernel of command `*at`, or the whole segment that starts there, and moves `*at`
 * past what it enqueued. */
static yk_status enqueue_kernels(yk_executor *executor, yk_pass pass, size_t *at, yk_error *err) {
    const yk_program *program = executor->running->program;
    const int variant = variant_of(executor, executor->running, pass);
    const yk_captured_program *graphs = graphs_of(executor, program);
    if (graphs != NULL) {
        const yk_status status = yk_captured_program_replay(graphs, variant, at, err);
        if (status != YK_UNSUPPORTED) return status;
        const yk_error why = *err;
        /* This call fails if the refusal came from a fault. */
        YK_TRY(CALL(executor, record, YK_COMPUTE, executor->fence, err));
        yk_executor_stop_replaying(executor, &why);
    }
    const yk_pass_memory memory = memory_of(executor, variant);
    yk_launch launch;
    if (!yk_program_launch(program, &program->commands[(*at)++], &memory, &launch)) return YK_OK;
    return CALL(executor, launch, launch.kernel, &launch.operands, err);
}

static yk_status run_commands(yk_executor *executor, yk_pass pass, const yk_tensor_io *io,
                              yk_error *err) {
    const yk_program *program = executor->running->program;
    if (pass.is_first && executor->times_tasks) YK_TRY(CALL(executor, mark_time, false, err));
    for (size_t at = 0; at < program->command_count;) {
        const yk_command *command = &program->commands[at];
        if (command->kernel != NULL) YK_TRY(enqueue_kernels(executor, pass, &at, err));
        else at++;
        if (command->kind == YK_COMMAND_LOAD_WEIGHTS && pass.is_first)
            YK_TRY(load_weights(executor, command->parameters, io, err));
        if (command->kind == YK_COMMAND_CONTRIBUTE && pass.is_last)
            YK_TRY(contribute(executor, command->parameters, io, err));
        YK_TRY(deliver(executor, io, false, err));
    }
    executor->is_timed = pass.is_last && executor->times_tasks;
    if (executor->is_timed) YK_TRY(CALL(executor, mark_time, true, err));
    while (executor->sent < executor->computed) {
        YK_TRY(send_bucket(executor, io, err));
        YK_TRY(deliver(executor, io, false, err));
    }
    return YK_OK;
}

yk_status yk_executor_run(yk_executor *executor, yk_pass pass, const yk_tensor_io *io,
                          yk_error *err) {
    port_set *set = executor->running = staged(executor);
    const yk_program *program = set->program;
    YK_ASSERT(program != NULL && program->arena_bytes <= executor->arena.size_bytes);
    YK_ASSERT(program->packed_bytes <= executor->packed.size_bytes);
    if (pass.is_last) executor->last_program = program;
    YK_TRY(yk_executor_send(executor, err));
    YK_TRY(order_streams(executor, YK_UPLOAD, YK_COMPUTE, err));
    YK_TRY(run_commands(executor, pass, io, err));
    set->unscored = program->port_bytes[YK_PORT_LOSS] / sizeof(float);
    YK_TRY(order_streams(executor, YK_COMPUTE, YK_DOWNLOAD, err));
    return copy_ports(executor, YK_DOWNLOAD, err);
}

yk_status yk_executor_poll(yk_executor *executor, const yk_tensor_io *io, bool *is_busy,
                           yk_error *err) {
    bool is_done = false;
    YK_TRY(deliver(executor, io, false, err));
    YK_TRY(CALL(executor, passed, executor->running->done, &is_done, err));
    *is_busy = !is_done;
    return YK_OK;
}

static void reset_task(yk_executor *executor) {
    executor->computed = executor->merged = executor->sent = executor->delivered = 0;
    executor->ports[0].unscored = executor->ports[1].unscored = 0;
    executor->scores = (yk_executor_totals){0};
    executor->is_timed = false;
}

/* No kernel is running afterward, so the next task may overwrite the weights. */
yk_status yk_executor_finish(yk_executor *executor, const yk_tensor_io *io,
                             yk_executor_totals *scores, yk_error *err) {
    YK_ASSERT(executor->running != NULL);
    YK_TRY(deliver(executor, io, true, err));
    port_set *earlier = &executor->ports[executor->running == executor->ports];
    if (earlier->unscored > 0) YK_TRY(accumulate_scores(executor, earlier, err));
    YK_TRY(accumulate_scores(executor, executor->running, err));
    if (executor->is_timed) YK_TRY(CALL(executor, marked_time, &executor->scores.seconds, err));
    *scores = executor->scores;
    reset_task(executor);
    return YK_OK;
}

const float *yk_executor_logits(const yk_executor *executor) {
    return (const float *)executor->running->pinned[YK_PORT_LOGITS].at;
}

yk_status yk_executor_merge_remaining(yk_executor *executor, const yk_program *program,
                                      const yk_tensor_io *io, yk_error *err) {
    size_t seen = 0;
    bool is_here = false;
    for (size_t i = 0; i < program->command_count; i++)
        if (program->commands[i].kind == YK_COMMAND_CONTRIBUTE && ++seen > executor->merged)
            YK_TRY(merge(executor, program, program->commands[i].parameters, io, &is_here, err));
    return YK_OK;
}

yk_status yk_executor_abandon(yk_executor *executor, yk_error *err) {
    reset_task(executor);
    return CALL(executor, drain, err);
}
