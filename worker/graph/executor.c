#include "worker/graph/executor.h"

#include "base/arithmetic.h"
#include "base/memory.h"

#define CALL(executor, slot, ...) (executor)->backend->call->slot((executor)->backend, __VA_ARGS__)

typedef struct {
    yk_span weights, sum;
    /* Pinned. It serves both ways: a sum comes down only after the weights have been read. */
    yk_span staging;
    yk_kernel *add;
    yk_event *downloaded;
} parameter;

typedef struct {
    yk_span device[YK_PORT_COUNT], pinned[YK_PORT_COUNT];
    yk_event *done;  /* The pass that last used these has ended, and its outputs are down. */
    size_t unscored; /* Samples whose outputs are not yet in the scores. */
} port_set;

struct yk_executor {
    yk_backend *backend;
    yk_span memory[2]; /* By yk_place. Everything else is carved from these. */
    size_t carved[2];
    yk_span arena;
    parameter *parameters;
    size_t parameter_count;
    port_set ports[2];
    size_t turn;
    yk_event *fence;

    size_t *downloads; /* Parameters on their way down, in order. */
    size_t download_count, delivered;
    yk_scores scores;
};

static size_t padded(size_t size_bytes) { return yk_round_up(size_bytes, YK_ALIGNMENT); }

void yk_room_include(yk_room *room, const yk_program *program) {
    room->arena_bytes = YK_MAX(room->arena_bytes, program->arena_bytes);
    for (int port = 0; port < YK_PORT_COUNT; port++)
        room->port_bytes[port] = YK_MAX(room->port_bytes[port], program->port_bytes[port]);
    room->parameter_bytes = 0;
    for (size_t i = 0; i < program->graph->parameter_count; i++)
        room->parameter_bytes += padded(yk_tensor_bytes(&program->graph->parameters[i].tensor));
}

size_t yk_room_bytes(const yk_room *room, yk_place place) {
    size_t total = room->parameter_bytes;
    for (int port = 0; port < YK_PORT_COUNT; port++) total += 2 * padded(room->port_bytes[port]);
    return place == YK_PINNED ? total : total + room->parameter_bytes + room->arena_bytes;
}

static yk_span carve(yk_executor *executor, yk_place place, size_t size_bytes) {
    const yk_span part = yk_span_part(executor->memory[place], executor->carved[place], size_bytes);
    executor->carved[place] += padded(size_bytes);
    return part;
}

static yk_status parameter_init(yk_executor *executor, parameter *p, const yk_type *type,
                                yk_error *err) {
    p->weights = carve(executor, YK_DEVICE, yk_type_bytes(type));
    p->sum = carve(executor, YK_DEVICE, yk_type_bytes(type));
    p->staging = carve(executor, YK_PINNED, yk_type_bytes(type));
    const yk_kernel_desc add = {.op = YK_OP_ADD,
                                .input_count = 2,
                                .inputs = {*type, *type},
                                .output_count = 1,
                                .outputs = {*type}};
    if (type->dtype == YK_F32) YK_TRY(CALL(executor, prepare, &add, &p->add, err));
    return CALL(executor, event_create, &p->downloaded, err);
}

static yk_status port_set_init(yk_executor *executor, port_set *set, const yk_room *room,
                               yk_error *err) {
    for (int port = 0; port < YK_PORT_COUNT; port++) {
        set->device[port] = carve(executor, YK_DEVICE, room->port_bytes[port]);
        set->pinned[port] = carve(executor, YK_PINNED, room->port_bytes[port]);
    }
    float *ones = (float *)set->pinned[YK_PORT_LOSS_GRADIENT].at;
    for (size_t i = 0; i < room->port_bytes[YK_PORT_LOSS_GRADIENT] / sizeof *ones; i++) ones[i] = 1;
    return CALL(executor, event_create, &set->done, err);
}

static yk_status executor_init(yk_executor *executor, const yk_graph *graph, const yk_room *room,
                               yk_error *err) {
    for (yk_place place = YK_DEVICE; place <= YK_PINNED; place++)
        YK_TRY(CALL(executor, reserve, place, yk_room_bytes(room, place), &executor->memory[place],
                    err));
    executor->arena = carve(executor, YK_DEVICE, room->arena_bytes);
    YK_TRY(YK_NEW(executor->downloads, graph->parameter_count, err));
    YK_TRY(YK_NEW(executor->parameters, graph->parameter_count, err));
    executor->parameter_count = graph->parameter_count;
    for (size_t i = 0; i < graph->parameter_count; i++)
        YK_TRY(parameter_init(executor, &executor->parameters[i],
                              &graph->types[graph->parameters[i].value], err));
    for (int i = 0; i < 2; i++) YK_TRY(port_set_init(executor, &executor->ports[i], room, err));
    return CALL(executor, event_create, &executor->fence, err);
}

