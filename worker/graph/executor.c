#include "worker/graph/executor.h"

#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "worker/graph/captured_program.h"
#include "worker/graph/port_set.h"

#define CALL(executor, slot, ...) (executor)->backend->call->slot((executor)->backend, __VA_ARGS__)

/* No program is captured once the graphs have this many nodes, or this many programs are. Every
 * node takes some of the device's memory, and some time at start-up. */
enum { MAX_GRAPH_NODES = 16384, MAX_CAPTURED_PROGRAMS = 16 };

struct yk_executor {
    yk_backend *backend;
    yk_span memory[2]; /* By yk_place. Every other span is part of these. */
    size_t allocated[2];
    yk_span arena, packed;
    yk_bucket_memory parameters;
    yk_bucket_traffic *traffic;
    yk_port_set ports[2];
    int staged, running; /* The port sets of the last pass that was staged, and that was run. */
    size_t unscored[2];  /* By port set: samples whose outputs are not yet in the scores. */
    yk_executor_totals scores;
    yk_event *fence;

    struct {
        const yk_program *program;
        yk_captured_program *graphs;
    } captured[MAX_CAPTURED_PROGRAMS];
    size_t captured_count, graph_nodes;
    bool captures, replays;
    bool times_tasks, is_timed; /* The second is set once this task's end has been marked. */
};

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

size_t yk_memory_needs_bytes(const yk_memory_needs *needs, yk_place place) {
    const size_t total =
        needs->parameter_bytes + 2 * yk_port_set_bytes(needs->port_bytes, needs->is_fed, place);
    if (place == YK_PINNED) return total;
    return total + needs->parameter_bytes + needs->packed_bytes + needs->arena_bytes;
}

static yk_span allocate_span(yk_executor *executor, yk_place place, size_t size_bytes) {
    const yk_span part =
        yk_span_part(executor->memory[place], executor->allocated[place], size_bytes);
    executor->allocated[place] += yk_round_up(size_bytes, YK_ALIGNMENT);
    return part;
}

static yk_status port_set_init(yk_executor *executor, yk_port_set *set,
                               const yk_memory_needs *needs, yk_error *err) {
    *set = (yk_port_set){executor->backend, .is_fed = needs->is_fed};
    for (yk_place place = YK_DEVICE; place <= YK_PINNED; place++)
        set->memory[place] = allocate_span(
            executor, place, yk_port_set_bytes(needs->port_bytes, needs->is_fed, place));
    return CALL(executor, event_create, &set->done, err);
}

static yk_status executor_init(yk_executor *executor, const yk_graph *graph,
                               const yk_memory_needs *needs, yk_span shared_weights,
                               yk_error *err) {
    for (yk_place place = YK_DEVICE; place <= YK_PINNED; place++)
        YK_TRY(CALL(executor, reserve, place, yk_memory_needs_bytes(needs, place),
                    &executor->memory[place], err));
    yk_bucket_memory *parameters = &executor->parameters;
    executor->arena = allocate_span(executor, YK_DEVICE, needs->arena_bytes);
    parameters->weights = allocate_span(executor, YK_DEVICE, needs->parameter_bytes);
    executor->packed = allocate_span(executor, YK_DEVICE, needs->packed_bytes);
    parameters->sums = allocate_span(executor, YK_DEVICE, needs->parameter_bytes);
    parameters->outgoing = allocate_span(executor, YK_PINNED, needs->parameter_bytes);
    parameters->incoming = shared_weights.at != NULL ? shared_weights : parameters->outgoing;
    executor->captures = executor->replays = executor->backend->call->capture != NULL;
    executor->times_tasks = shared_weights.at != NULL && executor->backend->call->mark_time != NULL;
    YK_TRY(
        yk_bucket_traffic_create(executor->backend, graph, *parameters, &executor->traffic, err));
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
    yk_bucket_traffic_destroy(executor->traffic);
    for (int i = 0; i < 2; i++) CALL(executor, event_destroy, executor->ports[i].done);
    CALL(executor, event_destroy, executor->fence);
    CALL(executor, release, executor->memory[YK_DEVICE]);
    CALL(executor, release, executor->memory[YK_PINNED]);
    yk_free(executor);
}

