/* The samples of the current task and the next are numbered as one stream. Sample n goes in slot
 * n % capacity of the ring:
 *
 *     released ─── taken ─────── ready ─────── claimed ─── released + capacity
 *          └ on loan ┘└ to be taken ┘└ being read ┘└ free ┘
 *
 * Readers claim blocks in order and finish them in any order, so samples are ready up to the first
 * block that is still being read.
 *
 * A thread is woken only when it has work, since on a CPU worker it takes a core from the model:
 * one idle reader when there is a block to claim, and the borrower when its whole run is ready. */
#include "worker/data/loader.h"

#include <semaphore.h>

#include "base/arithmetic.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/resource_limits.h"
#include "base/shape.h"
#include "base/thread.h"
#include "job/protocol_types.h"
#include "job/sample_order.h"

#define BLOCK_BYTES (64 * YK_KIB)
#define NO_SAMPLE UINT64_MAX
enum {
    MAX_READERS = 16,
    BLOCK_SAMPLES = 64,  /* A reader claims up to this many at once, or BLOCK_BYTES of them. */
    MEMORY_DIVISOR = 16, /* Readers may use the memory budget divided by this. */
};

typedef struct {
    yk_loader *loader;
    yk_thread thread;
    yk_read_buffers train, valid;
    /* The first sample of the block being read, or NO_SAMPLE. Guarded by the monitor. */
    uint64_t first;
    bool is_stale; /* That block was claimed before a restart, and will be thrown away. */
} reader;

struct yk_loader {
    double waited_s; /* Used only by the thread that takes samples. */
    const yk_job *job;
    const yk_split *train, *valid;
    size_t sample_bytes, label_count, block, capacity;
    char *samples; /* The ring's three arrays. */
    int32_t *labels;
    uint64_t *keys;
    sem_t wakeups; /* Idle readers wait on it. */
    reader readers[MAX_READERS];
    size_t reader_count;

    /* The monitor guards the fields below. */
    yk_monitor monitor;
    yk_task tasks[2];
    uint64_t origin; /* The current task's first sample. */
    uint64_t released, taken, claimed;
    uint64_t awaited; /* The end of the run that the borrower waits for, or NO_SAMPLE. */
    size_t idle_readers;
    uint64_t failed; /* The first sample that could not be read, or NO_SAMPLE. */
    yk_status failure;
    yk_error error;
    bool closing;
};

/* Reads a block into the ring from `slot` on. Sets `done` to the number of samples that were
 * read. */
static yk_status read_block(reader *r, const yk_task *task, yk_range block, size_t slot,
                            size_t *done, yk_error *err) {
    const yk_loader *loader = r->loader;
    const bool trains = task->kind == YK_TASK_TRAIN;
    yk_read_buffers *buffers = trains ? &r->train : &r->valid;
    const yk_sample_order order = yk_sample_order_of(loader->job, buffers->split->count, task);
    const uint64_t seed = (uint64_t)loader->job->seed;
    const uint64_t step_key = yk_random(yk_random_key(seed, YK_DRAW_SAMPLE), task->step);
    const uint64_t crops_key = yk_random(yk_random_key(seed, YK_DRAW_CROP), task->step);
    for (*done = 0; *done < block.count; ++*done, slot++) {
        const uint64_t sample = yk_sample_order_sample(&order, task->first + block.first + *done);
        const uint64_t crop_key = yk_random(crops_key, sample);
        YK_TRY(yk_read_buffers_read(buffers, sample, trains ? &crop_key : NULL,
                                    loader->samples + slot * loader->sample_bytes,
                                    loader->labels + slot * loader->label_count, err));
        loader->keys[slot] = yk_random(step_key, sample);
    }
    return YK_OK;
}

/* A stale reader may still be writing to the ring, so no slot can be claimed until it finishes. */
static bool is_any_stale(const yk_loader *loader) {
    for (size_t i = 0; i < loader->reader_count; i++)
        if (loader->readers[i].is_stale) return true;
    return false;
}