yk_status yk_executor_create(yk_backend *backend, const yk_graph *graph, const yk_room *room,
                             yk_executor **out, yk_error *err) {
    yk_executor *executor = NULL;
    YK_TRY(YK_NEW(executor, 1, err));
    executor->backend = backend;
    YK_HAND_OVER(executor_init(executor, graph, room, err), executor, out, yk_executor_destroy);
}

void yk_executor_destroy(yk_executor *executor) {
    if (executor == NULL) return;
    yk_error ignored;
    CALL(executor, drain, &ignored);
    for (size_t i = 0; i < executor->parameter_count; i++) {
        CALL(executor, discard, executor->parameters[i].add);
        CALL(executor, event_destroy, executor->parameters[i].downloaded);
    }
    for (int i = 0; i < 2; i++) CALL(executor, event_destroy, executor->ports[i].done);
    CALL(executor, event_destroy, executor->fence);
    CALL(executor, release, executor->memory[YK_DEVICE]);
    CALL(executor, release, executor->memory[YK_PINNED]);
    yk_free(executor->parameters);
    yk_free(executor->downloads);
    yk_free(executor);
}

/* Makes `later` wait for all that is in `earlier` so far. */
static yk_status order(yk_executor *executor, yk_stream earlier, yk_stream later, yk_error *err) {
    YK_TRY(CALL(executor, record, earlier, executor->fence, err));
    return CALL(executor, await, later, executor->fence, err);
}

static yk_status score(yk_executor *executor, port_set *set, yk_error *err) {
    YK_TRY(CALL(executor, block, set->done, err));
    const float *loss = (const float *)set->pinned[YK_PORT_LOSS].at;
    const float *right = (const float *)set->pinned[YK_PORT_RIGHT].at;
    for (size_t i = 0; i < set->unscored; i++) {
        executor->scores.loss += loss[i];
        executor->scores.right += right[i];
    }
    set->unscored = 0;
    return YK_OK;
}

yk_status yk_executor_stage(yk_executor *executor, void *ports[YK_FIRST_OUTPUT_PORT],
                            yk_error *err) {
    port_set *set = &executor->ports[++executor->turn % 2];
    for (int port = 0; port < YK_FIRST_OUTPUT_PORT; port++) ports[port] = set->pinned[port].at;
    return score(executor, set, err);
}

static void *address_of(const yk_executor *executor, yk_pass pass, yk_value value) {
    const yk_home *home = &pass.program->homes[value];
    if (home->kind == YK_HOME_PORT)
        return executor->ports[executor->turn % 2].device[home->index].at;
    if (home->kind == YK_HOME_WEIGHTS) return executor->parameters[home->index].weights.at;
    if (home->kind == YK_HOME_CONTRIBUTION && pass.is_first)
        return executor->parameters[home->index].sum.at;
    return executor->arena.at + home->offset;
}

static yk_status need(yk_executor *executor, size_t index, const yk_exchange *exchange,
                      yk_error *err) {
    const parameter *p = &executor->parameters[index];
    YK_TRY(exchange->fetch(exchange->context, index, p->staging.at, err));
    YK_TRY(CALL(executor, copy, YK_UPLOAD, p->weights, p->staging, err));
    return order(executor, YK_UPLOAD, YK_COMPUTE, err);
}

static yk_status launch(yk_executor *executor, yk_pass pass, const yk_command *command,
                        yk_error *err) {
    const yk_node *node = command->node;
    yk_operands operands = {.workspace = executor->arena.at + command->workspace_offset};
    for (int i = 0; i < node->input_count; i++)
        operands.inputs[i] = address_of(executor, pass, node->inputs[i]);
    for (int i = 0; i < node->output_count; i++)
        operands.outputs[i] = address_of(executor, pass, node->outputs[i]);
    return CALL(executor, launch, command->kernel, &operands, err);
}

