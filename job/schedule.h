/* The optimizer and its learning rate, as functions of the step. */
#pragma once

#include "job/job.h"

/* For `step`, from 1, of a stage of `steps`. `group` is NULL for the tensors that are in none. */
yk_optimizer yk_schedule_optimizer(const yk_stage *stage, const yk_group *group, uint64_t step,
                                   uint64_t steps);

/* In `local` mode that one is the workers', and this one takes their changes on the servers. */
yk_optimizer yk_schedule_outer_optimizer(const yk_job *job);

/* The most buffers of the model's size that the optimizer keeps in any stage, and that servers do.
 */
int yk_schedule_moments(const yk_job *job);
int yk_schedule_servers_moments(const yk_job *job);
