#include "worker/data/loader.h"

#include <string.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/shape.h"
#include "base/thread.h"
#include "job/order.h"
#include "job/work.h"

#define RING_BYTES (16 * YK_MIB)
enum { BLOCK_SAMPLES = 64 }; /* Read between one look at the lock and the next. */

struct yk_loader {
    double waited_s; /* The taker's own. */
    const yk_job *job;
    const yk_split *train, *valid;
    size_t sample_floats, capacity;
    yk_rows ring;
    yk_thread thread;

    /* Under the monitor. The two tasks' samples are numbered as one stream, from `origin`. */
    yk_monitor monitor;
    yk_task tasks[2];
    uint64_t origin, taken, read;
    uint64_t restarts; /* A block that was being read across one is thrown away. */
    bool closing;
};

static void read_block(const yk_loader *loader, const yk_task *task, uint64_t offset, size_t slot,
                       size_t count) {
    const yk_split *split = task->kind == YK_TASK_TRAIN ? loader->train : loader->valid;
    const yk_order order = yk_order_of(loader->job, split->count, task);
    const uint64_t step_key =
        yk_random(yk_random_key((uint64_t)loader->job->seed, YK_DRAW_SAMPLE), task->step);
    for (size_t i = 0; i < count; i++, slot++) {
        const uint64_t sample = yk_order_sample(&order, task->first + offset + i);
        yk_split_sample(split, sample, loader->ring.samples + slot * loader->sample_floats);
        loader->ring.labels[slot] = yk_split_label(split, sample);
        loader->ring.keys[slot] = yk_random(step_key, sample);
    }
}

/* Called inside the monitor, which it leaves meanwhile. False when there is nothing to do. */
static bool read_ahead(yk_loader *loader) {
    uint64_t offset = loader->read - loader->origin;
    const bool is_next = offset >= loader->tasks[0].count;
    if (is_next) offset -= loader->tasks[0].count;
    const yk_task task = loader->tasks[is_next];
    const size_t slot = loader->read % loader->capacity;
    const size_t room =
        YK_MIN(loader->capacity - (loader->read - loader->taken), loader->capacity - slot);
    const size_t count = YK_MIN(YK_MIN(task.count - offset, BLOCK_SAMPLES), room);
    if (count == 0) return false;

    const uint64_t restarts = loader->restarts;
    yk_monitor_leave(&loader->monitor);
    read_block(loader, &task, offset, slot, count);
    yk_monitor_enter(&loader->monitor);
    if (restarts == loader->restarts) loader->read += count;
    yk_monitor_notify(&loader->monitor);
    return true;
}

static void *run(void *argument) {
    yk_loader *loader = argument;
    yk_monitor_enter(&loader->monitor);
    while (!loader->closing)
        if (!read_ahead(loader)) yk_monitor_wait(&loader->monitor, yk_now_ms() + 60000);
    yk_monitor_leave(&loader->monitor);
    return NULL;
}

static yk_status loader_init(yk_loader *loader, yk_error *err) {
    const yk_split *any = loader->train->count > 0 ? loader->train : loader->valid;
    loader->sample_floats = yk_shape_elements(&any->sample);
    const size_t fitting = RING_BYTES / (loader->sample_floats * sizeof(float)) + 1;
    loader->capacity = YK_MIN(fitting, 2 * (size_t)loader->job->batch);
    yk_monitor_init(&loader->monitor);
    YK_TRY(YK_NEW(loader->ring.samples, loader->capacity * loader->sample_floats, err));
    YK_TRY(YK_NEW(loader->ring.labels, loader->capacity, err));
    YK_TRY(YK_NEW(loader->ring.keys, loader->capacity, err));
    return yk_thread_start(&loader->thread, "loader", run, loader, err);
}

