#include "worker/engine/warmup.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"

enum { TIMINGS = 3 }; /* The fastest counts, since a GPU's clock rate is slow to rise. */
/* The made-up numbers repeat after a prime count, so that no two rows of a tensor are alike. */
enum { PERIOD = 16381, PERIOD_BYTES = PERIOD * sizeof(float) };
enum { PASSES = 2 };       /* In a task that checks graphs: a first pass and a later one. */
enum { MAX_ATTEMPTS = 8 }; /* At a task whose results are finite. */
enum { PROBES = 64 };      /* How many elements of each contribution are compared. */

/* Some of cuDNN's engines add in no fixed order, so two runs differ by their rounding. */
static const double tolerance = 0.05;

typedef struct {
    float at[PROBES];
} probes;

typedef struct {
    yk_executor *executor;
    const yk_program *program;
    bool captures;
    yk_span samples;               /* Pinned: a period of floats for each pass of a task. */
    float weight_gain, loss_scale; /* They start at 1, and are lowered if a result overflows. */
    /* By parameter, and then one for the loss. `probed` is whichever the current task fills. */
    probes *launched, *replayed, *probed;
} warm_up;

/* The weights have about the spread of the model's initial ones. */
static yk_status make_up_weights(void *context, size_t index, void *into, yk_error *err) {
    const warm_up *w = context;
    const yk_parameter *parameter = &w->program->graph->parameters[index];
    const float spread =
        w->weight_gain * (parameter->initial.spread > 0 ? parameter->initial.spread : 0.05f);
    const size_t count = yk_tensor_bytes(&parameter->tensor) / sizeof(float);
    float *values = into;
    for (size_t i = 0; i < YK_MIN(count, PERIOD); i++)
        values[i] = parameter->initial.centre + spread * (2 * yk_random_unit(index, i) - 1);
    for (size_t i = PERIOD; i < count; i += PERIOD)
        memcpy(values + i, values, YK_MIN(count - i, PERIOD) * sizeof(float));
    return YK_OK;
}

static yk_status probe(void *context, size_t index, void *values, yk_error *err) {
    const warm_up *w = context;
    const yk_parameter *parameter = &w->program->graph->parameters[index];
    const size_t count = yk_shape_elements(&parameter->tensor.shape);
    for (size_t i = 0; parameter->contribution != YK_NO_VALUE && i < PROBES; i++)
        w->probed[index].at[i] = ((const float *)values)[yk_random(index, i) % count];
    return YK_OK;
}

/* The passes of a task have different samples, so a graph that fails to compute a value does not
 * find the right one left over from the pass before. */
static yk_status stage(const warm_up *w, int pass, yk_error *err) {
    yk_backend *backend = w->program->backend;
    void *ports[YK_FIRST_OUTPUT_PORT];
    YK_TRY(yk_executor_stage(w->executor, w->program, w->loss_scale, ports, err));
    memset(ports[YK_PORT_LABELS], 0, w->program->port_bytes[YK_PORT_LABELS]);
    memset(ports[YK_PORT_KEYS], 0, w->program->port_bytes[YK_PORT_KEYS]);
    const yk_span port = yk_executor_samples(w->executor);
    for (size_t done = 0, bytes = 0; done < port.size_bytes; done += bytes) {
        bytes = YK_MIN(port.size_bytes - done, PERIOD_BYTES);
        YK_TRY(backend->call->copy(backend, YK_UPLOAD, yk_span_part(port, done, bytes),
                                   yk_span_part(w->samples, (size_t)pass * PERIOD_BYTES, bytes),
                                   err));
    }
    return yk_executor_send(w->executor, err);
}

/* The number of results, which is also one more than the index of the loss. */
static size_t result_count(const yk_program *program) {
    return program->graph->parameter_count + 1;
}

