#include "worker/engine/multi_device.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/thread.h"
#include "kernels/select/open_backend.h"
#include "worker/engine/device_pace.h"
#include "worker/engine/device_split.h"
#include "worker/engine/gradient_reducer.h"
#include "worker/engine/registered_memory.h"
#include "worker/freezing.h"

/* Waits between threads need no timeout, because every wait for a device has one. */
enum { IDLE_MS = 60000 };

typedef struct {
    yk_multi_device *multi;
    yk_device_runner *runner;
    yk_thread thread;
    /* Guarded by the monitor. While it is set, the fields below belong to the device's thread. */
    bool has_work;
    yk_device_task device_task;
    yk_totals totals;
    yk_status status;
    yk_error error;
} device_slot;

struct yk_multi_device {
    const yk_workload *workload;
    yk_interrupt interrupt;
    size_t count;
    yk_backend *backends[YK_MAX_DEVICES];
    device_slot slots[YK_MAX_DEVICES];
    yk_freezing freezings[YK_MAX_STAGES];
    size_t stage; /* The stage that the runners are planned for. */
    yk_device_pace pace;
    /* The task that was announced as the next, and the parts for which the devices read ahead. */
    yk_task next, next_parts[YK_MAX_DEVICES];
    yk_device_reduce *device_reduce;
    yk_span shared_weights;
    yk_gradient_reducer *reducer;
    yk_registered_memory lent;
    bool is_running;       /* A task is in progress. */
    atomic_bool is_broken; /* A device has failed, so the others must stop waiting for its sums. */
    yk_monitor monitor;
    bool is_closing;
};

static int must_stop(void *context) {
    yk_multi_device *multi = context;
    yk_error ignored;
    return multi->is_broken || yk_check_interrupt(multi->interrupt, &ignored) != YK_OK;
}

static void run_part(device_slot *slot) {
    yk_multi_device *multi = slot->multi;
    const yk_tensor_io io = yk_gradient_reducer_io(multi->reducer, (size_t)(slot - multi->slots));
    slot->totals = (yk_totals){0};
    slot->status = YK_OK;
    if (slot->device_task.task.count > 0) {
        slot->status = yk_device_runner_run(slot->runner, &slot->device_task, &io, &slot->totals,
                                            &slot->error);
        if (slot->status == YK_OK) return;
        yk_gradient_reducer_close(multi->reducer);
    }
    const yk_status status = yk_device_runner_abandon(slot->runner, &io, &slot->error);
    if (status == YK_OK) return;
    /* The device has missed a sum, so retrying with smaller passes cannot help. */
    slot->status = status == YK_NO_MEMORY ? YK_SYSTEM : status;
    yk_gradient_reducer_close(multi->reducer);
    multi->is_broken = true;
}

static void *device_thread(void *argument) {
    device_slot *slot = argument;
    yk_monitor *monitor = &slot->multi->monitor;
    yk_monitor_enter(monitor);
    while (!slot->multi->is_closing) {
        if (!slot->has_work) {
            yk_monitor_wait(monitor, yk_now_ms() + IDLE_MS);
            continue;
        }
        yk_monitor_leave(monitor);
        run_part(slot);
        yk_monitor_enter(monitor);
        slot->has_work = false;
        yk_monitor_notify(monitor);
    }
    yk_monitor_leave(monitor);
    return NULL;
}

/* Opening it runs a test, which may use only a small part of the worker's time to join. */
static void try_device_reduce(yk_multi_device *multi, const yk_devices *devices) {
    const int64_t deadline_ms = yk_now_ms() + multi->workload->job->cluster.join_timeout_ms / 10;
    yk_error why;
    if (yk_device_reduce_open(devices, multi->backends, deadline_ms, &multi->device_reduce, &why) !=
            YK_OK &&
        devices->kind == YK_DEVICE_CUDA && !must_stop(multi))
        yk_log("warning: summing in host memory, which is slower: %s; %s", why.cause, why.remedy);
}

