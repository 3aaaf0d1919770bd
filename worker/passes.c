#include "worker/passes.h"

#include "base/memory.h"

enum {
    MOST_RUNGS = 22,  /* Enough for the largest batch. */
    MOST_LADDERS = 6, /* Two sizes of slice in a full batch, in the last, and in validation. */
};

typedef struct {
    uint64_t units;
    yk_program *program;
} rung;

typedef struct {
    bool trains;
    uint64_t unit_samples, most_units;
    rung rungs[MOST_RUNGS]; /* From the largest down. Those before `top` have been dropped. */
    size_t top, count;
} ladder;

struct yk_passes {
    yk_backend *backend;
    bool couples_samples;
    yk_dtype activations;
    yk_freezing frozen;
    yk_allowance allowance;
    ladder ladders[MOST_LADDERS];
    size_t count;
};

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
        passes->ladders[passes->count++] = (ladder){.trains = trains, .unit_samples = unit_samples};
    if (passes->allowance.must_repeat) units = 1;
    passes->ladders[i].most_units = YK_MAX(passes->ladders[i].most_units, units);
}

static void want_batch(yk_passes *passes, yk_batch batch) {
    const uint64_t samples = batch.samples.count, larger = samples % batch.slices;
    if (!passes->couples_samples && !passes->allowance.must_repeat) {
        want(passes, true, 1, samples);
        return;
    }
    want(passes, true, samples / batch.slices + 1, larger);
    want(passes, true, samples / batch.slices, batch.slices - larger);
}

static void want_validation(yk_passes *passes, const yk_job *job, uint64_t samples) {
    const uint64_t slice = (uint64_t)job->slice;
    if (!passes->allowance.must_repeat) {
        want(passes, false, 1, YK_MIN(samples, (uint64_t)job->batch));
        return;
    }
    want(passes, false, slice, samples / slice);
    want(passes, false, samples % slice, samples % slice);
}

static yk_status compile_ladder(const yk_passes *passes, ladder *l, const yk_model *model,
                                yk_error *err) {
    for (uint64_t units = l->most_units;; units = yk_divide_up(units, 2)) {
        const bool has_groups = l->trains && passes->couples_samples;
        const yk_pass_shape shape = {l->trains, (int64_t)(units * l->unit_samples),
                                     has_groups ? (int)units : 1, passes->activations,
                                     .frozen = passes->frozen};
        rung *r = &l->rungs[l->count];
        yk_graph *graph = NULL;
        r->units = units;
        YK_TRY(yk_model_graph(model, shape, &graph, err));
        const yk_status status =
            yk_program_compile(graph, passes->backend, passes->allowance, &r->program, err);
        l->count += status == YK_OK;
        if (units == 1 || (status != YK_OK && status != YK_NO_MEMORY)) return status;
    }
}

static void drop_top(ladder *l) {
    yk_program_destroy(l->rungs[l->top].program);
    l->rungs[l->top++].program = NULL;
}

/* Past the backend's ample size, a pass is halved as long as that saves much: what it cannot save
 * is the weights' gradients, which smaller passes would only compute more often. */
static void drop_wasteful(ladder *l, size_t ample_bytes) {
    while (l->top + 1 < l->count) {
        const size_t bytes = l->rungs[l->top].program->arena_bytes;
        if (bytes <= ample_bytes || l->rungs[l->top + 1].program->arena_bytes > bytes / 4 * 3)
            return;
        drop_top(l);
    }
}

yk_room yk_passes_room(const yk_passes *passes) {
    yk_room room = {0};
    for (const ladder *l = passes->ladders; l < passes->ladders + passes->count; l++)
        for (size_t i = l->top; i < l->count; i++) yk_room_include(&room, l->rungs[i].program);
    return room;
}

static size_t bytes_needed(const yk_passes *passes, const yk_room *room) {
    return yk_room_bytes(room, YK_DEVICE) +
           (passes->backend->is_host ? yk_room_bytes(room, YK_PINNED) : 0);
}

size_t yk_passes_bytes(const yk_passes *passes) {
    const yk_room room = yk_passes_room(passes);
    return bytes_needed(passes, &room);
}

yk_program *yk_passes_at(const yk_passes *passes, size_t index) {
    for (const ladder *l = passes->ladders; l < passes->ladders + passes->count; l++) {
        if (l->top + index < l->count) return l->rungs[l->top + index].program;
        index -= l->count - l->top;
    }
    return NULL;
}

/* Of the ladders that can still lose a rung, the one whose top rung is largest; or NULL. */
static ladder *tallest(yk_passes *passes) {
    ladder *found = NULL;
    size_t most = 0;
    for (ladder *l = passes->ladders; l < passes->ladders + passes->count; l++) {
        yk_room room = {0};
        yk_room_include(&room, l->rungs[l->top].program);
        if (l->top + 1 == l->count || bytes_needed(passes, &room) <= most) continue;
        most = bytes_needed(passes, &room);
        found = l;
    }
    return found;
}

