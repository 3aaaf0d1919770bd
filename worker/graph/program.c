#include "worker/graph/program.h"

#include "base/memory.h"
#include "worker/graph/planner.h"
#include "worker/graph/registry.h"

static void find_locations(yk_program *program) {
    const yk_graph *graph = program->graph;
    for (size_t i = 0, offset = 0; i < graph->parameter_count; i++) {
        const yk_parameter *parameter = &graph->parameters[i];
        program->parameters[i].offset = offset;
        offset += yk_parameter_stride(yk_tensor_bytes(&parameter->tensor));
        program->locations[parameter->value] = (yk_value_location){YK_IN_WEIGHTS, .index = i};
        if (parameter->contribution != YK_NO_VALUE)
            program->locations[parameter->contribution] =
                (yk_value_location){YK_IN_CONTRIBUTION, .index = i};
    }
    for (size_t port = 0; port < YK_PORT_COUNT; port++) {
        if (graph->ports[port] == YK_NO_VALUE) continue;
        program->locations[graph->ports[port]] = (yk_value_location){YK_IN_PORT, .index = port};
        program->port_bytes[port] = yk_type_bytes(&graph->types[graph->ports[port]]);
    }
}

/* What is known while the commands are being listed. */
typedef struct {
    yk_program *program;
    bool *seen; /* By value: a command so far reads or writes it. */
    struct {
        yk_range bucket;
        bool is_accumulated;
        bool is_loaded, is_contributed; /* Only for a bucket's first parameter. */
    } * parameters;
} listing;

/* `desc` is NULL for a command with no kernel. */
static yk_status append(yk_program *program, yk_command command, const yk_kernel_desc *desc,
                        yk_error *err) {
    yk_command *added = &program->commands[program->command_count++];
    *added = command;
    if (desc == NULL) return YK_OK;
    const yk_status status =
        program->backend->call->prepare(program->backend, desc, &added->kernel, err);
    return yk_error_wrap(err, status, "preparing %s for %s", yk_op_name(desc->op),
                         yk_shape_string(&desc->inputs[0].shape).text);
}

static bool is_stored_alike(const yk_type *a, const yk_type *b) {
    return a->dtype == b->dtype && a->layout == b->layout;
}

static yk_status append_pack(yk_program *program, size_t index, const yk_type *from,
                             const yk_type *to, yk_error *err) {
    yk_parameter_location *location = &program->parameters[index];
    location->is_packed = true;
    location->packed_type = *to;
    location->packed_offset = program->packed_bytes;
    program->packed_bytes += yk_round_up(yk_type_bytes(to), YK_ALIGNMENT);
    const yk_kernel_desc desc = {.op = YK_OP_REORDER,
                                 .attributes.to = *to,
                                 .input_count = 1,
                                 .inputs = {*from},
                                 .output_count = 1,
                                 .outputs = {*to}};
    return append(program, (yk_command){YK_COMMAND_PACK, .parameters = {index, 1}}, &desc, err);
}

/* Appends what must happen before `desc` can read a parameter as its input `input`, and changes
 * that input's type if it is to read the packed copy. */
static yk_status supply_weights(const listing *l, size_t index, yk_kernel_desc *desc, int input,
                                yk_error *err) {
    yk_program *program = l->program;
    yk_parameter_location *location = &program->parameters[index];
    const yk_range bucket = l->parameters[index].bucket;
    if (!l->parameters[bucket.first].is_loaded)
        YK_TRY(append(program, (yk_command){YK_COMMAND_LOAD_WEIGHTS, .parameters = bucket}, NULL,
                      err));
    l->parameters[bucket.first].is_loaded = location->is_read = true;
    if (program->backend->call->weights_type == NULL) return YK_OK;
    const yk_type wanted = program->backend->call->weights_type(desc, input);
    if (is_stored_alike(&wanted, &desc->inputs[input])) return YK_OK;
    if (!location->is_packed)
        YK_TRY(append_pack(program, index, &desc->inputs[input], &wanted, err));
    if (is_stored_alike(&wanted, &location->packed_type)) desc->inputs[input] = wanted;
    return YK_OK;
}

static yk_status append_run(const listing *l, const yk_node *node, yk_error *err) {
    yk_program *program = l->program;
    yk_kernel_desc desc = yk_graph_describe(program->graph, node);
    desc.limits = program->limits;
    for (int i = 0; i < node->input_count; i++) {
        const yk_value_location *location = &program->locations[node->inputs[i]];
        if (location->kind == YK_IN_WEIGHTS)
            YK_TRY(supply_weights(l, location->index, &desc, i, err));
        l->seen[node->inputs[i]] = true;
    }
    for (int i = 0; i < node->output_count; i++) l->seen[node->outputs[i]] = true;
    return append(program, (yk_command){YK_COMMAND_RUN, .node = node}, &desc, err);
}

