#include "kernels/cuda/tuner.h"

#include <math.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/memory.h"
#include "kernels/cuda/fault_notes.h"
#include "kernels/cuda/trial.h"

enum { MAX_CANDIDATES = 8 };

/* A smaller gain over the default is within the noise of a timing. */
#define LEAST_GAIN 0.03

typedef struct {
    char text[320];
} problem_key;

typedef struct {
    problem_key key;
    yk_algorithm_choice choice;
} settled_problem;

struct yk_tuner {
    yk_cuda_device *device;
    yk_tuning_config config;
    int64_t spent_ms;
    settled_problem *settled;
    size_t settled_count, settled_capacity;
    bool has_announced, has_failed_to_save, has_lost_device;
};

typedef struct {
    size_t index;
    yk_algorithm algorithm;
    double seconds; /* Infinite once it is ruled out. */
} candidate;

/* The work on one problem. The first candidate is the default. */
typedef struct {
    yk_tuner *tuner;
    const yk_tuning_problem *problem;
    problem_key key;
    size_t limit_bytes, passed_over_bytes;
    candidate candidates[MAX_CANDIDATES];
    size_t count;
    yk_trial *trial;
    bool lacked_memory; /* The outcome may then be different next time, and is not saved. */
} search;

yk_status yk_tuner_create(yk_cuda_device *device, const yk_tuning_config *config, yk_tuner **out,
                          yk_error *err) {
    yk_error why;
    YK_TRY(YK_NEW(*out, 1, err));
    **out = (yk_tuner){device, .config = *config};
    if (!yk_fault_note_find(device, YK_TRYING_TIMED_ALGORITHMS, &why)) return YK_OK;
    (*out)->config.limit_ms = 0;
    config->log("warning: cuda:%d: using default algorithms: %s", device->ordinal, why.cause);
    return YK_OK;
}

void yk_tuner_destroy(yk_tuner *tuner) {
    if (tuner != NULL) yk_free(tuner->settled);
    yk_free(tuner);
}

static problem_key key_of(const yk_tuning_problem *problem) {
    const yk_kernel_desc *desc = &problem->desc;
    const yk_window window = desc->attributes.window;
    problem_key key = {""};
    YK_APPEND(key.text, "%s of %s%s", problem->name, yk_dtype_name(desc->inputs[0].dtype),
              desc->limits.tf32 ? " as TF32" : "");
    for (int i = 0; i < desc->input_count; i++)
        YK_APPEND(key.text, " %s", yk_shape_string(&desc->inputs[i].shape).text);
    YK_APPEND(key.text, " to %s", yk_shape_string(&desc->outputs[0].shape).text);
    if (window.size > 0)
        YK_APPEND(key.text, ", stride %d, padding %d", window.stride, window.padding);
    YK_APPEND(key.text, ", against %s", problem->default_algorithm.name);
    return key;
}

static void warn(const search *s, const char *name, const char *why) {
    s->tuner->config.log("warning: cuda:%d: not using %s for %s: %s", s->tuner->device->ordinal,
                         name, s->key.text, why);
}

/* Returns YK_OK if the GPU still works after the failure `status` of the algorithm `name`. The
 * backend takes any refused call for a permanent failure, which is undone here. */
static yk_status recover(search *s, yk_status status, const char *name, yk_error *err) {
    yk_tuner *tuner = s->tuner;
    yk_cuda_device *device = tuner->device;
    tuner->has_lost_device |= s->trial != NULL && yk_trial_has_lost_device(s->trial);
    if (tuner->has_lost_device) return status;
    const yk_error refusal = *err;
    device->status = YK_OK;
    const yk_status drained = device->backend.call->drain(&device->backend, err);
    tuner->has_lost_device = drained != YK_OK;
    YK_TRY(drained);
    s->lacked_memory |= status == YK_NO_MEMORY;
    if (status != YK_UNSUPPORTED) warn(s, name, refusal.cause);
    return YK_OK;
}

/* Adds the algorithm to the candidates, if it builds and its workspace is within the limit. */
static yk_status add_candidate(search *s, size_t index, yk_error *err) {
    yk_algorithm algorithm = {"", 0};
    const yk_status status = s->problem->build(s->problem->context, index, &algorithm, err);
    if (status != YK_OK) return recover(s, status, "an algorithm", err);
    if (algorithm.workspace_bytes > s->limit_bytes)
        s->passed_over_bytes = YK_MIN(s->passed_over_bytes, algorithm.workspace_bytes);
    else s->candidates[s->count++] = (candidate){index, algorithm, INFINITY};
    return YK_OK;
}

