#include "worker/passes.h"

#include "base/memory.h"
#include "worker/ladder.h"

enum { MOST_LADDERS = 6 }; /* Two sizes of slice in a full batch, in the last, and in validation. */

struct yk_passes {
    yk_recipe recipe;
    yk_budget budget;
    yk_ladder ladders[MOST_LADDERS];
    size_t count;
};

#define EACH_LADDER(l, passes) for (size_t l = 0; (l) < (passes)->count; (l)++)

static size_t find_ladder(const yk_passes *passes, bool trains, uint64_t unit_samples) {
    size_t i = 0;
    while (i < passes->count &&
           (passes->ladders[i].trains != trains || passes->ladders[i].unit_samples != unit_samples))
        i++;
    return i;
}

static void want(yk_passes *passes, bool trains, uint64_t unit_samples, uint64_t units) {
    if (units == 0) return;
    const size_t i = find_ladder(passes, trains, unit_samples);
    if (i == passes->count)
        passes->ladders[passes->count++] =
            (yk_ladder){.trains = trains, .unit_samples = unit_samples};
    if (passes->recipe.allowance.must_repeat) units = 1;
    passes->ladders[i].most_units = YK_MAX(passes->ladders[i].most_units, units);
}

static void want_batch(yk_passes *passes, yk_batch batch) {
    const uint64_t samples = batch.samples.count, larger = samples % batch.slices;
    if (!passes->recipe.couples_samples && !passes->recipe.allowance.must_repeat) {
        want(passes, true, 1, samples);
        return;
    }
    want(passes, true, samples / batch.slices + 1, larger);
    want(passes, true, samples / batch.slices, batch.slices - larger);
}

static void want_validation(yk_passes *passes, const yk_job *job, uint64_t samples) {
    const uint64_t slice = (uint64_t)job->slice;
    if (!passes->recipe.allowance.must_repeat) {
        want(passes, false, 1, YK_MIN(samples, (uint64_t)job->batch));
        return;
    }
    want(passes, false, slice, samples / slice);
    want(passes, false, samples % slice, samples % slice);
}

yk_program *yk_passes_at(const yk_passes *passes, size_t index) {
    EACH_LADDER(l, passes) {
        const yk_ladder *ladder = &passes->ladders[l];
        if (index < ladder->count) return ladder->rungs[ladder->count - 1 - index].program;
        index -= ladder->count;
    }
    return NULL;
}

yk_room yk_passes_room(const yk_passes *passes) {
    yk_room room = {0};
    for (size_t i = 0; yk_passes_at(passes, i) != NULL; i++)
        yk_room_include(&room, yk_passes_at(passes, i));
    return room;
}

size_t yk_passes_bytes(const yk_passes *passes) {
    const yk_room room = yk_passes_room(passes);
    return yk_recipe_bytes(&passes->recipe, &room);
}

yk_recomputation yk_passes_recomputation(const yk_passes *passes) {
    return passes->recipe.shape.recomputes;
}

yk_phrase yk_passes_account(const yk_passes *passes) {
    const yk_room room = yk_passes_room(passes);
    const size_t model = room.parameter_bytes,
                 activations = room.arena_bytes - room.workspace_bytes;
    const size_t all = passes->budget.spent_bytes + yk_passes_bytes(passes);
    yk_phrase phrase = {""};
    YK_APPEND(phrase.text,
              "%s in all: weights %s, gradients %s, activations %s, workspace %s, %s %s",
              yk_size_phrase(all).text, yk_size_phrase(model).text, yk_size_phrase(model).text,
              yk_size_phrase(activations).text, yk_size_phrase(room.workspace_bytes).text,
              passes->recipe.backend->is_host ? "samples, messages and code" : "samples",
              yk_size_phrase(all - 2 * model - room.arena_bytes).text);
    return phrase;
}

static size_t spare_bytes(const yk_passes *passes) {
    return passes->budget.total_bytes -
           YK_MIN(passes->budget.total_bytes, passes->budget.spent_bytes);
}

static bool fits(const yk_passes *passes) { return yk_passes_bytes(passes) <= spare_bytes(passes); }

/* Of the ladders that can still lose a rung, the one whose top rung is largest; or NULL. */
static yk_ladder *tallest(yk_passes *passes) {
    yk_ladder *found = NULL;
    size_t most = 0;
    EACH_LADDER(l, passes) {
        yk_ladder *ladder = &passes->ladders[l];
        const size_t bytes =
            yk_recipe_program_bytes(&passes->recipe, ladder->rungs[ladder->count - 1].program);
        if (ladder->count == 1 || bytes <= most) continue;
        most = bytes;
        found = ladder;
    }
    return found;
}

static void clear(yk_passes *passes) {
    EACH_LADDER(l, passes)
    while (passes->ladders[l].count > 0) yk_ladder_drop_top(&passes->ladders[l]);
}

/* Leaves the largest rungs that fit, or else the smallest. */
static yk_status build(yk_passes *passes, yk_error *err) {
    clear(passes);
    EACH_LADDER(l, passes)
    YK_TRY(yk_ladder_build(&passes->ladders[l], &passes->recipe, spare_bytes(passes), err));
    while (!fits(passes) && tallest(passes) != NULL) yk_ladder_drop_top(tallest(passes));
    return YK_OK;
}

