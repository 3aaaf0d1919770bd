#include "worker/engine/pass_planner.h"

#include "base/memory.h"
#include "worker/engine/pass_sizes.h"

/* Two slice sizes each for a full batch, for the last batch and for validation. */
enum { MAX_PASS_KINDS = 6 };

struct yk_pass_planner {
    yk_program_config program_config;
    yk_memory_budget budget;
    yk_pass_sizes kinds[MAX_PASS_KINDS];
    size_t count;
};

static size_t find_kind(const yk_pass_planner *planner, bool trains, uint64_t unit_samples) {
    size_t i = 0;
    while (i < planner->count &&
           (planner->kinds[i].trains != trains || planner->kinds[i].unit_samples != unit_samples))
        i++;
    return i;
}

static void add_kind(yk_pass_planner *planner, bool trains, uint64_t unit_samples, uint64_t units) {
    if (units == 0) return;
    const size_t i = find_kind(planner, trains, unit_samples);
    YK_ASSERT(i < MAX_PASS_KINDS);
    if (i == planner->count)
        planner->kinds[planner->count++] =
            (yk_pass_sizes){.trains = trains, .unit_samples = unit_samples};
    if (planner->program_config.limits.deterministic) units = 1;
    planner->kinds[i].max_units = YK_MAX(planner->kinds[i].max_units, units);
}

static void add_batch_kinds(yk_pass_planner *planner, yk_batch batch) {
    const uint64_t samples = batch.samples.count, larger = samples % batch.slices;
    if (!planner->program_config.couples_samples && !planner->program_config.limits.deterministic) {
        add_kind(planner, true, 1, samples);
        return;
    }
    add_kind(planner, true, samples / batch.slices + 1, larger);
    add_kind(planner, true, samples / batch.slices, batch.slices - larger);
}

static void add_validation_kinds(yk_pass_planner *planner, const yk_job *job, uint64_t samples) {
    const uint64_t slice = (uint64_t)job->slice;
    if (!planner->program_config.limits.deterministic) {
        add_kind(planner, false, 1, YK_MIN(samples, (uint64_t)job->batch));
        return;
    }
    add_kind(planner, false, slice, samples / slice);
    add_kind(planner, false, samples % slice, samples % slice);
}

yk_program *yk_pass_planner_program(const yk_pass_planner *planner, size_t index) {
    for (size_t k = 0; k < planner->count; k++) {
        const yk_pass_sizes *pass_sizes = &planner->kinds[k];
        if (index < pass_sizes->count)
            return pass_sizes->sized_programs[pass_sizes->count - 1 - index].program;
        index -= pass_sizes->count;
    }
    return NULL;
}

yk_memory_needs yk_pass_planner_memory_needs(const yk_pass_planner *planner) {
    yk_memory_needs needs = {.is_fed = true};
    for (size_t i = 0; yk_pass_planner_program(planner, i) != NULL; i++)
        yk_memory_needs_include(&needs, yk_pass_planner_program(planner, i));
    return needs;
}

size_t yk_pass_planner_bytes(const yk_pass_planner *planner) {
    const yk_memory_needs needs = yk_pass_planner_memory_needs(planner);
    return yk_program_config_bytes(&planner->program_config, &needs);
}

yk_recomputation yk_pass_planner_recomputation(const yk_pass_planner *planner) {
    return planner->program_config.shape.recomputes;
}

yk_short_string yk_pass_planner_memory_string(const yk_pass_planner *planner) {
    const yk_memory_needs needs = yk_pass_planner_memory_needs(planner);
    const size_t model = needs.parameter_bytes,
                 activations = needs.arena_bytes - needs.workspace_bytes;
    const size_t all = planner->budget.reserved_bytes + yk_pass_planner_bytes(planner);
    yk_short_string description = {""};
    YK_APPEND(description.text,
              "%s in all: weights %s, gradients %s, activations %s, workspace %s, %s %s",
              yk_size_string(all).text, yk_size_string(model + needs.packed_bytes).text,
              yk_size_string(model).text, yk_size_string(activations).text,
              yk_size_string(needs.workspace_bytes).text,
              planner->program_config.backend->is_host ? "samples, messages and code" : "samples",
              yk_size_string(all - 2 * model - needs.packed_bytes - needs.arena_bytes).text);
    return description;
}

static size_t spare_bytes(const yk_pass_planner *planner) {
    return planner->budget.total_bytes -
           YK_MIN(planner->budget.total_bytes, planner->budget.reserved_bytes);
}

static bool fits(const yk_pass_planner *planner) {
    return yk_pass_planner_bytes(planner) <= spare_bytes(planner);
}

/* Among the kinds that have more than one program, the kind whose largest program uses the most
 * memory. NULL if there is none. */
static yk_pass_sizes *largest_droppable(yk_pass_planner *planner) {
    yk_pass_sizes *found = NULL;
    size_t max_bytes = 0;
    for (size_t k = 0; k < planner->count; k++) {
        yk_pass_sizes *pass_sizes = &planner->kinds[k];
        const size_t bytes = yk_program_config_program_bytes(
            &planner->program_config, pass_sizes->sized_programs[pass_sizes->count - 1].program);
        if (pass_sizes->count == 1 || bytes <= max_bytes) continue;
        max_bytes = bytes;
        found = pass_sizes;
    }
    return found;
}

