#include "worker/engine/device_runner.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/resource_limits.h"
#include "job/schedule.h"
#include "worker/engine/pass_planner.h"
#include "worker/engine/sample_feed.h"
#include "worker/engine/warmup.h"

/* Code, thread stacks, messages in flight and the libraries' own buffers. */
#define OVERHEAD_BYTES (48 * YK_MIB)

/* The pass whose input ports are being filled. */
typedef struct {
    yk_task task; /* Zeroed once the pass has been run. */
    float loss_scale;
    yk_pass_inputs inputs;
} staged_pass;

struct yk_device_runner {
    yk_device_runner_config config;
    yk_backend *backend;
    yk_sample_feed *feed;
    yk_memory_budget budget;
    yk_pass_planner *planner;
    yk_executor *executor;
    staged_pass staged;
    double measured_s;
};

static yk_loader *loader_of(const yk_device_runner *runner) {
    return yk_sample_feed_loader(runner->feed);
}

/* How many copies of the model the client library holds: two versions of the weights, the outgoing
 * gradients, a codec's carried error, and in `local` mode the worker's own weights, gradients and
 * optimizer moments. */
static size_t client_copies(const yk_job *job) {
    const int own = job->sync.mode == YK_LOCAL ? 2 + yk_schedule_moments(job) : 0;
    return 3 + (size_t)(job->sync.codec != YK_CODEC_NONE) + (size_t)own;
}

static yk_status find_budget(yk_device_runner *runner, yk_error *err) {
    const yk_workload *workload = runner->config.workload;
    const size_t given_bytes = runner->config.memory_bytes;
    const bool is_host = runner->backend->is_host;
    yk_memory_budget *budget = &runner->budget;
    size_t free_bytes = 0;
    YK_TRY(runner->backend->call->free_bytes(runner->backend, &free_bytes, err));
    budget->is_from_flag = given_bytes > 0 && (is_host || given_bytes <= free_bytes);
    budget->total_bytes = budget->is_from_flag ? given_bytes : free_bytes;
    if (given_bytes > 0 && !budget->is_from_flag)
        yk_log("%s has only %s free, which is less than --memory",
               runner->backend->description.text, yk_size_string(free_bytes).text);
    if (!is_host) return YK_OK;

    const size_t held_bytes = yk_memory_resident_bytes();
    if (given_bytes == 0) budget->total_bytes += YK_MIN(held_bytes, SIZE_MAX - free_bytes);
    budget->reserved_bytes = held_bytes + OVERHEAD_BYTES + yk_loader_bytes(loader_of(runner));
    for (size_t i = 0; workload->batching.steps > 0 && i < workload->catalog.tensor_count; i++)
        budget->reserved_bytes +=
            client_copies(workload->job) * yk_tensor_bytes(&workload->catalog.tensors[i]);
    return YK_OK;
}

static yk_status plan(yk_device_runner *runner, yk_error *err) {
    const yk_workload *workload = runner->config.workload;
    const yk_span shared_weights = runner->config.shared_weights;
    YK_TRY(yk_pass_planner_create(workload, runner->backend, runner->budget, runner->config.frozen,
                                  &runner->planner, err));
    const yk_memory_needs needs = yk_pass_planner_memory_needs(runner->planner);
    YK_TRY(yk_sample_feed_resize(runner->feed, needs.port_bytes[YK_PORT_SAMPLES], err));
    YK_TRY(yk_executor_create(runner->backend, workload->model.prototype, &needs, shared_weights,
                              &runner->executor, err));
    if (runner->backend->is_host && shared_weights.at == NULL) return YK_OK;
    return yk_warm_up(runner->planner, runner->executor, workload->model.classes,
                      shared_weights.at != NULL, err);
}

static void drop_plan(yk_device_runner *runner) {
    yk_executor_destroy(runner->executor);
    yk_pass_planner_destroy(runner->planner);
    runner->executor = NULL;
    runner->planner = NULL;
    runner->staged = (staged_pass){0};
}

/* The reported free memory is an estimate: it may be fragmented, or another process may take it
 * first. Each retry has a budget one byte below the last plan's size, which drops that plan's
 * largest pass. */