/* One of a pass's YK_PASS_VARIANTS. */
static int variant_of(int port_set, bool is_first) { return 2 * port_set + is_first; }

/* The result points to `ports`, which this fills. */
static yk_pass_memory memory_of(const yk_executor *executor, const yk_program *program, int variant,
                                yk_span ports[YK_PORT_COUNT]) {
    for (yk_port port = 0; port < YK_PORT_COUNT; port++)
        ports[port] = yk_port_set_port(&executor->ports[variant / 2], program, port, YK_DEVICE);
    return (yk_pass_memory){
        executor->arena, executor->parameters.weights, executor->packed, executor->parameters.sums,
        ports,           .is_first = variant % 2};
}

yk_status yk_executor_erase_packed_weights(yk_executor *executor, yk_error *err) {
    const yk_span packed = executor->packed, zeros = executor->parameters.outgoing;
    memset(zeros.at, 0, YK_MIN(packed.size_bytes, zeros.size_bytes));
    for (size_t done = 0, bytes = 0; done < packed.size_bytes; done += bytes) {
        bytes = YK_MIN(packed.size_bytes - done, zeros.size_bytes);
        YK_TRY(CALL(executor, copy, YK_UPLOAD, yk_span_part(packed, done, bytes),
                    yk_span_part(zeros, 0, bytes), err));
    }
    return CALL(executor, drain, err);
}

bool yk_executor_can_capture(const yk_executor *executor) {
    return executor->captures && executor->captured_count < MAX_CAPTURED_PROGRAMS &&
           executor->graph_nodes < MAX_GRAPH_NODES;
}

yk_status yk_executor_capture(yk_executor *executor, const yk_program *program, bool *is_captured,
                              yk_error *err) {
    YK_ASSERT(yk_executor_can_capture(executor));
    *is_captured = false;
    yk_pass_memory variants[YK_PASS_VARIANTS];
    yk_span ports[YK_PASS_VARIANTS][YK_PORT_COUNT];
    for (int v = 0; v < YK_PASS_VARIANTS; v++)
        variants[v] = memory_of(executor, program, v, ports[v]);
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
    return YK_OK;
}

/* The graphs are kept until the end, since destroying them could wait for the device. */
void yk_executor_stop_replaying(yk_executor *executor, const yk_error *why) {
    if (executor->replays)
        yk_log("warning: launching kernels one at a time on %s, which is slower: %s",
               executor->backend->description.text, why->cause);
    executor->captures = executor->replays = false;
}

static void *pinned_port(const yk_port_set *set, yk_port port) {
    return yk_port_set_port(set, set->program, port, YK_PINNED).at;
}

static yk_status accumulate_scores(yk_executor *executor, int port_set, yk_error *err) {
    yk_port_set *set = &executor->ports[port_set];
    YK_TRY(yk_port_set_wait(set, err));
    if (executor->unscored[port_set] == 0) return YK_OK;
    const float *loss = pinned_port(set, YK_PORT_LOSS),
                *correct = pinned_port(set, YK_PORT_CORRECT);
    for (size_t i = 0; i < executor->unscored[port_set]; i++) {
        executor->scores.loss += loss[i];
        executor->scores.correct += correct[i];
    }
    executor->unscored[port_set] = 0;
    return YK_OK;
}

yk_status yk_executor_stage(yk_executor *executor, const yk_program *program, float loss_scale,
                            void *ports[YK_FIRST_OUTPUT_PORT], yk_error *err) {
    executor->staged = !executor->staged;
    yk_port_set *set = &executor->ports[executor->staged];
    YK_TRY(accumulate_scores(executor, executor->staged, err));
    set->program = program;
    set->is_sent = false;
    for (yk_port port = 0; port < YK_FIRST_OUTPUT_PORT; port++)
        ports[port] = pinned_port(set, port);
    for (size_t i = 0; i < program->port_bytes[YK_PORT_LOSS_GRADIENT] / sizeof(float); i++)
        ((float *)ports[YK_PORT_LOSS_GRADIENT])[i] = loss_scale;
    return YK_OK;
}