static void clear(yk_pass_planner *planner) {
    for (size_t k = 0; k < planner->count; k++)
        while (planner->kinds[k].count > 0) yk_pass_sizes_drop_largest(&planner->kinds[k]);
}

/* Compiles every size that fits. The smallest size of each kind is kept even if it does not fit. */
static yk_status build(yk_pass_planner *planner, yk_error *err) {
    clear(planner);
    for (size_t k = 0; k < planner->count; k++)
        YK_TRY(yk_pass_sizes_build(&planner->kinds[k], &planner->program_config,
                                   spare_bytes(planner), err));
    while (!fits(planner) && largest_droppable(planner) != NULL)
        yk_pass_sizes_drop_largest(largest_droppable(planner));
    return YK_OK;
}

static bool slice_fits(const yk_pass_planner *planner, uint64_t samples) {
    yk_program *program = NULL;
    yk_error ignored;
    if (yk_program_config_compile(&planner->program_config, true, samples, 1, &program, &ignored) !=
        YK_OK)
        return false;
    const bool is_small_enough =
        yk_program_config_program_bytes(&planner->program_config, program) <= spare_bytes(planner);
    yk_program_destroy(program);
    return is_small_enough;
}

/* The largest slice that would fit, below the size that did not. 0 if there is none. */
static uint64_t largest_slice_that_fits(const yk_pass_planner *planner) {
    const yk_pass_sizes *first = &planner->kinds[0];
    uint64_t fitting = planner->program_config.couples_samples ? 2 : 1,
             too_large = first->unit_samples;
    if (!first->trains || too_large <= fitting || !slice_fits(planner, fitting)) return 0;
    while (fitting + 1 < too_large) {
        const uint64_t middle = (fitting + too_large) / 2;
        *(slice_fits(planner, middle) ? &fitting : &too_large) = middle;
    }
    return fitting;
}

static yk_status fail_to_fit(const yk_pass_planner *planner, yk_error *err) {
    const yk_memory_budget budget = planner->budget;
    const yk_backend *backend = planner->program_config.backend;
    const uint64_t enough_mib =
        yk_divide_up(budget.reserved_bytes + yk_pass_planner_bytes(planner), YK_MIB) + 1;
    const uint64_t slice = largest_slice_that_fits(planner);
    yk_error_set(err, "use a smaller model", "the smallest pass needs %s, and %s is %s",
                 yk_pass_planner_memory_string(planner).text,
                 budget.is_from_flag ? "--memory" : "the free memory",
                 yk_size_string(budget.total_bytes).text);
    if (slice > 0)
        yk_error_set_remedy(err, "set `slice` to %llu or less", (unsigned long long)slice);
    if (!budget.is_from_flag) YK_APPEND(err->remedy, ", or stop other programs that hold memory");
    if (!budget.is_from_flag && !backend->is_host) {
        YK_APPEND(err->cause, " on %s, after headroom for its libraries",
                  backend->description.text);
        YK_APPEND(err->remedy, ", or leave the card out of --device");
    }
    if (budget.is_from_flag)
        YK_APPEND(err->remedy, ", or give --memory %lluMiB", (unsigned long long)enough_mib);
    return budget.is_from_flag ? YK_BAD_INPUT : YK_NO_MEMORY;
}

/* Trades speed for memory until the smallest pass fits: first by recomputing more activations, and
 * last by giving up the workspace of a GPU's faster algorithms. */
static yk_status fit(yk_pass_planner *planner, yk_error *err) {
    yk_program_config *program_config = &planner->program_config;
    for (;;) {
        YK_TRY(build(planner, err));
        if (fits(planner)) return YK_OK;
        const bool has_choices =
            !program_config->backend->is_host && !program_config->limits.deterministic;
        if (program_config->shape.recomputes != YK_RECOMPUTE_BLOCKS)
            program_config->shape.recomputes++;
        else if (has_choices && program_config->limits.workspace_bytes > 0)
            program_config->limits.workspace_bytes = 0;
        else return fail_to_fit(planner, err);
    }
}

/* Compiles a training program again, with the algorithms that the device times fastest. It keeps
 * the first program if their workspaces would not fit. */
static yk_status retime(yk_pass_planner *planner, uint64_t unit_samples, yk_sized_program *sized,
                        yk_error *err) {
    const size_t unused_bytes = spare_bytes(planner) - yk_pass_planner_bytes(planner);
    yk_program_config config = planner->program_config;
    config.limits.trial_bytes = spare_bytes(planner);
    config.limits.workspace_bytes =
        YK_MIN(config.limits.workspace_bytes,
               yk_pass_planner_memory_needs(planner).workspace_bytes + unused_bytes);
    yk_program *untimed = sized->program, *timed = NULL;
    const yk_status status =
        yk_program_config_compile(&config, true, unit_samples, sized->units, &timed, err);
    if (status != YK_OK) return status == YK_NO_MEMORY ? YK_OK : status;
    sized->program = timed;
    if (!fits(planner)) sized->program = untimed;
    yk_program_destroy(sized->program == timed ? untimed : timed);
    return YK_OK;
}