static yk_status open_devices(yk_multi_device *multi, const yk_engine_config *config,
                              yk_error *err) {
    /* A hung device must fail its own worker before the lead times out the whole job. */
    const int64_t timeout_ms = multi->workload->job->cluster.step_timeout_ms / 2;
    /* The number of threads affects a sum's last bits, and hosts differ in their number of
     * cores. */
    const int threads =
        config->threads == 0 && yk_workload_is_reproducible(multi->workload) ? 1 : config->threads;
    const yk_device_config per_device = {threads, timeout_ms, {must_stop, multi}};
    for (size_t i = 0; i < multi->count; i++)
        YK_TRY(yk_device_open(&config->devices, i, &per_device, &multi->backends[i], err));
    if (multi->count == 1) return YK_OK;
    if (multi->workload->batching.steps > 0) try_device_reduce(multi, &config->devices);
    yk_backend *first = multi->backends[0];
    return first->call->reserve(first, YK_PINNED,
                                yk_parameter_bytes(multi->workload->model.prototype),
                                &multi->shared_weights, err);
}

static yk_status enter_stage(yk_multi_device *multi, size_t stage, yk_error *err) {
    const yk_freezing *next = &multi->freezings[stage];
    const bool differs = !yk_freezing_equal(multi->workload, &multi->freezings[multi->stage], next);
    multi->stage = stage;
    for (size_t i = 0; differs && i < multi->count; i++) {
        const yk_status status = yk_device_runner_freeze(multi->slots[i].runner, *next, err);
        YK_TRY(yk_job_wrap_stage_error(multi->workload->job, stage, status, err));
    }
    return YK_OK;
}

/* Plans every stage, last to first, so that a stage that does not fit fails during setup. */
static yk_status create_runners(yk_multi_device *multi, const yk_engine_config *config,
                                yk_error *err) {
    const yk_workload *workload = multi->workload;
    const size_t stages = workload->batching.steps > 0 ? yk_job_stage_count(workload->job) : 0;
    for (size_t i = 0; i < stages; i++)
        YK_TRY(yk_freezing_of(workload, i, &multi->freezings[multi->stage = i], err));
    const yk_device_runner_config per_device = {workload,
                                                config->memory_bytes,
                                                {must_stop, multi},
                                                multi->shared_weights,
                                                multi->freezings[multi->stage]};
    for (size_t i = 0; i < multi->count; i++) {
        const yk_status status =
            yk_device_runner_create(multi->backends[i], &per_device, &multi->slots[i].runner, err);
        YK_TRY(stages > 0 ? yk_job_wrap_stage_error(workload->job, multi->stage, status, err)
                          : status);
    }
    while (multi->stage > 0) YK_TRY(enter_stage(multi, multi->stage - 1, err));
    return YK_OK;
}

static yk_status multi_device_init(yk_multi_device *multi, const yk_engine_config *config,
                                   yk_error *err) {
    YK_TRY(open_devices(multi, config, err));
    YK_TRY(create_runners(multi, config, err));
    for (size_t i = 0; i < multi->count; i++) {
        device_slot *slot = &multi->slots[i];
        slot->multi = multi;
        if (i > 0) YK_TRY(yk_thread_start(&slot->thread, "device", device_thread, slot, err));
    }
    return yk_gradient_reducer_create(&multi->workload->catalog, multi->count, multi->device_reduce,
                                      &multi->reducer, err);
}

yk_status yk_multi_device_create(const yk_workload *workload, const yk_engine_config *config,
                                 yk_multi_device **out, yk_error *err) {
    yk_multi_device *multi = NULL;
    YK_TRY(YK_NEW(multi, 1, err));
    multi->workload = workload;
    multi->interrupt = config->interrupt;
    multi->count = yk_workload_is_reproducible(workload) ? 1 : config->devices.count;
    if (multi->count < config->devices.count)
        yk_log(
            "warning: in a `reproducible` job a worker uses one device; start a worker for each");
    multi->pace.devices = multi->count;
    multi->lent = (yk_registered_memory){multi->backends, .backend_count = multi->count};
    yk_monitor_init(&multi->monitor);
    YK_RETURN_OR_DESTROY(multi_device_init(multi, config, err), multi, out,
                         yk_multi_device_destroy);
}