yk_span yk_executor_samples(const yk_executor *executor) {
    const yk_port_set *set = &executor->ports[executor->staged];
    YK_ASSERT(!set->is_sent);
    return yk_port_set_port(set, set->program, YK_PORT_SAMPLES, YK_DEVICE);
}

yk_status yk_executor_send(yk_executor *executor, yk_error *err) {
    return yk_port_set_send(&executor->ports[executor->staged], err);
}

static const yk_captured_program *graphs_of(const yk_executor *executor,
                                            const yk_program *program) {
    for (size_t i = 0; executor->replays && i < executor->captured_count; i++)
        if (executor->captured[i].program == program) return executor->captured[i].graphs;
    return NULL;
}

/* Enqueues the kernel of command `*at`, or the whole segment that starts there, and moves `*at`
 * past what it enqueued. */
static yk_status enqueue_kernels(yk_executor *executor, const yk_program *program,
                                 const yk_pass_memory *memory, size_t *at, yk_error *err) {
    const int variant = variant_of(executor->running, memory->is_first);
    const yk_captured_program *graphs = graphs_of(executor, program);
    if (graphs != NULL) {
        const yk_status status = yk_captured_program_replay(graphs, variant, at, err);
        if (status != YK_UNSUPPORTED) return status;
        const yk_error why = *err;
        /* This call fails if the refusal came from a fault. */
        YK_TRY(CALL(executor, record, YK_COMPUTE, executor->fence, err));
        yk_executor_stop_replaying(executor, &why);
    }
    yk_launch launch;
    if (!yk_program_launch(program, &program->commands[(*at)++], memory, &launch)) return YK_OK;
    return CALL(executor, launch, launch.kernel, &launch.operands, err);
}

static yk_status run_commands(yk_executor *executor, const yk_program *program, yk_pass pass,
                              const yk_tensor_io *io, yk_error *err) {
    yk_bucket_traffic *traffic = executor->traffic;
    yk_span ports[YK_PORT_COUNT];
    const yk_pass_memory memory =
        memory_of(executor, program, variant_of(executor->running, pass.is_first), ports);
    for (size_t at = 0; at < program->command_count;) {
        const yk_command *command = &program->commands[at];
        if (command->kernel != NULL) {
            YK_TRY(yk_bucket_traffic_deliver(traffic, io, false, err));
            YK_TRY(enqueue_kernels(executor, program, &memory, &at, err));
            continue;
        }
        if (command->kind == YK_COMMAND_LOAD_WEIGHTS && pass.is_first)
            YK_TRY(yk_bucket_traffic_load(traffic, program, command->parameters, io, err));
        if (command->kind == YK_COMMAND_CONTRIBUTE && pass.is_last)
            YK_TRY(yk_bucket_traffic_contribute(traffic, program, command->parameters, io, err));
        at++;
    }
    return YK_OK;
}

/* Makes the kernels wait for the inputs. If the pass begins by loading weights, which follow the
 * inputs in YK_UPLOAD, the wait for the weights serves for both. A task's time must not include the
 * wait for its inputs. */
static yk_status begin_pass(yk_executor *executor, yk_port_set *set, yk_pass pass, yk_error *err) {
    const bool marks_time = pass.is_first && executor->times_tasks;
    const bool begins_with_weights =
        pass.is_first && set->program->commands[0].kind == YK_COMMAND_LOAD_WEIGHTS;
    YK_TRY(yk_port_set_send(set, err));
    if (marks_time || !begins_with_weights)
        YK_TRY(CALL(executor, await, YK_COMPUTE, set->done, err));
    return marks_time ? CALL(executor, mark_time, false, err) : YK_OK;
}