/* The largest passes do nearly all the work, and come first because the time for timing is
 * limited. */
static yk_status time_algorithms(yk_pass_planner *planner, yk_error *err) {
    enum { TIMED_SIZES = 4 };
    for (yk_pass_sizes *kind = planner->kinds; kind < planner->kinds + planner->count; kind++)
        for (size_t i = 1; kind->trains && i <= YK_MIN(kind->count, TIMED_SIZES); i++)
            YK_TRY(
                retime(planner, kind->unit_samples, &kind->sized_programs[kind->count - i], err));
    return YK_OK;
}

/* The tuner keeps its choices, so this times only the shapes that are new. */
static yk_status plan_again(yk_pass_planner *planner, size_t budget_bytes, yk_error *err) {
    planner->budget.total_bytes = budget_bytes;
    YK_TRY(fit(planner, err));
    return time_algorithms(planner, err);
}

/* Every algorithm that is timed loads its kernels, which stay in the device's memory. They should
 * not come out of the headroom, which the libraries and the graphs still need. They do only if the
 * job would not otherwise fit, so that timing never refuses a job, or one of its later stages. */
static yk_status time_and_fit_again(yk_pass_planner *planner, yk_error *err) {
    const yk_program_config config = planner->program_config;
    const size_t budget_bytes = planner->budget.total_bytes;
    size_t free_bytes = 0;
    if (config.backend->is_host || config.limits.deterministic) return YK_OK;
    YK_TRY(time_algorithms(planner, err));
    YK_TRY(config.backend->call->free_bytes(config.backend, &free_bytes, err));
    if (yk_pass_planner_bytes(planner) <= free_bytes) return YK_OK;
    const yk_status status = plan_again(planner, free_bytes, err);
    if (status != YK_NO_MEMORY && status != YK_BAD_INPUT) return status;
    planner->program_config = config;
    return plan_again(planner, budget_bytes, err);
}

static yk_status planner_init(yk_pass_planner *planner, const yk_workload *workload,
                              yk_error *err) {
    const yk_batching *batching = &workload->batching;
    if (batching->steps > 0) {
        add_batch_kinds(planner, yk_batching_batch(batching, 1));
        add_batch_kinds(planner, yk_batching_batch(batching, batching->steps_per_epoch));
    }
    add_validation_kinds(planner, workload->job, workload->valid.count);
    YK_TRY(fit(planner, err));
    return time_and_fit_again(planner, err);
}

yk_status yk_pass_planner_create(const yk_workload *workload, yk_backend *backend,
                                 yk_memory_budget budget, yk_freezing frozen, yk_pass_planner **out,
                                 yk_error *err) {
    const yk_precision precision = yk_backend_precision(backend, workload->job->precision);
    const bool deterministic = yk_workload_is_reproducible(workload);
    yk_pass_planner *planner = NULL;
    YK_TRY(YK_NEW(planner, 1, err));
    planner->budget = budget;
    planner->program_config = (yk_program_config){
        .model = &workload->model,
        .backend = backend,
        .limits = {precision == YK_PRECISION_TF32,
                   deterministic ? YK_DETERMINISTIC_WORKSPACE_BYTES : budget.total_bytes / 8,
                   deterministic},
        .shape = {.activations = yk_activation_dtype(precision), .frozen = frozen},
        .couples_samples = workload->catalog.couples_samples && !frozen.statistics,
    };
    YK_RETURN_OR_DESTROY(planner_init(planner, workload, err), planner, out,
                         yk_pass_planner_destroy);
}

void yk_pass_planner_destroy(yk_pass_planner *planner) {
    if (planner == NULL) return;
    clear(planner);
    yk_free(planner);
}

const yk_program *yk_pass_planner_next(const yk_pass_planner *planner, const yk_task *task,
                                       uint64_t done, uint64_t *samples) {
    YK_ASSERT(done < task->count);
    const bool trains = task->kind == YK_TASK_TRAIN;
    uint64_t unit = 1, end = task->count;
    if (planner->program_config.limits.deterministic) {
        unit = task->count;
    } else if (trains && planner->program_config.couples_samples) {
        /* A pass takes slices of one size only. */
        const uint64_t smaller_slice = task->count / task->slices;
        const uint64_t end_of_larger = task->count % task->slices * (smaller_slice + 1);
        unit = smaller_slice + (done < end_of_larger);
        if (done < end_of_larger) end = end_of_larger;
    }
    const size_t index = find_kind(planner, trains, unit);
    YK_ASSERT(index < planner->count);
    const yk_sized_program *sized = yk_pass_sizes_next(&planner->kinds[index], (end - done) / unit);
    *samples = sized->units * unit;
    return sized->program;
}
