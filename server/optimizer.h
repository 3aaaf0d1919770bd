/* The job's optimizer, as constants for the host's update loops. The arithmetic is PyTorch's. */
#pragma once

#include "job/job.h"
#include "kernels/host/math.h"

int yk_optimizer_moment_count(const yk_job *job);
yk_update_rule *yk_optimizer_rule(const yk_job *job, const yk_host_math *math);

/* For a tensor's update number `updates` (from 1), made in `step` of `steps`. */
yk_update yk_optimizer_update(const yk_job *job, uint64_t step, uint64_t steps, uint64_t updates,
                              double gradient_scale);
