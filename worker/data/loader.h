/* Reads samples ahead of the trainer, on threads, into a ring whose size does not grow with the
 * batch. It works through the task in hand and straight on into the next. */
#pragma once

#include "job/task.h"
#include "worker/data/split.h"

typedef struct yk_loader yk_loader;

typedef struct {
    float *samples;
    int32_t *labels; /* As many for each sample as its source has. */
    uint64_t *keys;  /* For each sample's random draws in this step. May be NULL. */
} yk_rows;

typedef struct {
    size_t memory_bytes; /* Of the whole process, of which threads get a small part. 0: no limit. */
    int threads;         /* 0: one a core for images that are framed, and otherwise one. */
} yk_loader_config;

/* The job and the splits must outlive it. Either split may be empty. */
yk_status yk_loader_create(const yk_job *job, const yk_split *train, const yk_split *valid,
                           yk_loader_config config, yk_loader **out, yk_error *err);
void yk_loader_destroy(yk_loader *loader); /* Accepts NULL. */

/* All that reading will make resident: the ring, each thread's needs, and mapped files. */
size_t yk_loader_bytes(const yk_loader *loader);
double yk_loader_waited_s(const yk_loader *loader); /* By all takes so far. */

/* Starts a task, keeping what was read ahead if it was for this one. `next` may be NULL. */
void yk_loader_begin(yk_loader *loader, const yk_task *task, const yk_task *next);
void yk_loader_foresee(yk_loader *loader, const yk_task *next); /* After a `next` of NULL. */

/* The task's next samples. Fails on coming to one that cannot be read, or if the disk holds them up
 * for `cluster.step_timeout`. */
yk_status yk_loader_take(yk_loader *loader, size_t count, yk_rows into, yk_error *err);