static yk_status append_accumulate(yk_program *program, size_t index, yk_error *err) {
    const yk_type *type = &program->graph->types[program->graph->parameters[index].value];
    const yk_kernel_desc add = {.op = YK_OP_ADD,
                                .input_count = 2,
                                .inputs = {*type, *type},
                                .output_count = 1,
                                .outputs = {*type}};
    return append(program, (yk_command){YK_COMMAND_ACCUMULATE, .parameters = {index, 1}}, &add,
                  err);
}

/* Accumulates the bucket's contributions that have just been computed, and contributes the bucket
 * once it has them all. */
static yk_status append_contributions(const listing *l, yk_range bucket, yk_error *err) {
    bool has_any = false, has_all = true;
    for (size_t i = bucket.first; i < bucket.first + bucket.count; i++) {
        const yk_parameter *parameter = &l->program->graph->parameters[i];
        has_any |= yk_parameter_is_delivered(parameter);
        if (parameter->contribution == YK_NO_VALUE || l->parameters[i].is_accumulated) continue;
        l->parameters[i].is_accumulated = l->seen[parameter->contribution];
        if (l->parameters[i].is_accumulated) YK_TRY(append_accumulate(l->program, i, err));
        else has_all = false;
    }
    if (!has_any || !has_all || l->parameters[bucket.first].is_contributed) return YK_OK;
    l->parameters[bucket.first].is_contributed = true;
    return append(l->program, (yk_command){YK_COMMAND_CONTRIBUTE, .parameters = bucket}, NULL, err);
}

/* Nothing is contributed before the backward pass, not even statistics. A push waits for the
 * previous step's commit, and the forward pass should not wait for that. */
static yk_status list_commands(const listing *l, yk_error *err) {
    yk_program *program = l->program;
    const yk_graph *graph = program->graph;
    const yk_value start_of_backward = graph->ports[YK_PORT_LOSS_GRADIENT];
    yk_range bucket = {0};
    for (size_t i = 0; i < graph->parameter_count; i++) {
        if (i == bucket.first + bucket.count) bucket = yk_bucket_from(graph, program->backend, i);
        l->parameters[i].bucket = bucket;
    }
    YK_TRY(YK_NEW(program->commands, graph->node_count + 4 * graph->parameter_count, err));
    for (const yk_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++) {
        YK_TRY(append_run(l, node, err));
        if (start_of_backward == YK_NO_VALUE || !l->seen[start_of_backward]) continue;
        for (size_t i = 0; i < graph->parameter_count; i += l->parameters[i].bucket.count)
            YK_TRY(append_contributions(l, l->parameters[i].bucket, err));
    }
    return YK_OK;
}

/* Blocks 0 to value_count are for values, and the rest are the commands' workspaces. */
static void measure_lifetimes(const yk_program *program, yk_block *blocks) {
    const yk_graph *graph = program->graph;
    for (size_t at = 0; at < program->command_count; at++) {
        const yk_command *command = &program->commands[at];
        if (command->kernel == NULL) continue;
        blocks[graph->value_count + at] =
            (yk_block){.size_bytes = command->kernel->workspace_bytes, .first = at, .last = at};
        if (command->kind == YK_COMMAND_ACCUMULATE)
            blocks[graph->parameters[command->parameters.first].contribution].last = at;
        if (command->kind != YK_COMMAND_RUN) continue;
        for (int i = 0; i < command->node->input_count; i++)
            blocks[command->node->inputs[i]].last = at;
        for (int i = 0; i < command->node->output_count; i++) {
            const yk_value value = command->node->outputs[i];
            const size_t saved_bytes =
                i + 1 == command->node->output_count ? command->kernel->saved_bytes : 0;
            const size_t bytes = YK_MAX(yk_type_bytes(&graph->types[value]), saved_bytes);
            if (program->locations[value].kind != YK_IN_PORT)
                blocks[value] = (yk_block){.size_bytes = bytes, .first = at, .last = at};
        }
    }
}

/* Gives an in-place operator's output the block of an input that nothing reads afterward. Until the
 * blocks are placed, a location's `offset` is the index of its block. */
static void share_blocks(yk_program *program, yk_block *blocks) {
    yk_value_location *locations = program->locations;
    for (size_t value = 0; value < program->graph->value_count; value++)
        locations[value].offset = value;
    for (size_t at = 0; at < program->command_count; at++) {
        const yk_node *node = program->commands[at].node;
        const int input = node != NULL ? yk_op_in_place_input(node->op, node->input_count) : -1;
        if (input < 0) continue;
        yk_value_location *in = &locations[node->inputs[input]],
                          *out = &locations[node->outputs[0]];
        if (in->kind != YK_IN_ARENA || out->kind != YK_IN_ARENA || blocks[in->offset].last != at)
            continue;
        blocks[in->offset].last = blocks[out->offset].last;
        blocks[out->offset].size_bytes = 0;
        out->offset = in->offset;
    }
}