void yk_multi_device_destroy(yk_multi_device *multi) {
    if (multi == NULL) return;
    yk_device_reduce_destroy(multi->device_reduce);
    yk_monitor_enter(&multi->monitor);
    multi->is_closing = true;
    yk_monitor_notify(&multi->monitor);
    yk_monitor_leave(&multi->monitor);
    for (size_t i = 0; i < multi->count; i++) yk_thread_join(&multi->slots[i].thread);
    yk_gradient_reducer_destroy(multi->reducer);
    for (size_t i = 0; i < multi->count; i++) yk_device_runner_destroy(multi->slots[i].runner);
    yk_registered_memory_remove_all(&multi->lent, multi->is_broken);
    for (size_t i = 0; i < YK_COUNT(multi->freezings); i++) yk_freezing_free(&multi->freezings[i]);
    if (multi->shared_weights.at != NULL)
        multi->backends[0]->call->release(multi->backends[0], multi->shared_weights);
    for (size_t i = 0; i < multi->count; i++) yk_backend_destroy(multi->backends[i]);
    yk_monitor_destroy(&multi->monitor);
    yk_free(multi);
}

static yk_precision precision_of(const yk_multi_device *multi, size_t device) {
    return yk_backend_precision(multi->backends[device], multi->workload->job->precision);
}

bool yk_multi_device_uses(const yk_multi_device *multi, yk_precision precision) {
    for (size_t i = 0; i < multi->count; i++)
        if (precision_of(multi, i) == precision) return true;
    return false;
}

static double part_seconds(void *context, size_t device, const yk_task *part) {
    const yk_multi_device *multi = context;
    return yk_device_runner_seconds(multi->slots[device].runner, part) *
           yk_device_pace_slowdown(&multi->pace, device);
}

static void split_task(const yk_multi_device *multi, const yk_task *task, yk_task *parts) {
    yk_device_split(task, multi->count, part_seconds, (void *)multi, parts);
}

static void log_device(const yk_multi_device *multi, size_t device, const yk_task *part,
                       uint64_t slices) {
    const yk_precision wanted = multi->workload->job->precision, used = precision_of(multi, device);
    yk_short_string precision = {""}, share = {""};
    YK_APPEND(precision.text, "%s", yk_precision_name(used));
    if (wanted != used && wanted != YK_PRECISION_AUTO)
        YK_APPEND(precision.text, " instead of unsupported %s", yk_precision_name(wanted));
    if (multi->count > 1 && slices > 0)
        YK_APPEND(share.text, ", taking %s of %s", yk_number_string(part->slices).text,
                  yk_count_string(slices, "slice").text);
    yk_log("%s: %s, %s%s", multi->backends[device]->description.text, precision.text,
           yk_device_runner_string(multi->slots[device].runner).text, share.text);
    yk_log("  %s", yk_device_runner_memory_string(multi->slots[device].runner).text);
}

void yk_multi_device_log_settings(const yk_multi_device *multi) {
    const yk_batching *batching = &multi->workload->batching;
    yk_task whole = {.kind = YK_TASK_TRAIN}, parts[YK_MAX_DEVICES];
    if (batching->steps > 0) {
        whole.count = yk_batching_batch(batching, 1).samples.count;
        whole.slices = yk_batching_batch(batching, 1).slices;
    }
    split_task(multi, &whole, parts);
    for (size_t i = 0; i < multi->count; i++) log_device(multi, i, &parts[i], whole.slices);
    if (whole.slices > 0 && whole.slices < multi->count)
        yk_log("warning: a batch has fewer slices than this worker has devices; lower `slice`");
    if (multi->device_reduce != NULL)
        yk_log("summing with %s", multi->device_reduce->description.text);
}

/* The device whose failure caused the others, or is the hardest to recover from. */
static const device_slot *most_severe(const yk_multi_device *multi) {
    static const yk_status by_severity[] = {YK_OK, YK_ABORTED, YK_NO_MEMORY, YK_INTERRUPTED};
    const device_slot *found = multi->slots;
    size_t max_severity = 0;
    for (const device_slot *slot = multi->slots; slot < multi->slots + multi->count; slot++) {
        size_t severity = 0;
        while (severity < YK_COUNT(by_severity) && by_severity[severity] != slot->status)
            severity++;
        if (severity > max_severity) found = slot;
        max_severity = YK_MAX(max_severity, severity);
    }
    return found;
}

