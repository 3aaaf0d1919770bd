/* Programs for one kind of pass, in sizes that halve down to a single unit, so that any number of
 * units is a sum of rungs. */
#pragma once

#include "worker/graph/executor.h"
#include "worker/models/model.h"

enum { YK_MOST_RUNGS = 22 }; /* Enough for the largest batch. */

/* What all of a worker's programs have in common. */
typedef struct {
    const yk_model *model;
    yk_backend *backend;
    yk_allowance allowance;
    yk_pass_shape shape; /* But for `trains`, `samples` and `groups`. */
    bool couples_samples;
} yk_recipe;

yk_status yk_recipe_compile(const yk_recipe *recipe, bool trains, uint64_t unit_samples,
                            uint64_t units, yk_program **out, yk_error *err);

/* What a room takes of a budget, which on the CPU pays for pinned memory too. */
size_t yk_recipe_bytes(const yk_recipe *recipe, const yk_room *room);
size_t yk_recipe_program_bytes(const yk_recipe *recipe, const yk_program *program);

typedef struct {
    uint64_t units;
    yk_program *program;
} yk_rung;

typedef struct {
    bool trains;
    uint64_t unit_samples, most_units;
    yk_rung rungs[YK_MOST_RUNGS]; /* From the single unit up. */
    size_t count;
} yk_ladder;

/* Compiles the first rung, and then each that is worth having and takes at most `most_bytes`. */
yk_status yk_ladder_build(yk_ladder *ladder, const yk_recipe *recipe, size_t most_bytes,
                          yk_error *err);
void yk_ladder_drop_top(yk_ladder *ladder);

/* The rung to run next when `units` are left. Small ones come first. */
const yk_rung *yk_ladder_next(const yk_ladder *ladder, uint64_t units);
