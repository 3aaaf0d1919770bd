/* The learning rate, as a function of the step. */
#pragma once

#include "job/job.h"

typedef struct {
    double lr;
    double momentum; /* SGD's, or Adam's first beta. Only one_cycle moves it. */
} yk_rates;

/* For `step`, from 1, of a run of `steps`. */
yk_rates yk_schedule_rates(const yk_job *job, uint64_t step, uint64_t steps);

/* Whether any step has momentum, and so whether SGD needs a buffer for it. */
bool yk_schedule_has_momentum(const yk_job *job);
