/* The data loader: threads that read and preprocess samples ahead of training, into a ring buffer.
 * They read the current task's samples and then the next task's. The caller provides the ring's
 * memory and borrows samples where they lie, so a device can copy them from there. */
#pragma once

#include "job/task.h"
#include "worker/data/dataset_split.h"

typedef struct yk_loader yk_loader;

typedef struct {
    void *ring;      /* Room for `capacity` samples. It must outlive the loader. */
    size_t capacity; /* At least 1. */
    /* The process's memory budget, of which the threads use a small part. 0 means all that is
     * available. */
    size_t memory_bytes;
    int threads; /* 0 means one for each core. */
} yk_loader_config;

/* The job and the splits must outlive the loader. Either split may be empty. */
yk_status yk_loader_create(const yk_job *job, const yk_split *train, const yk_split *valid,
                           yk_loader_config config, yk_loader **out, yk_error *err);
void yk_loader_destroy(yk_loader *loader); /* Accepts NULL. */

/* The resident memory that loading needs: the ring, and each thread's buffers. */
size_t yk_loader_bytes(const yk_loader *loader);
/* The total time that yk_loader_borrow has waited for samples. */
double yk_loader_waited_s(const yk_loader *loader);

/* Starts `task`, keeping any of its samples that were read ahead. `next` is the task that is
 * expected to follow, or NULL. */
void yk_loader_begin(yk_loader *loader, const yk_task *task, const yk_task *next);
/* Names the next task, after yk_loader_begin was given a `next` of NULL. */
void yk_loader_set_next(yk_loader *loader, const yk_task *next);

/* Consecutive samples of a task. */
typedef struct {
    size_t count;
    const void *samples;   /* In the ring, as yk_read_buffers_read writes them. */
    const int32_t *labels; /* `label_count` of the source for each sample. */
    const uint64_t *keys;  /* Each sample's random key for this step. */
} yk_sample_run;

/* A run is the current task's next `most` samples, or fewer: it stops at the end of the ring, and
 * fills at most half of it. This says whether the run fits beside the samples that are on loan. If
 * not, release those before either of the next two calls. */
bool yk_loader_has_room(const yk_loader *loader, size_t most);

/* Waits until the deadline at most, and says whether the run can be borrowed without waiting. */
bool yk_loader_await(yk_loader *loader, size_t most, int64_t deadline_ms);

/* Lends the run, until yk_loader_release. Fails if it has a sample that cannot be read, or after
 * waiting for `cluster.step_timeout`. */
yk_status yk_loader_borrow(yk_loader *loader, size_t most, yk_sample_run *out, yk_error *err);

/* Takes back every run that is on loan. */
void yk_loader_release(yk_loader *loader);
