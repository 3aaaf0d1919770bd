/* A workload on a device: turns a task into scores and contributions. It knows no network. */
#pragma once

#include "worker/graph/executor.h"
#include "worker/workload.h"

typedef struct {
    const char *device;     /* NULL: the default. */
    int threads;            /* 0: every core. */
    size_t memory_bytes;    /* 0: what is free. On the CPU, it is for the whole process. */
    yk_interrupt interrupt; /* Looked at between passes. */
} yk_engine_config;

typedef struct yk_engine yk_engine;

/* Whether the configuration makes sense, without touching the device. */
yk_status yk_engine_check(const yk_engine_config *config, yk_error *err);

/* Plans and reserves all that tasks will need. `workload` must outlive the engine. */
yk_status yk_engine_create(const yk_workload *workload, const yk_engine_config *config,
                           yk_engine **out, yk_error *err);
void yk_engine_destroy(yk_engine *engine); /* Accepts NULL. */

/* "cpu (avx2, 4 threads), passes of up to 64 samples in 12 MiB" */
yk_phrase yk_engine_phrase(const yk_engine *engine);

/* Trains or validates. `next`, which may be NULL, is prefetched for. Allocates nothing. */
yk_status yk_engine_run(yk_engine *engine, const yk_task *task, const yk_task *next,
                        const yk_exchange *exchange, yk_totals *totals, yk_error *err);