static uint64_t ready_until(const yk_loader *loader) {
    uint64_t end = YK_MIN(loader->claimed, loader->failed);
    for (const reader *r = loader->readers; r < loader->readers + loader->reader_count; r++)
        if (!r->is_stale) end = YK_MIN(end, r->first);
    return end;
}

/* Whether every sample before `end` is ready, or the first that is not has failed. */
static bool is_settled(const yk_loader *loader, uint64_t end) {
    return ready_until(loader) >= YK_MIN(end, loader->failed);
}

/* The block that a reader would claim now, and its task. It is empty if there is none. */
static yk_range next_block(const yk_loader *loader, const yk_task **task) {
    YK_ASSERT(loader->released <= loader->taken && loader->taken <= loader->claimed);
    YK_ASSERT(loader->claimed - loader->released <= loader->capacity);
    uint64_t offset = loader->claimed - loader->origin;
    const bool is_next = offset >= loader->tasks[0].count;
    if (is_next) offset -= loader->tasks[0].count;
    *task = &loader->tasks[is_next];
    if (loader->failed != NO_SAMPLE || is_any_stale(loader)) return (yk_range){0};
    const size_t free_slots = loader->capacity - (loader->claimed - loader->released);
    const size_t until_wrap = loader->capacity - loader->claimed % loader->capacity;
    return (yk_range){offset, YK_MIN(YK_MIN((*task)->count - offset, loader->block),
                                     YK_MIN(free_slots, until_wrap))};
}

/* Leaves the monitor, and wakes a reader if there is a block to claim. That reader wakes the next.
 */
static void leave_and_wake(yk_loader *loader) {
    const yk_task *task = NULL;
    const bool wakes = loader->idle_readers > 0 && next_block(loader, &task).count > 0;
    loader->idle_readers -= wakes;
    yk_monitor_leave(&loader->monitor);
    if (wakes) sem_post(&loader->wakeups);
}

/* Claims and reads one block. The caller holds the monitor, which is released during the read.
 * Returns false if there is nothing to claim. */
static bool read_ahead(reader *r) {
    yk_loader *loader = r->loader;
    const yk_task *its_task = NULL;
    const yk_range block = next_block(loader, &its_task);
    if (block.count == 0) return false;

    const yk_task task = *its_task;
    const size_t slot = loader->claimed % loader->capacity;
    yk_error error;
    size_t done = 0;
    r->first = loader->claimed;
    loader->claimed += block.count;
    leave_and_wake(loader);
    const yk_status status = read_block(r, &task, block, slot, &done, &error);
    yk_monitor_enter(&loader->monitor);
    if (status != YK_OK && !r->is_stale && r->first + done < loader->failed) {
        loader->failed = r->first + done;
        loader->failure = status;
        loader->error = error;
    }
    r->first = NO_SAMPLE;
    r->is_stale = false;
    if (loader->awaited != NO_SAMPLE && is_settled(loader, loader->awaited))
        yk_monitor_notify(&loader->monitor);
    return true;
}

static void *reader_main(void *argument) {
    reader *r = argument;
    yk_loader *loader = r->loader;
    yk_monitor_enter(&loader->monitor);
    while (!loader->closing) {
        if (read_ahead(r)) continue;
        loader->idle_readers++;
        yk_monitor_leave(&loader->monitor);
        /* An idle reader needs no deadline, since nothing waits for it. */
        while (sem_wait(&loader->wakeups) != 0) continue;
        yk_monitor_enter(&loader->monitor);
    }
    yk_monitor_leave(&loader->monitor);
    return NULL;
}

static size_t slot_bytes(const yk_loader *loader) {
    return loader->sample_bytes + loader->label_count * sizeof(int32_t) + sizeof(uint64_t);
}

