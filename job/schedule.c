#include "job/schedule.h"

#include <math.h>

static double anneal(double from, double to, double fraction) {
    return to + (from - to) * (1 + cos(M_PI * fraction)) / 2;
}

static bool cycles_momentum(const yk_job *job) {
    return job->schedule.name == YK_ONE_CYCLE && job->schedule.cycle_momentum;
}

static double steady_momentum(const yk_job *job) {
    return job->optimizer.name == YK_SGD ? job->optimizer.momentum : job->optimizer.betas.at[0];
}

bool yk_schedule_has_momentum(const yk_job *job) {
    return cycles_momentum(job) || steady_momentum(job) > 0;
}

/* PyTorch's OneCycleLR. `done` steps have been taken. */
static yk_rates one_cycle(const yk_job *job, double done, double steps) {
    const yk_schedule_config *schedule = &job->schedule;
    const double peak = job->optimizer.lr, first = peak / schedule->div_factor;
    const double rise =
        schedule->warmup > 0 ? (double)schedule->warmup : schedule->pct_start * steps;
    const double top = rise - 1, most_momentum = 0.95, least_momentum = 0.85;
    yk_rates rates;
    if (done <= top) {
        const double fraction = top > 0 ? done / top : 1;
        rates.lr = anneal(first, peak, fraction);
        rates.momentum = anneal(most_momentum, least_momentum, fraction);
    } else {
        const double fraction = (done - top) / (steps - 1 - top);
        rates.lr = anneal(peak, first / schedule->final_div_factor, fraction);
        rates.momentum = anneal(least_momentum, most_momentum, fraction);
    }
    if (!cycles_momentum(job)) rates.momentum = steady_momentum(job);
    return rates;
}

/* The rate once `done` of the `steps` that follow the warm-up have been taken. */
static double decayed(const yk_job *job, double done, double steps) {
    const yk_schedule_config *schedule = &job->schedule;
    const double lr = job->optimizer.lr, warmup = (double)schedule->warmup;
    const double step_size =
        schedule->step_size > 0 ? (double)schedule->step_size : ceil(steps / 3);
    switch (schedule->name) {
    case YK_COSINE: return anneal(lr, schedule->min_lr, done / steps);
    case YK_LINEAR: return lr + (schedule->min_lr - lr) * done / steps;
    case YK_STEP: return lr * pow(schedule->gamma, floor(done / step_size));
    case YK_INVERSE_SQRT: return lr * sqrt(fmax(warmup, 1) / (warmup + done + 1));
    default: return lr;
    }
}

yk_rates yk_schedule_rates(const yk_job *job, uint64_t step, uint64_t steps) {
    const double done = (double)(step - 1), warmup = (double)job->schedule.warmup;
    if (job->schedule.name == YK_ONE_CYCLE) return one_cycle(job, done, (double)steps);
    return (yk_rates){
        .lr = done < warmup ? job->optimizer.lr * (done + 1) / warmup
                            : decayed(job, done - warmup, (double)steps - warmup),
        .momentum = steady_momentum(job),
    };
}