static yk_status run_task(warm_up *w, int passes, probes *results, yk_error *err) {
    const yk_tensor_io io = {w, .fetch = make_up_weights, .deliver = probe};
    yk_executor_totals scores;
    w->probed = memset(results, 0, result_count(w->program) * sizeof *results);
    for (int i = 0; i < passes; i++) {
        YK_TRY(stage(w, i, err));
        YK_TRY(yk_executor_run(w->executor, (yk_pass){i == 0, i == passes - 1}, &io, err));
    }
    YK_TRY(yk_executor_finish(w->executor, &io, &scores, err));
    results[result_count(w->program) - 1].at[0] = (float)scores.loss;
    return YK_OK;
}

static double squared_distance(const probes *a, const probes *b) {
    double sum = 0;
    for (int i = 0; i < PROBES; i++) sum += pow((double)a->at[i] - b->at[i], 2);
    return sum;
}

static double squared_norm(const probes *p) { return squared_distance(p, &(probes){{0}}); }

static bool are_finite(const probes *results, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!isfinite(squared_norm(&results[i]))) return false;
    return true;
}

/* Computes the results that the graphs must match. Two results that are not finite would prove
 * nothing by agreeing, so it tries again with smaller weights if the loss overflows, and with a
 * smaller loss scale if only a gradient does. */
static yk_status launch_until_finite(warm_up *w, yk_error *err) {
    const size_t count = result_count(w->program);
    for (int attempt = 1;; attempt++) {
        YK_TRY(run_task(w, PASSES, w->launched, err));
        if (attempt == MAX_ATTEMPTS || are_finite(w->launched, count)) return YK_OK;
        if (are_finite(&w->launched[count - 1], 1)) w->loss_scale /= 16;
        else w->weight_gain /= 4;
    }
}

/* A gradient that is zero in exact arithmetic is only rounding, so each is also allowed a tenth of
 * the tolerance of an average tensor. A replayed result that is not finite fails. */
static yk_status compare_results(const warm_up *w, yk_error *err) {
    const yk_graph *graph = w->program->graph;
    const double allowed = w->program->limits.deterministic ? 0 : tolerance;
    if (!are_finite(w->launched, result_count(w->program)))
        return yk_fail(err, YK_UNSUPPORTED, "",
                       "graphs cannot be checked, since made-up numbers give no finite result");
    double mean = 0;
    for (size_t i = 0; i < graph->parameter_count; i++)
        mean += squared_norm(&w->launched[i]) / (double)graph->parameter_count;
    for (size_t i = 0; i <= graph->parameter_count; i++) {
        const bool is_loss = i == graph->parameter_count;
        const double size = squared_norm(&w->launched[i]) + (is_loss ? 0 : mean / 100);
        if (squared_distance(&w->launched[i], &w->replayed[i]) <= allowed * allowed * size)
            continue;
        return yk_fail(err, YK_UNSUPPORTED, "", "replaying a pass changed its result for %s",
                       is_loss ? "the loss" : graph->parameters[i].name);
    }
    return YK_OK;
}

/* Replays the launched task twice. Staging a pass that is never run makes each task begin in the
 * other set of ports, so the four passes use every variant of the program's graphs. */
static yk_status check_graphs(warm_up *w, yk_error *err) {
    for (int i = 0; i < 2; i++) {
        void *unused[YK_FIRST_OUTPUT_PORT];
        yk_error why;
        YK_TRY(yk_executor_stage(w->executor, w->program, 1, unused, err));
        YK_TRY(yk_executor_erase_packed_weights(w->executor, err));
        YK_TRY(run_task(w, PASSES, w->replayed, err));
        if (compare_results(w, &why) == YK_OK) continue;
        yk_executor_stop_replaying(w->executor, &why);
        break;
    }
    return YK_OK;
}

/* Times a pass in the middle of a task. Such a pass moves no weights, whose cost does not depend on
 * the task's size. */