static yk_status contribute(yk_executor *executor, yk_pass pass, size_t index, yk_error *err) {
    const parameter *p = &executor->parameters[index];
    const yk_value value = pass.program->graph->parameters[index].contribution;
    if (value != YK_NO_VALUE && !pass.is_first) {
        const yk_operands operands = {.inputs = {p->sum.at, address_of(executor, pass, value)},
                                      .outputs = {p->sum.at}};
        YK_TRY(CALL(executor, launch, p->add, &operands, err));
    }
    if (!pass.is_last) return YK_OK;
    if (value != YK_NO_VALUE) {
        YK_TRY(order(executor, YK_COMPUTE, YK_DOWNLOAD, err));
        YK_TRY(CALL(executor, copy, YK_DOWNLOAD, p->staging, p->sum, err));
    }
    executor->downloads[executor->download_count++] = index;
    return CALL(executor, record, YK_DOWNLOAD, p->downloaded, err);
}

/* Hands over the contributions that have come down: all of them if `waits`. */
static yk_status deliver(yk_executor *executor, const yk_exchange *exchange, bool waits,
                         yk_error *err) {
    for (; executor->delivered < executor->download_count; executor->delivered++) {
        const size_t index = executor->downloads[executor->delivered];
        const parameter *p = &executor->parameters[index];
        bool is_down = true;
        if (waits) YK_TRY(CALL(executor, block, p->downloaded, err));
        else YK_TRY(CALL(executor, passed, p->downloaded, &is_down, err));
        if (!is_down) break;
        YK_TRY(exchange->deliver(exchange->context, index, p->staging.at, err));
    }
    return YK_OK;
}

static yk_status move_ports(yk_executor *executor, const yk_program *program, yk_stream stream,
                            yk_error *err) {
    const port_set *set = &executor->ports[executor->turn % 2];
    for (int port = 0; port < YK_PORT_COUNT; port++) {
        const size_t size = program->port_bytes[port];
        const bool is_input = port < YK_FIRST_OUTPUT_PORT;
        if (size == 0 || is_input != (stream == YK_UPLOAD)) continue;
        const yk_span device = yk_span_part(set->device[port], 0, size);
        const yk_span pinned = yk_span_part(set->pinned[port], 0, size);
        YK_TRY(CALL(executor, copy, stream, is_input ? device : pinned, is_input ? pinned : device,
                    err));
    }
    return YK_OK;
}

yk_status yk_executor_run(yk_executor *executor, yk_pass pass, const yk_exchange *exchange,
                          yk_error *err) {
    const yk_program *program = pass.program;
    YK_TRY(move_ports(executor, program, YK_UPLOAD, err));
    YK_TRY(order(executor, YK_UPLOAD, YK_COMPUTE, err));
    for (const yk_command *c = program->commands; c < program->commands + program->command_count;
         c++) {
        if (c->kind == YK_COMMAND_RUN) YK_TRY(launch(executor, pass, c, err));
        else if (c->kind == YK_COMMAND_CONTRIBUTE)
            YK_TRY(contribute(executor, pass, c->parameter, err));
        else if (pass.is_first) YK_TRY(need(executor, c->parameter, exchange, err));
        YK_TRY(deliver(executor, exchange, false, err));
    }
    port_set *set = &executor->ports[executor->turn % 2];
    set->unscored = program->port_bytes[YK_PORT_LOSS] / sizeof(float);
    YK_TRY(order(executor, YK_COMPUTE, YK_DOWNLOAD, err));
    YK_TRY(move_ports(executor, program, YK_DOWNLOAD, err));
    return CALL(executor, record, YK_DOWNLOAD, set->done, err);
}

static void forget_task(yk_executor *executor) {
    executor->download_count = executor->delivered = 0;
    executor->ports[0].unscored = executor->ports[1].unscored = 0;
    executor->scores = (yk_scores){0};
}

/* The device is idle afterward, which is what lets the next task overwrite the weights. */
yk_status yk_executor_finish(yk_executor *executor, const yk_exchange *exchange, yk_scores *scores,
                             yk_error *err) {
    YK_TRY(deliver(executor, exchange, true, err));
    for (size_t age = 1; age <= 2; age++)
        YK_TRY(score(executor, &executor->ports[(executor->turn + age) % 2], err));
    *scores = executor->scores;
    forget_task(executor);
    return YK_OK;
}

yk_status yk_executor_abandon(yk_executor *executor, yk_error *err) {
    forget_task(executor);
    return CALL(executor, drain, err);
}
