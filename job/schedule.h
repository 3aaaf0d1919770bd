/* The optimizer and its learning rate, as functions of the step. */
#pragma once

#include "job/job.h"

/* For `step`, from 1, of a run of `steps`. */
yk_optimizer yk_schedule_optimizer(const yk_job *job, uint64_t step, uint64_t steps);

/* The same, but in `local` mode, where that one is the workers' and this takes their changes. */
yk_optimizer yk_schedule_servers_optimizer(const yk_job *job, uint64_t step, uint64_t steps);

static inline int yk_schedule_servers_moments(const yk_job *job) {
    return yk_schedule_servers_optimizer(job, 1, 1).moment_count;
}
