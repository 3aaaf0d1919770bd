#include "worker/ladder.h"

#include "base/arithmetic.h"

enum { FEW_SAMPLES = 16 }; /* A training pass of fewer spends its time on reading the weights. */

yk_status yk_recipe_compile(const yk_recipe *recipe, bool trains, uint64_t unit_samples,
                            uint64_t units, yk_program **out, yk_error *err) {
    yk_pass_shape shape = recipe->shape;
    yk_graph *graph = NULL;
    shape.trains = trains;
    shape.samples = (int64_t)(units * unit_samples);
    shape.groups = trains && recipe->couples_samples ? (int)units : 1;
    YK_TRY(yk_model_graph(recipe->model, shape, &graph, err));
    return yk_program_compile(graph, recipe->backend, recipe->allowance, out, err);
}

size_t yk_recipe_bytes(const yk_recipe *recipe, const yk_room *room) {
    return yk_room_bytes(room, YK_DEVICE) +
           (recipe->backend->is_host ? yk_room_bytes(room, YK_PINNED) : 0);
}

size_t yk_recipe_program_bytes(const yk_recipe *recipe, const yk_program *program) {
    yk_room room = {0};
    yk_room_include(&room, program);
    return yk_recipe_bytes(recipe, &room);
}

/* Past the backend's ample size, a pass is not doubled if that costs much. What costs little is a
 * pass that is mostly the weights' gradients, which smaller ones would only compute more often. */
static bool is_top_wasteful(const yk_ladder *ladder, size_t ample_bytes) {
    const yk_rung *top = &ladder->rungs[ladder->count - 1];
    const size_t bytes = top->program->arena_bytes;
    if (ladder->trains && top->units * ladder->unit_samples <= FEW_SAMPLES) return false;
    return bytes > ample_bytes && top[-1].program->arena_bytes <= bytes / 4 * 3;
}

yk_status yk_ladder_build(yk_ladder *ladder, const yk_recipe *recipe, size_t most_bytes,
                          yk_error *err) {
    int halvings = 0;
    while (ladder->most_units > UINT64_C(1) << halvings) halvings++;
    for (; halvings >= 0; halvings--) {
        yk_rung *rung = &ladder->rungs[ladder->count];
        rung->units = yk_divide_up(ladder->most_units, UINT64_C(1) << halvings);
        const yk_status status = yk_recipe_compile(recipe, ladder->trains, ladder->unit_samples,
                                                   rung->units, &rung->program, err);
        if (status != YK_OK) return status == YK_NO_MEMORY && ladder->count > 0 ? YK_OK : status;
        const bool is_first = ladder->count++ == 0;
        const bool fits = yk_recipe_program_bytes(recipe, rung->program) <= most_bytes;
        if (fits && (is_first || !is_top_wasteful(ladder, recipe->backend->ample_bytes))) continue;
        if (!is_first) yk_ladder_drop_top(ladder);
        break;
    }
    return YK_OK;
}

void yk_ladder_drop_top(yk_ladder *ladder) {
    yk_program_destroy(ladder->rungs[--ladder->count].program);
}

const yk_rung *yk_ladder_next(const yk_ladder *ladder, uint64_t units) {
    const yk_rung *rung = &ladder->rungs[ladder->count - 1];
    for (; units % rung->units != 0; rung--) units %= rung->units;
    return rung;
}