static yk_trial_subject subject_of(const search *s, const candidate *c) {
    return (yk_trial_subject){s->problem->run, s->problem->context, c->index};
}

static candidate *fastest(search *s) {
    candidate *best = s->candidates;
    for (candidate *c = s->candidates + 1; c < s->candidates + s->count; c++)
        if (c->seconds < fmin(best->seconds, (1 - LEAST_GAIN) * s->candidates[0].seconds)) best = c;
    return best;
}

/* The default is timed both first and last, since a GPU's clock rate is slow to rise. */
static yk_status time_candidates(search *s, yk_error *err) {
    for (size_t i = 0; i <= s->count; i++) {
        candidate *c = &s->candidates[i % s->count];
        double seconds = INFINITY;
        const yk_status status =
            yk_trial_time(s->trial, subject_of(s, c), fastest(s)->seconds, &seconds, err);
        if (status == YK_OK) c->seconds = fmin(c->seconds, seconds);
        else if (c->index == 0) return status;
        else YK_TRY(recover(s, status, c->algorithm.name, err));
    }
    return YK_OK;
}

/* Rules out the fastest candidate until one is right. */
static yk_status check_fastest(search *s, yk_error *err) {
    const double tolerance = yk_trial_tolerance(&s->problem->desc);
    for (candidate *c = fastest(s); c->index != 0; c->seconds = INFINITY, c = fastest(s)) {
        double difference = INFINITY;
        yk_status status = yk_trial_compare(s->trial, subject_of(s, c),
                                            subject_of(s, s->candidates), &difference, err);
        if (status == YK_OK && difference <= tolerance) break;
        if (status == YK_OK)
            status = yk_fail(err, YK_JOB_FAILED, "",
                             "its result is off by %.2g of the largest number, and %.2g is allowed",
                             difference, tolerance);
        YK_TRY(recover(s, status, c->algorithm.name, err));
    }
    return YK_OK;
}

static yk_status run_trial(search *s, bool times, yk_error *err) {
    size_t workspace_bytes = 0;
    for (size_t i = 0; i < s->count; i++)
        workspace_bytes = YK_MAX(workspace_bytes, s->candidates[i].algorithm.workspace_bytes);
    yk_status status =
        yk_trial_create(s->tuner->device, &s->problem->desc, workspace_bytes, &s->trial, err);
    if (status == YK_OK && times) status = time_candidates(s, err);
    if (status == YK_OK) status = check_fastest(s, err);
    if (status != YK_OK) {
        s->count = 1;
        status = recover(s, status, "a timed algorithm", err);
    }
    yk_trial_destroy(s->trial);
    s->trial = NULL;
    return status;
}

static yk_algorithm_choice choice_of(search *s) {
    return (yk_algorithm_choice){fastest(s)->index, fastest(s)->algorithm, s->passed_over_bytes};
}

static void save(search *s, const char *remark) {
    yk_tuner *tuner = s->tuner;
    const yk_algorithm_choice choice = choice_of(s);
    yk_error why;
    if (tuner->device->cache.text[0] == '\0' || tuner->has_failed_to_save || s->lacked_memory)
        return;
    if (yk_algorithm_cache_add(tuner->device->cache.text, s->key.text, &choice, remark, &why) ==
        YK_OK)
        return;
    tuner->has_failed_to_save = true;
    tuner->config.log("warning: cuda:%d: every start will time algorithms again: %s; %s",
                      tuner->device->ordinal, why.cause, why.remedy);
}

static yk_status time_and_save(search *s, yk_error *err) {
    yk_tuner *tuner = s->tuner;
    if (!tuner->has_announced)
        tuner->config.log("cuda:%d: timing algorithms for new shapes, for up to %s",
                          tuner->device->ordinal, yk_duration_string(tuner->config.limit_ms).text);
    tuner->has_announced = true;
    for (size_t i = 1; i < s->problem->count && s->count < MAX_CANDIDATES; i++)
        YK_TRY(add_candidate(s, i, err));
    yk_short_string remark = {""};
    if (s->count > 1) YK_TRY(run_trial(s, true, err));
    if (s->count > 1)
        YK_APPEND(remark.text, "%.1f us against %.1f us, of %zu candidates",
                  fastest(s)->seconds * 1e6, s->candidates[0].seconds * 1e6, s->count);
    save(s, remark.text);
    return YK_OK;
}