/* A reader decodes one photo at a time, so only the larger of the splits' decoding needs counts. */
static size_t reader_bytes(const yk_loader *loader) {
    return yk_read_buffers_bytes(loader->train) + yk_read_buffers_bytes(loader->valid) +
           YK_MAX(yk_split_decoding_bytes(loader->train), yk_split_decoding_bytes(loader->valid));
}

static void choose_sizes(yk_loader *loader, yk_loader_config config) {
    const yk_split *any = loader->train->count > 0 ? loader->train : loader->valid;
    YK_ASSERT(loader->valid->count == 0 || loader->valid->gives_bytes == any->gives_bytes);
    loader->sample_bytes = yk_split_sample_bytes(any);
    loader->label_count = any->source->label_count;
    loader->block = any->format->photo != NULL
                        ? 1
                        : YK_MIN(BLOCK_BYTES / slot_bytes(loader) + 1, BLOCK_SAMPLES);

    const size_t memory =
        config.memory_bytes > 0 ? config.memory_bytes : yk_memory_available_bytes();
    const size_t affordable = memory / MEMORY_DIVISOR / (reader_bytes(loader) + 1);
    const size_t useful = yk_divide_up(loader->capacity, loader->block);
    const size_t wanted = config.threads > 0
                              ? (size_t)config.threads
                              : YK_MIN(YK_MIN((size_t)yk_core_count(), affordable), useful);
    loader->reader_count = YK_MAX(YK_MIN(wanted, MAX_READERS), 1);
}

static yk_status loader_init(yk_loader *loader, yk_loader_config config, yk_error *err) {
    YK_ASSERT(config.ring != NULL && config.capacity > 0);
    loader->samples = config.ring;
    loader->capacity = config.capacity;
    loader->failed = loader->awaited = NO_SAMPLE;
    yk_monitor_init(&loader->monitor);
    sem_init(&loader->wakeups, 0, 0);
    choose_sizes(loader, config);
    YK_TRY(YK_NEW(loader->labels, loader->capacity * loader->label_count, err));
    YK_TRY(YK_NEW(loader->keys, loader->capacity, err));
    for (reader *r = loader->readers; r < loader->readers + loader->reader_count; r++) {
        *r = (reader){loader, .first = NO_SAMPLE};
        YK_TRY(yk_read_buffers_open(&r->train, loader->train, err));
        YK_TRY(yk_read_buffers_open(&r->valid, loader->valid, err));
    }
    for (reader *r = loader->readers; r < loader->readers + loader->reader_count; r++)
        YK_TRY(yk_thread_start(&r->thread, "loader", reader_main, r, err));
    return YK_OK;
}

yk_status yk_loader_create(const yk_job *job, const yk_split *train, const yk_split *valid,
                           yk_loader_config config, yk_loader **out, yk_error *err) {
    yk_loader *loader = NULL;
    YK_TRY(YK_NEW(loader, 1, err));
    *loader = (yk_loader){.job = job, .train = train, .valid = valid};
    YK_RETURN_OR_DESTROY(loader_init(loader, config, err), loader, out, yk_loader_destroy);
}

void yk_loader_destroy(yk_loader *loader) {
    if (loader == NULL) return;
    yk_monitor_enter(&loader->monitor);
    loader->closing = true;
    yk_monitor_leave(&loader->monitor);
    for (size_t i = 0; i < loader->reader_count; i++) sem_post(&loader->wakeups);
    for (reader *r = loader->readers; r < loader->readers + loader->reader_count; r++) {
        yk_thread_join(&r->thread);
        yk_read_buffers_close(&r->train);
        yk_read_buffers_close(&r->valid);
    }
    yk_monitor_destroy(&loader->monitor);
    sem_destroy(&loader->wakeups);
    yk_free(loader->labels);
    yk_free(loader->keys);
    yk_free(loader);
}

size_t yk_loader_bytes(const yk_loader *loader) {
    return loader->capacity * slot_bytes(loader) + loader->reader_count * reader_bytes(loader);
}

double yk_loader_waited_s(const yk_loader *loader) { return loader->waited_s; }

