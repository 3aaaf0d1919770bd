/* Runs the loader alone, on one thread, for tests/bench/loader.py:
 *
 *     load_samples JOB file|preloaded
 *
 * It takes one epoch of samples in batches, as a device does. `file` reads them as a CPU worker
 * does, and `preloaded` as a GPU worker does. It prints the processor time, in seconds, of the
 * epoch and of preloading. Opening the data is not timed. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/arithmetic.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/resource_limits.h"
#include "job/file/load.h"
#include "worker/data/loader.h"
#include "worker/workload.h"

static double seconds_since(clock_t start) { return (double)(clock() - start) / CLOCKS_PER_SEC; }

static yk_status take_epoch(yk_loader *loader, const yk_task *task, size_t batch, yk_error *err) {
    yk_sample_run run = {0};
    yk_loader_begin(loader, task, NULL);
    for (size_t done = 0; done < task->count; done += run.count) {
        YK_TRY(yk_loader_borrow(loader, YK_MIN(batch, task->count - done), &run, err));
        yk_loader_release(loader);
    }
    return YK_OK;
}

static yk_status time_epoch(const yk_workload *w, double *seconds, yk_error *err) {
    const yk_split *split = &w->train;
    const yk_task task = {YK_TASK_TRAIN, 1, 1, .count = split->count};
    const size_t batch = (size_t)w->job->batch;
    const size_t ring_bytes = 2 * batch * yk_split_sample_bytes(split);
    yk_loader *loader = NULL;
    /* Pinned memory is aligned, is resident from the start, and lasts for the whole job. */
    char *ring = aligned_alloc(YK_PAGE_BYTES, yk_round_up(ring_bytes, YK_PAGE_BYTES));
    if (ring == NULL) return yk_fail_no_memory(err, ring_bytes);
    memset(ring, 1, ring_bytes);
    const clock_t start = clock();
    yk_status status =
        yk_loader_create(w->job, &w->train, &w->valid,
                         (yk_loader_config){ring, 2 * batch, .threads = 1}, &loader, err);
    if (status == YK_OK) status = take_epoch(loader, &task, batch, err);
    yk_loader_destroy(loader);
    *seconds = seconds_since(start);
    free(ring);
    return status;
}

static yk_status measure(yk_workload *w, bool preloads, yk_error *err) {
    const clock_t start = clock();
    if (preloads) YK_TRY(yk_split_preload(&w->train, yk_memory_available_bytes(), err));
    const double preload_s = seconds_since(start);
    double epoch_s = 0;
    YK_TRY(time_epoch(w, &epoch_s, err));
    printf("%f %f\n", epoch_s, preload_s);
    return YK_OK;
}

int main(int argc, const char *const *argv) {
    static yk_job job;
    yk_workload *workload = NULL;
    yk_error err;
    YK_ASSERT(argc == 3);
    yk_status status = yk_job_load(argv[1], (yk_overrides){0}, &job, &err);
    if (status == YK_OK) status = yk_workload_open(&job, NULL, &workload, &err);
    if (status == YK_OK) status = measure(workload, strcmp(argv[2], "preloaded") == 0, &err);
    yk_workload_destroy(workload);
    if (status != YK_OK) yk_log_error(&err);
    return status != YK_OK;
}
