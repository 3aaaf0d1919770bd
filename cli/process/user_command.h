/* Runs the COMMAND of `yoke train JOB -- COMMAND`, the user's own program, as each worker.
 * Environment variables tell the program how to join the job. */
#pragma once

#include "cli/flags.h"
#include "cli/process/children.h"
#include "kernels/select/devices.h"

typedef struct {
    const yk_arguments *arguments;
    yk_path program;
    yk_devices devices;
    size_t workers;
    int threads;         /* Per worker. */
    size_t memory_bytes; /* Per worker. 0 sets no budget on a GPU. */
} yk_user_command;

/* Of the workers with which a job starts, one is FIRST and the others are LATER. A program can use
 * YOKE_START_ORDER to make the first join first, so that it is the job's main worker. */
typedef enum { YK_UNORDERED, YK_FIRST, YK_LATER } yk_start_order;

typedef struct {
    size_t index; /* Counts this host's workers from 0. */
    const char *name;
    yk_start_order order;
} yk_worker_identity;

/* Checks the command against the job, and decides how many copies to run. */
yk_status yk_user_command_plan(const yk_arguments *arguments, const yk_job *job,
                               yk_user_command *out, yk_error *err);

yk_status yk_user_command_start(const yk_user_command *command, const yk_worker_identity *worker,
                                const char *address, yk_child *child, yk_error *err);