yk_status yk_device_runner_shrink(yk_device_runner *runner, yk_error *err) {
    const yk_error out_of_memory = *err;
    yk_status status = YK_NO_MEMORY;
    while (status == YK_NO_MEMORY && runner->planner != NULL) {
        yk_memory_budget *budget = &runner->budget;
        budget->total_bytes = budget->reserved_bytes + yk_pass_planner_bytes(runner->planner) - 1;
        budget->is_from_flag = false;
        drop_plan(runner);
        status = plan(runner, err);
    }
    if (status == YK_OK)
        yk_log("%s; continuing with %s", out_of_memory.cause, yk_device_runner_string(runner).text);
    if (status != YK_NO_MEMORY) return status;
    return yk_fail(err, status, "stop other programs that use the memory, or use a smaller model",
                   "%.900s, even for the smallest pass", out_of_memory.cause);
}

static yk_status plan_or_shrink(yk_device_runner *runner, yk_error *err) {
    const yk_status status = plan(runner, err);
    const bool allocation_failed = status == YK_NO_MEMORY && runner->planner != NULL;
    return allocation_failed ? yk_device_runner_shrink(runner, err) : status;
}

yk_status yk_device_runner_freeze(yk_device_runner *runner, yk_freezing frozen, yk_error *err) {
    runner->config.frozen = frozen;
    drop_plan(runner);
    return plan_or_shrink(runner, err);
}

static yk_status runner_init(yk_device_runner *runner, yk_error *err) {
    const size_t host_bytes = runner->backend->is_host ? runner->config.memory_bytes : 0;
    YK_TRY(yk_sample_feed_create(runner->backend, runner->config.workload, host_bytes,
                                 &runner->feed, err));
    YK_TRY(find_budget(runner, err));
    return plan_or_shrink(runner, err);
}

yk_status yk_device_runner_create(yk_backend *backend, const yk_device_runner_config *config,
                                  yk_device_runner **out, yk_error *err) {
    yk_device_runner *runner = NULL;
    YK_TRY(YK_NEW(runner, 1, err));
    *runner = (yk_device_runner){*config, .backend = backend};
    YK_RETURN_OR_DESTROY(runner_init(runner, err), runner, out, yk_device_runner_destroy);
}

void yk_device_runner_destroy(yk_device_runner *runner) {
    if (runner == NULL) return;
    drop_plan(runner);
    yk_sample_feed_destroy(runner->feed);
    yk_free(runner);
}

yk_short_string yk_device_runner_string(const yk_device_runner *runner) {
    static const char *const recomputing[] = {
        [YK_RECOMPUTE_NOTHING] = "",
        [YK_RECOMPUTE_CHEAP] = ", recomputing normalisations",
        [YK_RECOMPUTE_BLOCKS] = ", recomputing each block",
    };
    const yk_memory_needs needs = yk_pass_planner_memory_needs(runner->planner);
    const size_t training_bytes = needs.port_bytes[YK_PORT_LOSS_GRADIENT];
    const size_t bytes = training_bytes > 0 ? training_bytes : needs.port_bytes[YK_PORT_LOSS];
    yk_short_string description = {""};
    YK_APPEND(description.text, "passes of up to %s%s",
              yk_count_string(bytes / sizeof(float), "sample").text,
              recomputing[yk_pass_planner_recomputation(runner->planner)]);
    return description;
}

yk_short_string yk_device_runner_memory_string(const yk_device_runner *runner) {
    yk_short_string description = yk_pass_planner_memory_string(runner->planner);
    if (!runner->backend->is_host)
        YK_APPEND(description.text, "; and on the host, %s to read samples ahead",
                  yk_size_string(yk_loader_bytes(loader_of(runner))).text);
    return description;
}

double yk_device_runner_seconds(const yk_device_runner *runner, const yk_task *task) {
    double seconds = 0;
    for (uint64_t done = 0, samples = 0; done < task->count; done += samples)
        seconds += yk_pass_planner_next(runner->planner, task, done, &samples)->seconds;
    return seconds;
}

double yk_device_runner_measured_s(const yk_device_runner *runner) { return runner->measured_s; }