/* Downloads the outputs once all that is in YK_COMPUTE has ended. If the pass's last work was to
 * contribute a bucket, YK_DOWNLOAD waits for that already. */
static yk_status end_pass(yk_executor *executor, yk_port_set *set, yk_pass pass,
                          const yk_tensor_io *io, yk_error *err) {
    const yk_program *program = set->program;
    const bool ends_with_bucket =
        pass.is_last && program->commands[program->command_count - 1].kind == YK_COMMAND_CONTRIBUTE;
    executor->is_timed = pass.is_last && executor->times_tasks;
    if (executor->is_timed) YK_TRY(CALL(executor, mark_time, true, err));
    YK_TRY(yk_bucket_traffic_send_remaining(executor->traffic, io, err));
    if (executor->is_timed || !ends_with_bucket) {
        YK_TRY(CALL(executor, record, YK_COMPUTE, executor->fence, err));
        YK_TRY(CALL(executor, await, YK_DOWNLOAD, executor->fence, err));
    }
    executor->unscored[executor->running] = program->port_bytes[YK_PORT_LOSS] / sizeof(float);
    return yk_port_set_receive(set, err);
}

yk_status yk_executor_run(yk_executor *executor, yk_pass pass, const yk_tensor_io *io,
                          yk_error *err) {
    executor->running = executor->staged;
    yk_port_set *set = &executor->ports[executor->running];
    const yk_program *program = set->program;
    YK_ASSERT(program != NULL && program->command_count > 0);
    YK_ASSERT(program->arena_bytes <= executor->arena.size_bytes);
    YK_ASSERT(program->packed_bytes <= executor->packed.size_bytes);
    YK_TRY(begin_pass(executor, set, pass, err));
    YK_TRY(run_commands(executor, program, pass, io, err));
    return end_pass(executor, set, pass, io, err);
}

/* The outputs are downloaded after the buckets, so they cannot have arrived before them. */
yk_status yk_executor_poll(yk_executor *executor, const yk_tensor_io *io, bool *is_busy,
                           yk_error *err) {
    bool is_done = false;
    YK_TRY(yk_bucket_traffic_deliver(executor->traffic, io, false, err));
    if (!yk_bucket_traffic_has_undelivered(executor->traffic))
        YK_TRY(CALL(executor, passed, executor->ports[executor->running].done, &is_done, err));
    *is_busy = !is_done;
    return YK_OK;
}

static void reset_task(yk_executor *executor) {
    yk_bucket_traffic_reset(executor->traffic);
    executor->unscored[0] = executor->unscored[1] = 0;
    executor->scores = (yk_executor_totals){0};
    executor->is_timed = false;
}

/* No kernel is running afterward, so the next task may overwrite the weights. */
yk_status yk_executor_finish(yk_executor *executor, const yk_tensor_io *io,
                             yk_executor_totals *scores, yk_error *err) {
    const int earlier = !executor->running;
    YK_ASSERT(executor->ports[executor->running].program != NULL);
    YK_TRY(yk_bucket_traffic_deliver(executor->traffic, io, true, err));
    if (executor->unscored[earlier] > 0) YK_TRY(accumulate_scores(executor, earlier, err));
    YK_TRY(accumulate_scores(executor, executor->running, err));
    if (executor->is_timed) YK_TRY(CALL(executor, marked_time, &executor->scores.seconds, err));
    *scores = executor->scores;
    reset_task(executor);
    return YK_OK;
}

const float *yk_executor_logits(const yk_executor *executor) {
    return pinned_port(&executor->ports[executor->running], YK_PORT_LOGITS);
}

yk_status yk_executor_merge_remaining(yk_executor *executor, const yk_program *program,
                                      const yk_tensor_io *io, yk_error *err) {
    return yk_bucket_traffic_merge_remaining(executor->traffic, program, io, err);
}

yk_status yk_executor_abandon(yk_executor *executor, yk_error *err) {
    reset_task(executor);
    return CALL(executor, drain, err);
}