static yk_status plan(yk_program *program, yk_block *blocks, yk_error *err) {
    const size_t values = program->graph->value_count;
    measure_lifetimes(program, blocks);
    share_blocks(program, blocks);
    YK_TRY(yk_plan_blocks(blocks, values + program->command_count, &program->arena_bytes, err));
    for (yk_value_location *location = program->locations; location < program->locations + values;
         location++)
        location->offset = blocks[location->offset].offset;
    for (size_t at = 0; at < program->command_count; at++)
        program->commands[at].workspace_offset = blocks[values + at].offset;
    return YK_OK;
}

static yk_status program_init(yk_program *program, yk_error *err) {
    const yk_graph *graph = program->graph;
    YK_TRY(yk_graph_check(graph, err));
    YK_TRY(YK_NEW(program->locations, graph->value_count, err));
    YK_TRY(YK_NEW(program->parameters, graph->parameter_count, err));
    find_locations(program);

    listing l = {.program = program};
    yk_block *blocks = NULL;
    yk_status status = YK_NEW(l.seen, graph->value_count, err);
    if (status == YK_OK) status = YK_NEW(l.parameters, graph->parameter_count, err);
    if (status == YK_OK) status = list_commands(&l, err);
    if (status == YK_OK) status = YK_NEW(blocks, graph->value_count + program->command_count, err);
    if (status == YK_OK) status = plan(program, blocks, err);
    yk_free(l.seen);
    yk_free(l.parameters);
    yk_free(blocks);
    return status;
}

yk_status yk_program_compile(yk_graph *graph, yk_backend *backend, yk_algorithm_limits limits,
                             yk_program **out, yk_error *err) {
    yk_program *program = NULL;
    if (YK_NEW(program, 1, err) != YK_OK) {
        yk_graph_destroy(graph);
        return YK_NO_MEMORY;
    }
    *program = (yk_program){.backend = backend, .graph = graph, .limits = limits};
    YK_RETURN_OR_DESTROY(program_init(program, err), program, out, yk_program_destroy);
}

void yk_program_destroy(yk_program *program) {
    if (program == NULL) return;
    for (size_t i = 0; i < program->command_count; i++)
        program->backend->call->discard(program->backend, program->commands[i].kernel);
    yk_graph_destroy(program->graph);
    yk_free(program->commands);
    yk_free(program->locations);
    yk_free(program->parameters);
    yk_free(program);
}

static void *address_of(const yk_program *program, const yk_pass_memory *memory, yk_value value) {
    const yk_value_location *location = &program->locations[value];
    if (location->kind == YK_IN_PORT) return memory->ports[location->index].at;
    if (location->kind == YK_IN_WEIGHTS)
        return memory->weights.at + program->parameters[location->index].offset;
    if (location->kind == YK_IN_CONTRIBUTION && memory->is_first)
        return memory->sums.at + program->parameters[location->index].offset;
    return memory->arena.at + location->offset;
}

static void find_operands(const yk_program *program, const yk_command *run,
                          const yk_pass_memory *memory, yk_operands *out) {
    const yk_node *node = run->node;
    for (int i = 0; i < node->input_count; i++) {
        const yk_value value = node->inputs[i];
        const yk_value_location *location = &program->locations[value];
        const bool is_packed =
            location->kind == YK_IN_WEIGHTS &&
            !is_stored_alike(&run->kernel->desc.inputs[i], &program->graph->types[value]);
        out->inputs[i] =
            is_packed ? memory->packed.at + program->parameters[location->index].packed_offset
                      : address_of(program, memory, value);
    }
    for (int i = 0; i < node->output_count; i++)
        out->outputs[i] = address_of(program, memory, node->outputs[i]);
}

bool yk_program_launch(const yk_program *program, const yk_command *command,
                       const yk_pass_memory *memory, yk_launch *out) {
    const size_t index = command->parameters.first;
    *out =
        (yk_launch){command->kernel, {.workspace = memory->arena.at + command->workspace_offset}};
    yk_operands *operands = &out->operands;
    switch (command->kind) {
    case YK_COMMAND_RUN: find_operands(program, command, memory, operands); return true;
    case YK_COMMAND_PACK:
        operands->inputs[0] = memory->weights.at + program->parameters[index].offset;
        operands->outputs[0] = memory->packed.at + program->parameters[index].packed_offset;
        return memory->is_first;
    case YK_COMMAND_ACCUMULATE:
        operands->inputs[0] = operands->outputs[0] =
            memory->sums.at + program->parameters[index].offset;
        operands->inputs[1] =
            address_of(program, memory, program->graph->parameters[index].contribution);
        return !memory->is_first;
    default: return false;
    }
}