/* Keeps the cached algorithm if it still builds and is right, and otherwise times them all. */
static yk_status check_cached(search *s, const yk_algorithm_choice *cached, yk_error *err) {
    if (cached->index < s->problem->count) YK_TRY(add_candidate(s, cached->index, err));
    if (s->count == 2 && strcmp(s->candidates[1].algorithm.name, cached->algorithm.name) == 0) {
        s->candidates[1].seconds = 0;
        s->passed_over_bytes = cached->passed_over_bytes;
        YK_TRY(run_trial(s, false, err));
        if (fastest(s)->index != 0 || s->lacked_memory) return YK_OK;
    }
    s->count = 1;
    s->passed_over_bytes = SIZE_MAX;
    return time_and_save(s, err);
}

/* A candidate that has broken a GPU would most likely do the same for other shapes, so later
 * processes time nothing. */
static yk_status fail_in_trial(search *s, yk_status status, yk_error *err) {
    yk_fault_note_leave(s->tuner->device, YK_TRYING_TIMED_ALGORITHMS, err);
    return yk_error_wrap(err, status, "trying algorithms for %s", s->key.text);
}

/* `build` may tune another problem, whose time is a part of this one's. */
static yk_status search_in_time(search *s, yk_error *err) {
    yk_tuner *tuner = s->tuner;
    const int64_t spent_ms = tuner->spent_ms, start_ms = yk_now_ms();
    if (spent_ms >= tuner->config.limit_ms) return YK_OK;
    yk_algorithm_choice cached;
    yk_status status = YK_OK;
    if (!yk_algorithm_cache_find(tuner->device->cache.text, s->key.text, s->limit_bytes, &cached))
        status = time_and_save(s, err);
    else if (cached.index != 0) status = check_cached(s, &cached, err);
    else s->passed_over_bytes = cached.passed_over_bytes;
    if (status != YK_OK) return fail_in_trial(s, status, err);
    const bool has_said = tuner->spent_ms >= tuner->config.limit_ms;
    tuner->spent_ms = spent_ms + yk_now_ms() - start_ms;
    if (tuner->spent_ms >= tuner->config.limit_ms && !has_said)
        tuner->config.log("cuda:%d: the time for timing algorithms is spent (YOKE_TUNING_TIME), so "
                          "any other shape keeps its default until a later start",
                          tuner->device->ordinal);
    return YK_OK;
}

static const yk_algorithm_choice *find_settled(const search *s) {
    const yk_tuner *tuner = s->tuner;
    for (const settled_problem *p = tuner->settled; p < tuner->settled + tuner->settled_count; p++)
        if (strcmp(p->key.text, s->key.text) == 0 &&
            yk_algorithm_choice_holds(&p->choice, s->limit_bytes))
            return &p->choice;
    return NULL;
}

yk_status yk_tuner_choose(yk_cuda_device *device, const yk_tuning_problem *problem, size_t *index,
                          yk_error *err) {
    yk_tuner *tuner = device->tuner;
    const yk_algorithm_limits *limits = &problem->desc.limits;
    const size_t operand_bytes = yk_trial_bytes(&problem->desc);
    *index = 0;
    if (tuner == NULL || limits->deterministic ||
        operand_bytes + problem->default_algorithm.workspace_bytes >= limits->trial_bytes)
        return YK_OK;
    search s = {
        tuner,           problem,
        key_of(problem), YK_MIN(limits->workspace_bytes, limits->trial_bytes - operand_bytes),
        SIZE_MAX,        {{0, problem->default_algorithm, INFINITY}},
        .count = 1};
    const yk_algorithm_choice *settled = find_settled(&s);
    if (settled != NULL) {
        *index = settled->index;
        return *index == 0 ? YK_OK
                           : problem->build(problem->context, *index, &(yk_algorithm){"", 0}, err);
    }
    YK_TRY(search_in_time(&s, err));
    YK_TRY(yk_grow(&tuner->settled, sizeof *tuner->settled, tuner->settled_count,
                   &tuner->settled_capacity, err));
    tuner->settled[tuner->settled_count++] = (settled_problem){s.key, choice_of(&s)};
    *index = fastest(&s)->index;
    return YK_OK;
}