static void run_parts(yk_multi_device *multi) {
    yk_monitor_enter(&multi->monitor);
    for (size_t i = 1; i < multi->count; i++) multi->slots[i].has_work = true;
    yk_monitor_notify(&multi->monitor);
    yk_monitor_leave(&multi->monitor);
    run_part(multi->slots);
    yk_monitor_enter(&multi->monitor);
    for (size_t i = 1; i < multi->count; i++)
        while (multi->slots[i].has_work) yk_monitor_wait(&multi->monitor, yk_now_ms() + IDLE_MS);
    yk_monitor_leave(&multi->monitor);
}

void yk_multi_device_pin(yk_multi_device *multi, void *bytes, size_t size_bytes) {
    yk_registered_memory_add(&multi->lent, bytes, size_bytes);
    if (!multi->is_running) yk_registered_memory_update(&multi->lent);
}

/* Between tasks, the only copies that are queued are of the next task's samples. */
void yk_multi_device_unpin(yk_multi_device *multi, const void *bytes) {
    yk_registered_memory_remove(&multi->lent, bytes, multi->is_broken);
}

bool yk_multi_device_can_reach(const yk_multi_device *multi, const void *bytes, size_t size_bytes) {
    return yk_registered_memory_is_reachable(&multi->lent, bytes, size_bytes);
}

/* Planning runs warm-up passes, so a device can hang there too. */
static yk_status break_on_failure(yk_multi_device *multi, yk_status status) {
    if (status != YK_OK) multi->is_broken = true;
    return status;
}

yk_status yk_multi_device_prepare(yk_multi_device *multi, const yk_task *task, yk_error *err) {
    yk_registered_memory_update(&multi->lent);
    if (task->kind != YK_TASK_TRAIN) return YK_OK;
    const size_t stage = yk_batching_stage(&multi->workload->batching, task->step);
    return stage != multi->stage ? break_on_failure(multi, enter_stage(multi, stage, err)) : YK_OK;
}

static void observe_pace(yk_multi_device *multi, const yk_task *parts) {
    double predicted_s[YK_MAX_DEVICES], measured_s[YK_MAX_DEVICES];
    for (size_t i = 0; i < multi->count; i++) {
        predicted_s[i] = yk_device_runner_seconds(multi->slots[i].runner, &parts[i]);
        measured_s[i] = yk_device_runner_measured_s(multi->slots[i].runner);
    }
    yk_device_pace_observe(&multi->pace, predicted_s, measured_s);
}

yk_status yk_multi_device_run(yk_multi_device *multi, const yk_device_task *device_task,
                              const yk_tensor_io *io, yk_totals *totals, yk_error *err) {
    YK_ASSERT(!multi->is_running);
    yk_task parts[YK_MAX_DEVICES];
    if (yk_task_equal(&device_task->task, &multi->next))
        memcpy(parts, multi->next_parts, sizeof parts);
    else split_task(multi, &device_task->task, parts);
    multi->next = device_task->next;
    split_task(multi, &multi->next, multi->next_parts);
    for (size_t i = 0; i < multi->count; i++)
        multi->slots[i].device_task =
            (yk_device_task){parts[i], multi->next_parts[i], device_task->loss_scale};
    yk_gradient_reducer_open(multi->reducer, parts, io);
    multi->is_running = true;
    run_parts(multi);
    multi->is_running = false;

    *totals = (yk_totals){0};
    for (const device_slot *slot = multi->slots; slot < multi->slots + multi->count; slot++) {
        totals->loss += slot->totals.loss;
        totals->correct += slot->totals.correct;
        totals->data_s = YK_MAX(totals->data_s, slot->totals.data_s);
    }
    const device_slot *worst = most_severe(multi);
    if (worst->status != YK_OK) *err = worst->error;
    else if (device_task->task.kind == YK_TASK_TRAIN) observe_pace(multi, parts);
    return worst->status;
}

yk_status yk_multi_device_shrink(yk_multi_device *multi, yk_error *err) {
    for (device_slot *slot = multi->slots; slot < multi->slots + multi->count; slot++) {
        if (slot->status != YK_NO_MEMORY) continue;
        *err = slot->error;
        YK_TRY(break_on_failure(multi, yk_device_runner_shrink(slot->runner, err)));
    }
    return YK_OK;
}
