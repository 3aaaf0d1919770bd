/* A test program that writes every sample of a split as the loader would give it to a model in the
 * first step:
 *
 *     samples JOB train|valid THREADS [KEY=VALUE...]
 *
 * The output starts with int32s: the number of labels in a sample, its rank and its dimensions.
 * Each sample follows, as its labels and then its floats. Bytes are normalised as the model would.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/shape.h"
#include "job/file/load.h"
#include "worker/data/loader.h"
#include "worker/workload.h"

static yk_status write_words(const void *words, size_t count, yk_error *err) {
    return yk_file_write(STDOUT_FILENO, "the output", (yk_bytes){words, 4 * count}, err);
}

static yk_status write_samples(yk_loader *loader, const yk_split *split, float *floats,
                               yk_error *err) {
    const size_t labels = split->source->label_count;
    int32_t header[2 + YK_MAX_RANK] = {(int32_t)labels, split->sample.rank};
    for (int i = 0; i < split->sample.rank; i++) header[2 + i] = (int32_t)split->sample.dims[i];
    YK_TRY(write_words(header, 2 + (size_t)split->sample.rank, err));
    for (size_t i = 0; i < split->count; i++) {
        yk_sample_run run;
        YK_TRY(yk_loader_borrow(loader, 1, &run, err));
        if (split->gives_bytes)
            yk_preprocessor_normalize_bytes(&split->preprocessor, run.samples, floats);
        YK_TRY(write_words(run.labels, labels, err));
        YK_TRY(write_words(split->gives_bytes ? floats : run.samples,
                           yk_shape_elements(&split->sample), err));
        yk_loader_release(loader);
    }
    return YK_OK;
}

static yk_status load(const yk_workload *w, bool trains, int threads, yk_error *err) {
    enum { CAPACITY = 16 };
    const yk_split *split = trains ? &w->train : &w->valid;
    const yk_task task = {trains ? YK_TASK_TRAIN : YK_TASK_VALIDATE, 1, 1, .count = split->count};
    yk_loader *loader = NULL;
    char *ring = NULL;
    float *floats = NULL;
    yk_status status = YK_NEW(ring, CAPACITY * yk_split_sample_bytes(split), err);
    if (status == YK_OK) status = YK_NEW(floats, yk_shape_elements(&split->sample), err);
    if (status == YK_OK)
        status =
            yk_loader_create(w->job, &w->train, &w->valid,
                             (yk_loader_config){ring, CAPACITY, .threads = threads}, &loader, err);
    if (status == YK_OK) yk_loader_begin(loader, &task, NULL);
    if (status == YK_OK) status = write_samples(loader, split, floats, err);
    yk_loader_destroy(loader);
    yk_free(ring);
    yk_free(floats);
    return status;
}

int main(int argc, const char *const *argv) {
    static yk_job job;
    yk_workload *workload = NULL;
    yk_error err;
    YK_ASSERT(argc >= 4);
    const yk_overrides overrides = {argv + 4, (size_t)argc - 4};
    yk_status status = yk_job_load(argv[1], overrides, &job, &err);
    if (status == YK_OK) status = yk_workload_open(&job, NULL, &workload, &err);
    if (status == YK_OK)
        status =
            load(workload, strcmp(argv[2], "train") == 0, (int)strtol(argv[3], NULL, 10), &err);
    yk_workload_destroy(workload);
    if (status != YK_OK) yk_log_error(&err);
    return status != YK_OK;
}