static yk_status stage_pass(yk_device_runner *runner, const yk_task *task, uint64_t done,
                            float loss_scale, yk_error *err) {
    uint64_t samples = 0;
    const yk_program *program = yk_pass_planner_next(runner->planner, task, done, &samples);
    void *ports[YK_FIRST_OUTPUT_PORT];
    YK_TRY(yk_executor_stage(runner->executor, program, loss_scale, ports, err));
    runner->staged = (staged_pass){
        .task = *task,
        .loss_scale = loss_scale,
        .inputs = {yk_executor_samples(runner->executor), ports[YK_PORT_LABELS],
                   program->port_bytes[YK_PORT_KEYS] > 0 ? ports[YK_PORT_KEYS] : NULL,
                   .count = samples},
    };
    return YK_OK;
}

/* Uploads the next task's first pass while the device computes this task's last. Each wait for the
 * loader is short, so that gradients that arrive meanwhile are delivered promptly. */
static yk_status prefetch_next_task(yk_device_runner *runner, const yk_device_task *device_task,
                                    const yk_tensor_io *io, yk_error *err) {
    yk_pass_inputs *inputs = &runner->staged.inputs;
    bool is_busy = false;
    YK_TRY(yk_executor_poll(runner->executor, io, &is_busy, err));
    if (!is_busy || device_task->next.count == 0) return YK_OK;
    yk_loader_begin(loader_of(runner), &device_task->next, NULL);
    YK_TRY(stage_pass(runner, &device_task->next, 0, device_task->loss_scale, err));
    while (is_busy) {
        YK_TRY(yk_sample_feed_fill_until(runner->feed, inputs, yk_now_ms() + 1, err));
        if (inputs->filled == inputs->count) return yk_executor_send(runner->executor, err);
        YK_TRY(yk_executor_poll(runner->executor, io, &is_busy, err));
    }
    return YK_OK;
}

/* The first pass may be staged already, by the previous task's prefetch. */
static yk_status stage_first_pass(yk_device_runner *runner, const yk_device_task *device_task,
                                  yk_error *err) {
    const staged_pass *s = &runner->staged;
    if (yk_task_equal(&s->task, &device_task->task) && s->loss_scale == device_task->loss_scale) {
        yk_loader_set_next(loader_of(runner), &device_task->next);
        return YK_OK;
    }
    yk_loader_begin(loader_of(runner), &device_task->task, &device_task->next);
    return stage_pass(runner, &device_task->task, 0, device_task->loss_scale, err);
}

yk_status yk_device_runner_run(yk_device_runner *runner, const yk_device_task *device_task,
                               const yk_tensor_io *io, yk_totals *totals, yk_error *err) {
    const yk_task *task = &device_task->task;
    const double waited_s = yk_loader_waited_s(loader_of(runner));
    YK_TRY(stage_first_pass(runner, device_task, err));
    for (uint64_t done = 0; done < task->count; done += runner->staged.inputs.count) {
        YK_TRY(yk_check_interrupt(runner->config.interrupt, err));
        if (done > 0) YK_TRY(stage_pass(runner, task, done, device_task->loss_scale, err));
        YK_TRY(yk_sample_feed_fill(runner->feed, &runner->staged.inputs, err));
        const yk_pass pass = {done == 0, done + runner->staged.inputs.count == task->count};
        runner->staged.task = (yk_task){0};
        YK_TRY(yk_executor_run(runner->executor, pass, io, err));
        YK_TRY(yk_sample_feed_recycle(runner->feed, err));
    }
    yk_executor_totals scores;
    YK_TRY(prefetch_next_task(runner, device_task, io, err));
    YK_TRY(yk_executor_finish(runner->executor, io, &scores, err));
    YK_TRY(yk_sample_feed_recycle(runner->feed, err));
    runner->measured_s = scores.seconds;
    *totals =
        (yk_totals){scores.loss, scores.correct, yk_loader_waited_s(loader_of(runner)) - waited_s};
    return YK_OK;
}

yk_status yk_device_runner_abandon(yk_device_runner *runner, const yk_tensor_io *io,
                                   yk_error *err) {
    runner->staged = (staged_pass){0};
    YK_TRY(yk_executor_merge_remaining(runner->executor,
                                       yk_pass_planner_program(runner->planner, 0), io, err));
    return yk_executor_abandon(runner->executor, err);
}
