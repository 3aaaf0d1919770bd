/* Runs the loader alone, on one thread, for tests/bench/loader.py:
 *
 *     load_samples JOB
 *
 * It takes one epoch of samples in batches, as a device does, and prints the processor time that
 * this took, in seconds. Opening the data is not timed. */
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/arithmetic.h"
#include "base/log.h"
#include "base/memory.h"
#include "job/file/load.h"
#include "worker/data/loader.h"
#include "worker/workload.h"

static yk_status take_epoch(yk_loader *loader, const yk_task *task, size_t batch, yk_error *err) {
    yk_sample_run run = {0};
    yk_loader_begin(loader, task, NULL);
    for (size_t done = 0; done < task->count; done += run.count) {
        YK_TRY(yk_loader_borrow(loader, YK_MIN(batch, task->count - done), &run, err));
        yk_loader_release(loader);
    }
    return YK_OK;
}

static yk_status load(const yk_workload *w, yk_error *err) {
    const yk_split *split = &w->train;
    const yk_task task = {YK_TASK_TRAIN, 1, 1, .count = split->count};
    const size_t batch = (size_t)w->job->batch;
    const size_t ring_bytes = 2 * batch * yk_split_sample_bytes(split);
    yk_loader *loader = NULL;
    char *ring = NULL;
    YK_TRY(YK_NEW(ring, ring_bytes, err));
    memset(ring, 1, ring_bytes); /* Pinned memory is resident from the start. */
    const clock_t start = clock();
    yk_status status =
        yk_loader_create(w->job, &w->train, &w->valid,
                         (yk_loader_config){ring, 2 * batch, .threads = 1}, &loader, err);
    if (status == YK_OK) status = take_epoch(loader, &task, batch, err);
    yk_loader_destroy(loader);
    yk_free(ring);
    if (status == YK_OK) printf("%f\n", (double)(clock() - start) / CLOCKS_PER_SEC);
    return status;
}

int main(int argc, const char *const *argv) {
    static yk_job job;
    yk_workload *workload = NULL;
    yk_error err;
    YK_ASSERT(argc == 2);
    yk_status status = yk_job_load(argv[1], (yk_overrides){0}, &job, &err);
    if (status == YK_OK) status = yk_workload_open(&job, NULL, &workload, &err);
    if (status == YK_OK) status = load(workload, &err);
    yk_workload_destroy(workload);
    if (status != YK_OK) yk_log_error(&err);
    return status != YK_OK;
}