static yk_status time_pass(const warm_up *w, double *seconds, yk_error *err) {
    yk_backend *backend = w->program->backend;
    const yk_tensor_io unused = {0};
    yk_executor_totals scores;
    *seconds = INFINITY;
    for (int i = 0; i < TIMINGS; i++) {
        double start = 0, end = 0;
        YK_TRY(stage(w, 0, err));
        YK_TRY(backend->call->clock(backend, &start, err));
        YK_TRY(yk_executor_run(w->executor, (yk_pass){0}, &unused, err));
        YK_TRY(backend->call->clock(backend, &end, err));
        *seconds = fmin(*seconds, end - start);
    }
    return yk_executor_finish(w->executor, &unused, &scores, err);
}

/* A validation pass is not captured, because its graphs could not be checked. Its only result is
 * the loss, which hardly depends on the samples when the weights are made up.
 *
 * The kernels that add up passes are the same in every program, so the first program loads them. */
static yk_status warm_up_program(warm_up *w, bool is_first, yk_error *err) {
    const bool trains = w->program->port_bytes[YK_PORT_LOSS_GRADIENT] > 0;
    if (!w->captures || !trains || !yk_executor_can_capture(w->executor))
        return run_task(w, is_first ? PASSES : 1, w->launched, err);
    bool is_captured = false;
    YK_TRY(launch_until_finite(w, err));
    yk_status status = yk_executor_capture(w->executor, w->program, &is_captured, err);
    if (status == YK_OK && is_captured) status = check_graphs(w, err);
    yk_backend *backend = w->program->backend;
    if (status == YK_SYSTEM) backend->call->note_graph_fault(backend, err);
    return status;
}

/* The numbers are valid as bytes, and as a text's ids, of which they use the first two. */
static void make_up_samples(yk_span samples, int64_t classes) {
    for (size_t i = 0; i < samples.size_bytes / sizeof(float); i++)
        ((float *)samples.at)[i] = (classes > 1 ? 2.0f : 1.0f) * yk_random_unit(UINT64_MAX, i);
}

static yk_status warm_up_all(warm_up *w, yk_pass_planner *planner, bool measures, yk_error *err) {
    for (size_t i = 0; yk_pass_planner_program(planner, i) != NULL; i++) {
        yk_program *program = yk_pass_planner_program(planner, i);
        w->program = program;
        YK_TRY(warm_up_program(w, i == 0, err));
        if (measures) YK_TRY(time_pass(w, &program->seconds, err));
    }
    return YK_OK;
}

static yk_status read_graphs_setting(bool *captures, yk_error *err) {
    const char *setting = getenv("YOKE_CUDA_GRAPHS");
    *captures = setting == NULL || setting[0] == '\0' || strcmp(setting, "1") == 0;
    if (*captures || strcmp(setting, "0") == 0) return YK_OK;
    return yk_fail(err, YK_BAD_INPUT, "set it to 0 to do without CUDA graphs, or unset it",
                   "YOKE_CUDA_GRAPHS is \"%.40s\", and must be 0 or 1", setting);
}

yk_status yk_warm_up(yk_pass_planner *planner, yk_executor *executor, int64_t classes,
                     bool measures, yk_error *err) {
    const yk_program *first = yk_pass_planner_program(planner, 0);
    if (first == NULL) return YK_OK;
    yk_backend *backend = first->backend;
    const size_t results = result_count(first);
    warm_up w = {executor, .weight_gain = 1, .loss_scale = 1};
    YK_TRY(read_graphs_setting(&w.captures, err));
    YK_TRY(YK_NEW(w.launched, 2 * results, err));
    w.replayed = w.launched + results;
    yk_status status =
        backend->call->reserve(backend, YK_PINNED, (size_t)PASSES * PERIOD_BYTES, &w.samples, err);
    if (status == YK_OK) make_up_samples(w.samples, classes);
    if (status == YK_OK) status = warm_up_all(&w, planner, measures, err);
    yk_error ignored;
    if (status != YK_OK) yk_executor_abandon(executor, &ignored);
    backend->call->release(backend, w.samples);
    yk_free(w.launched);
    return status;
}
