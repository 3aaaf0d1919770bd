#include "worker/graph/captured_program.h"

#include <string.h>

#include "base/memory.h"

typedef struct {
    size_t end;                                /* The command after its last. */
    yk_launch_graph *graphs[YK_PASS_VARIANTS]; /* NULL where a variant launches nothing. */
    bool is_shared[YK_PASS_VARIANTS];          /* An earlier variant owns the graph. */
} segment;

struct yk_captured_program {
    const yk_program *program;
    segment *segments; /* By the index of the first command. The others are zeroed. */
    size_t nodes;
};

/* `scratch` has space for a launch of each command in each variant. */
static yk_status capture_segment(yk_captured_program *captured, size_t first,
                                 const yk_pass_memory *variants, yk_launch *scratch,
                                 yk_error *err) {
    const yk_program *program = captured->program;
    segment *s = &captured->segments[first];
    s->end = first;
    while (s->end < program->command_count && program->commands[s->end].kernel != NULL) s->end++;
    yk_launch *launches[YK_PASS_VARIANTS];
    size_t counts[YK_PASS_VARIANTS] = {0};
    for (int v = 0; v < YK_PASS_VARIANTS; v++) {
        launches[v] = scratch + (size_t)v * program->command_count;
        for (size_t at = first; at < s->end; at++)
            counts[v] += yk_program_launch(program, &program->commands[at], &variants[v],
                                           &launches[v][counts[v]]);
        for (int other = 0; other < v && !s->is_shared[v]; other++) {
            s->is_shared[v] =
                counts[other] == counts[v] &&
                memcmp(launches[other], launches[v], counts[v] * sizeof(yk_launch)) == 0;
            if (s->is_shared[v]) s->graphs[v] = s->graphs[other];
        }
        if (s->is_shared[v] || counts[v] == 0) continue;
        YK_TRY(program->backend->call->capture(program->backend, launches[v], counts[v],
                                               &s->graphs[v], err));
        captured->nodes += s->graphs[v]->node_count;
    }
    return YK_OK;
}

static yk_status captured_init(yk_captured_program *captured, const yk_pass_memory *variants,
                               yk_error *err) {
    const yk_program *program = captured->program;
    yk_launch *scratch = NULL;
    YK_TRY(YK_NEW(captured->segments, program->command_count, err));
    yk_status status = YK_NEW(scratch, YK_PASS_VARIANTS * program->command_count, err);
    for (size_t at = 0; status == YK_OK && at < program->command_count; at++)
        if (program->commands[at].kernel != NULL &&
            (at == 0 || program->commands[at - 1].kernel == NULL))
            status = capture_segment(captured, at, variants, scratch, err);
    yk_free(scratch);
    return status;
}

yk_status yk_captured_program_create(const yk_program *program,
                                     const yk_pass_memory variants[YK_PASS_VARIANTS],
                                     yk_captured_program **out, yk_error *err) {
    yk_captured_program *captured = NULL;
    YK_TRY(YK_NEW(captured, 1, err));
    captured->program = program;
    YK_RETURN_OR_DESTROY(captured_init(captured, variants, err), captured, out,
                         yk_captured_program_destroy);
}

void yk_captured_program_destroy(yk_captured_program *captured) {
    if (captured == NULL) return;
    yk_backend *backend = captured->program->backend;
    for (size_t at = 0; captured->segments != NULL && at < captured->program->command_count; at++)
        for (int v = 0; v < YK_PASS_VARIANTS; v++)
            if (!captured->segments[at].is_shared[v])
                backend->call->discard_graph(backend, captured->segments[at].graphs[v]);
    yk_free(captured->segments);
    yk_free(captured);
}

size_t yk_captured_program_nodes(const yk_captured_program *captured) { return captured->nodes; }

yk_status yk_captured_program_replay(const yk_captured_program *captured, int variant, size_t *at,
                                     yk_error *err) {
    yk_backend *backend = captured->program->backend;
    const segment *s = &captured->segments[*at];
    YK_ASSERT(s->end > *at && variant < YK_PASS_VARIANTS);
    if (s->graphs[variant] != NULL) YK_TRY(backend->call->replay(backend, s->graphs[variant], err));
    *at = s->end;
    return YK_OK;
}