yk_status yk_loader_create(const yk_job *job, const yk_split *train, const yk_split *valid,
                           yk_loader **out, yk_error *err) {
    yk_loader *loader = NULL;
    YK_TRY(YK_NEW(loader, 1, err));
    *loader = (yk_loader){.job = job, .train = train, .valid = valid};
    YK_HAND_OVER(loader_init(loader, err), loader, out, yk_loader_destroy);
}

void yk_loader_destroy(yk_loader *loader) {
    if (loader == NULL) return;
    yk_monitor_enter(&loader->monitor);
    loader->closing = true;
    yk_monitor_notify(&loader->monitor);
    yk_monitor_leave(&loader->monitor);
    yk_thread_join(&loader->thread);
    yk_monitor_destroy(&loader->monitor);
    yk_free(loader->ring.samples);
    yk_free(loader->ring.labels);
    yk_free(loader->ring.keys);
    yk_free(loader);
}

size_t yk_loader_bytes(const yk_loader *loader) {
    return loader->capacity *
           (loader->sample_floats * sizeof(float) + sizeof(int32_t) + sizeof(uint64_t));
}

double yk_loader_waited_s(const yk_loader *loader) { return loader->waited_s; }

void yk_loader_begin(yk_loader *loader, const yk_task *task, const yk_task *next) {
    yk_monitor_enter(&loader->monitor);
    const bool was_finished = loader->taken == loader->origin + loader->tasks[0].count;
    if (!was_finished || !yk_task_equal(task, &loader->tasks[1])) {
        loader->read = loader->taken;
        loader->restarts++;
    }
    loader->origin = loader->taken;
    loader->tasks[0] = *task;
    loader->tasks[1] = next != NULL ? *next : (yk_task){0};
    yk_monitor_leave(&loader->monitor);
    yk_monitor_notify(&loader->monitor);
}

void yk_loader_foresee(yk_loader *loader, const yk_task *next) {
    yk_monitor_enter(&loader->monitor);
    YK_ASSERT(loader->tasks[1].count == 0);
    loader->tasks[1] = *next;
    yk_monitor_leave(&loader->monitor);
    yk_monitor_notify(&loader->monitor);
}

static yk_status take_locked(yk_loader *loader, size_t count, yk_rows into, yk_error *err) {
    const int64_t timeout_ms = loader->job->cluster.step_timeout_ms,
                  deadline_ms = yk_now_ms() + timeout_ms;
    const size_t floats = loader->sample_floats;
    YK_ASSERT(loader->taken + count <= loader->origin + loader->tasks[0].count);
    for (size_t done = 0; done < count;) {
        const size_t slot = loader->taken % loader->capacity;
        const size_t n =
            YK_MIN(YK_MIN(count - done, loader->read - loader->taken), loader->capacity - slot);
        memcpy(into.samples + done * floats, loader->ring.samples + slot * floats,
               n * floats * sizeof(float));
        memcpy(into.labels + done, loader->ring.labels + slot, n * sizeof *into.labels);
        if (into.keys != NULL)
            memcpy(into.keys + done, loader->ring.keys + slot, n * sizeof *into.keys);
        const bool was_full = loader->read - loader->taken == loader->capacity;
        loader->taken += n;
        done += n;
        if (was_full) yk_monitor_notify(&loader->monitor);
        if (n > 0) continue;
        const double start_s = yk_now_seconds();
        if (!yk_monitor_wait(&loader->monitor, deadline_ms))
            return yk_fail(err, YK_TIMEOUT, "check the disk or share that holds the data",
                           "no samples could be read for %s", yk_duration_phrase(timeout_ms).text);
        loader->waited_s += yk_now_seconds() - start_s;
    }
    return YK_OK;
}

yk_status yk_loader_take(yk_loader *loader, size_t count, yk_rows into, yk_error *err) {
    yk_monitor_enter(&loader->monitor);
    const yk_status status = take_locked(loader, count, into, err);
    yk_monitor_leave(&loader->monitor);
    return status;
}