static bool slice_fits(const yk_passes *passes, uint64_t samples) {
    yk_program *program = NULL;
    yk_error ignored;
    if (yk_recipe_compile(&passes->recipe, true, samples, 1, &program, &ignored) != YK_OK)
        return false;
    const bool does = yk_recipe_program_bytes(&passes->recipe, program) <= spare_bytes(passes);
    yk_program_destroy(program);
    return does;
}

/* The largest that is below the one that did not fit, or 0. */
static uint64_t slice_that_fits(const yk_passes *passes) {
    const yk_ladder *first = &passes->ladders[0];
    uint64_t fitting = passes->recipe.couples_samples ? 2 : 1, too_large = first->unit_samples;
    if (!first->trains || too_large <= fitting || !slice_fits(passes, fitting)) return 0;
    while (fitting + 1 < too_large) {
        const uint64_t middle = (fitting + too_large) / 2;
        *(slice_fits(passes, middle) ? &fitting : &too_large) = middle;
    }
    return fitting;
}

static yk_status fail_to_fit(const yk_passes *passes, yk_error *err) {
    const yk_budget budget = passes->budget;
    const yk_backend *backend = passes->recipe.backend;
    const uint64_t enough_mib =
        yk_divide_up(budget.spent_bytes + yk_passes_bytes(passes), YK_MIB) + 1;
    const uint64_t slice = slice_that_fits(passes);
    yk_error_set(err, "use a smaller model", "the smallest pass needs %s, and %s is %s",
                 yk_passes_account(passes).text, budget.is_users ? "--memory" : "the free memory",
                 yk_size_phrase(budget.total_bytes).text);
    if (slice > 0) yk_error_advise(err, "set `slice` to %llu or less", (unsigned long long)slice);
    if (!budget.is_users) YK_APPEND(err->remedy, ", or stop other programs that hold memory");
    if (!budget.is_users && !backend->is_host) {
        YK_APPEND(err->cause, " on %s, after headroom for its libraries",
                  backend->description.text);
        YK_APPEND(err->remedy, ", or leave the card out of --device");
    }
    if (budget.is_users)
        YK_APPEND(err->remedy, ", or give --memory %lluMiB", (unsigned long long)enough_mib);
    return budget.is_users ? YK_BAD_INPUT : YK_NO_MEMORY;
}

/* Speed is given up a little at a time, until the smallest pass fits: first what is kept for the
 * backward pass, and last the workspace of a GPU's faster algorithms. */
static yk_status fit(yk_passes *passes, yk_error *err) {
    yk_recipe *recipe = &passes->recipe;
    for (;;) {
        YK_TRY(build(passes, err));
        if (fits(passes)) return YK_OK;
        const bool has_choices = !recipe->backend->is_host && !recipe->allowance.must_repeat;
        if (recipe->shape.recomputes != YK_RECOMPUTE_BLOCKS) recipe->shape.recomputes++;
        else if (has_choices && recipe->allowance.workspace_bytes > 0)
            recipe->allowance.workspace_bytes = 0;
        else return fail_to_fit(passes, err);
    }
}

static yk_status passes_init(yk_passes *passes, const yk_workload *workload, yk_error *err) {
    const yk_timeline *timeline = &workload->timeline;
    if (timeline->steps > 0) {
        want_batch(passes, yk_timeline_batch(timeline, 1));
        want_batch(passes, yk_timeline_batch(timeline, timeline->steps_per_epoch));
    }
    want_validation(passes, workload->job, workload->valid.count);
    return fit(passes, err);
}

yk_status yk_passes_prepare(const yk_workload *workload, yk_backend *backend, yk_budget budget,
                            yk_freezing frozen, yk_passes **out, yk_error *err) {
    const yk_precision precision = yk_backend_precision(backend, workload->job->precision);
    const bool must_repeat = yk_workload_must_repeat(workload);
    yk_passes *passes = NULL;
    YK_TRY(YK_NEW(passes, 1, err));
    passes->budget = budget;
    passes->recipe = (yk_recipe){
        .model = &workload->model,
        .backend = backend,
        .allowance = {precision == YK_PRECISION_TF32,
                      must_repeat ? YK_REPEATABLE_WORKSPACE_BYTES : budget.total_bytes / 8,
                      must_repeat},
        .shape = {.activations = yk_activation_dtype(precision), .frozen = frozen},
        .couples_samples = workload->catalog.couples_samples && !frozen.statistics,
    };
    YK_HAND_OVER(passes_init(passes, workload, err), passes, out, yk_passes_destroy);
}

void yk_passes_destroy(yk_passes *passes) {
    if (passes == NULL) return;
    clear(passes);
    yk_free(passes);
}

const yk_program *yk_passes_next(const yk_passes *passes, const yk_task *task, uint64_t done,
                                 uint64_t *samples) {
    const bool trains = task->kind == YK_TASK_TRAIN;
    uint64_t unit = 1, end = task->count;
    if (passes->recipe.allowance.must_repeat) {
        unit = task->count;
    } else if (trains &&
               passes->recipe.couples_samples) { /* A pass takes slices of one size only. */
        const uint64_t least = task->count / task->slices;
        const uint64_t end_of_larger = task->count % task->slices * (least + 1);
        unit = least + (done < end_of_larger);
        if (done < end_of_larger) end = end_of_larger;
    }
    const size_t index = find_ladder(passes, trains, unit);
    YK_ASSERT(index < passes->count);
    const yk_rung *rung = yk_ladder_next(&passes->ladders[index], (end - done) / unit);
    *samples = rung->units * unit;
    return rung->program;
}