static void restart(yk_loader *loader) {
    loader->claimed = loader->taken;
    loader->failed = NO_SAMPLE;
    for (reader *r = loader->readers; r < loader->readers + loader->reader_count; r++)
        r->is_stale = r->first != NO_SAMPLE;
}

void yk_loader_begin(yk_loader *loader, const yk_task *task, const yk_task *next) {
    yk_monitor_enter(&loader->monitor);
    const bool was_finished = loader->taken == loader->origin + loader->tasks[0].count;
    if (!was_finished || !yk_task_equal(task, &loader->tasks[1])) restart(loader);
    loader->origin = loader->taken;
    loader->tasks[0] = *task;
    loader->tasks[1] = next != NULL ? *next : (yk_task){0};
    leave_and_wake(loader);
}

void yk_loader_set_next(yk_loader *loader, const yk_task *next) {
    yk_monitor_enter(&loader->monitor);
    YK_ASSERT(loader->tasks[1].count == 0);
    loader->tasks[1] = *next;
    leave_and_wake(loader);
}

/* The borrower may call this without the monitor, since only it changes `taken` and `released`. */
static uint64_t end_of_run(const yk_loader *loader, size_t most) {
    const size_t until_wrap = loader->capacity - loader->taken % loader->capacity;
    return loader->taken + YK_MIN(most, YK_MIN(until_wrap, yk_divide_up(loader->capacity, 2)));
}

bool yk_loader_has_room(const yk_loader *loader, size_t most) {
    return end_of_run(loader, most) <= loader->released + loader->capacity;
}

/* The caller holds the monitor. */
static bool await_run(yk_loader *loader, size_t most, int64_t deadline_ms) {
    YK_ASSERT(most > 0 && loader->taken + most <= loader->origin + loader->tasks[0].count);
    YK_ASSERT(yk_loader_has_room(loader, most));
    const uint64_t end = loader->awaited = end_of_run(loader, most);
    while (!is_settled(loader, end) && yk_monitor_wait(&loader->monitor, deadline_ms)) continue;
    loader->awaited = NO_SAMPLE;
    return is_settled(loader, end);
}

bool yk_loader_await(yk_loader *loader, size_t most, int64_t deadline_ms) {
    yk_monitor_enter(&loader->monitor);
    const bool is_ready = await_run(loader, most, deadline_ms);
    yk_monitor_leave(&loader->monitor);
    return is_ready;
}

static yk_status borrow_locked(yk_loader *loader, size_t most, yk_sample_run *out, yk_error *err) {
    const int64_t timeout_ms = loader->job->cluster.step_timeout_ms;
    const uint64_t end = end_of_run(loader, most);
    const bool waits = !is_settled(loader, end);
    const double start_s = yk_now_seconds();
    if (!await_run(loader, most, yk_now_ms() + timeout_ms))
        return yk_fail(err, YK_TIMEOUT, "check the disk or share that holds the data",
                       "no samples could be read for %s", yk_duration_string(timeout_ms).text);
    if (waits) loader->waited_s += yk_now_seconds() - start_s;
    if (loader->failed < end) {
        *err = loader->error;
        return loader->failure;
    }
    const size_t slot = loader->taken % loader->capacity;
    *out = (yk_sample_run){end - loader->taken, loader->samples + slot * loader->sample_bytes,
                           loader->labels + slot * loader->label_count, loader->keys + slot};
    loader->taken = end;
    return YK_OK;
}

yk_status yk_loader_borrow(yk_loader *loader, size_t most, yk_sample_run *out, yk_error *err) {
    yk_monitor_enter(&loader->monitor);
    const yk_status status = borrow_locked(loader, most, out, err);
    yk_monitor_leave(&loader->monitor);
    return status;
}

void yk_loader_release(yk_loader *loader) {
    yk_monitor_enter(&loader->monitor);
    loader->released = loader->taken;
    leave_and_wake(loader);
}