static yk_status fail_to_fit(const yk_passes *passes, const yk_job *job, yk_budget budget,
                             const yk_room *room, yk_error *err) {
    const size_t needed = budget.spent_bytes + bytes_needed(passes, room);
    const uint64_t enough_mib = yk_divide_up(needed, YK_MIB) + 1;
    yk_error_set(err, "use a smaller model", "the smallest pass needs %s MiB in all, and %s is %s",
                 yk_number_phrase(enough_mib).text,
                 budget.is_users ? "--memory" : "the free memory",
                 yk_size_phrase(budget.total_bytes).text);
    if (!budget.is_users) YK_APPEND(err->remedy, ", or stop other programs that hold memory");
    if (!budget.is_users && !passes->backend->is_host) {
        YK_APPEND(err->cause, " on %s, after headroom for its libraries",
                  passes->backend->description.text);
        YK_APPEND(err->remedy, ", or leave the card out of --device");
    }
    const bool is_mostly_activations = room->arena_bytes > 2 * room->parameter_bytes &&
                                       room->arena_bytes > needed - budget.total_bytes;
    if ((passes->couples_samples || job->reproducible) && passes->ladders[0].trains &&
        job->slice > 2 && is_mostly_activations)
        YK_APPEND(err->remedy, ", or lower `slice`: activations take %s",
                  yk_size_phrase(room->arena_bytes).text);
    if (budget.is_users)
        YK_APPEND(err->remedy, ", or give --memory %lluMiB", (unsigned long long)enough_mib);
    return budget.is_users ? YK_BAD_INPUT : YK_NO_MEMORY;
}

static yk_status fit(yk_passes *passes, const yk_job *job, yk_budget budget, yk_error *err) {
    for (;;) {
        const yk_room room = yk_passes_room(passes);
        if (budget.spent_bytes + bytes_needed(passes, &room) <= budget.total_bytes) return YK_OK;
        ladder *l = tallest(passes);
        if (l == NULL) return fail_to_fit(passes, job, budget, &room, err);
        drop_top(l);
    }
}

static yk_status passes_init(yk_passes *passes, const yk_workload *workload, yk_budget budget,
                             yk_error *err) {
    const yk_timeline *timeline = &workload->timeline;
    if (timeline->steps > 0) {
        want_batch(passes, yk_timeline_batch(timeline, 1));
        want_batch(passes, yk_timeline_batch(timeline, timeline->steps_per_epoch));
    }
    want_validation(passes, workload->job, workload->valid.count);
    for (ladder *l = passes->ladders; l < passes->ladders + passes->count; l++) {
        YK_TRY(compile_ladder(passes, l, &workload->model, err));
        drop_wasteful(l, passes->backend->ample_bytes);
    }
    return fit(passes, workload->job, budget, err);
}

static yk_status prepare(const yk_workload *workload, yk_backend *backend, yk_budget budget,
                         yk_freezing frozen, size_t workspace_bytes, yk_passes **out,
                         yk_error *err) {
    const yk_precision precision = yk_backend_precision(backend, workload->job->precision);
    yk_passes *passes = NULL;
    YK_TRY(YK_NEW(passes, 1, err));
    passes->couples_samples = workload->catalog.couples_samples;
    passes->backend = backend;
    passes->frozen = frozen;
    passes->activations = yk_activation_dtype(precision);
    passes->allowance = (yk_allowance){precision == YK_PRECISION_TF32, workspace_bytes,
                                       yk_workload_must_repeat(workload)};
    YK_HAND_OVER(passes_init(passes, workload, budget, err), passes, out, yk_passes_destroy);
}

/* A kernel may take an eighth of the budget for a faster algorithm, unless that is what keeps the
 * smallest pass from fitting. */
yk_status yk_passes_prepare(const yk_workload *workload, yk_backend *backend, yk_budget budget,
                            yk_freezing frozen, yk_passes **out, yk_error *err) {
    if (yk_workload_must_repeat(workload))
        return prepare(workload, backend, budget, frozen, YK_REPEATABLE_WORKSPACE_BYTES, out, err);
    const yk_status status =
        prepare(workload, backend, budget, frozen, budget.total_bytes / 8, out, err);
    if (backend->is_host || (status != YK_NO_MEMORY && status != YK_BAD_INPUT)) return status;
    yk_error ignored;
    return prepare(workload, backend, budget, frozen, 0, out, &ignored) == YK_OK ? YK_OK : status;
}

void yk_passes_destroy(yk_passes *passes) {
    if (passes == NULL) return;
    for (ladder *l = passes->ladders; l < passes->ladders + passes->count; l++)
        while (l->top < l->count) drop_top(l);
    yk_free(passes);
}

const yk_program *yk_passes_next(const yk_passes *passes, const yk_task *task, uint64_t done,
                                 uint64_t *samples) {
    const bool trains = task->kind == YK_TASK_TRAIN;
    uint64_t unit = 1, end = task->count;
    if (passes->allowance.must_repeat) {
        unit = task->count;
    } else if (trains && passes->couples_samples) { /* A pass takes slices of one size only. */
        const uint64_t least = task->count / task->slices;
        const uint64_t end_of_larger = task->count % task->slices * (least + 1);
        unit = least + (done < end_of_larger);
        if (done < end_of_larger) end = end_of_larger;
    }
    const size_t index = find_ladder(passes, trains, unit);
    YK_ASSERT(index < passes->count);
    const ladder *l = &passes->ladders[index];
    const rung *r = &l->rungs[l->top];
    for (uint64_t left = (end - done) / unit; left % r->units != 0; r++) left %= r->units;
    *samples = r->units * unit;
    return r->program;
}
