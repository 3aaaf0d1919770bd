#include "job/schedule.h"

#include <math.h>

typedef struct {
    double lr, momentum;
} yk_rates;

static double anneal(double from, double to, double fraction) {
    return to + (from - to) * (1 + cos(M_PI * fraction)) / 2;
}

static bool cycles_momentum(const yk_job *job) {
    return job->schedule.name == YK_ONE_CYCLE && job->schedule.cycle_momentum;
}

static double steady_momentum(const yk_job *job) {
    return job->optimizer.name == YK_SGD ? job->optimizer.momentum : job->optimizer.betas.at[0];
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

static yk_rates rates_at(const yk_job *job, uint64_t step, uint64_t steps) {
    const double done = (double)(step - 1), warmup = (double)job->schedule.warmup;
    if (job->schedule.name == YK_ONE_CYCLE) return one_cycle(job, done, (double)steps);
    return (yk_rates){
        .lr = done < warmup ? job->optimizer.lr * (done + 1) / warmup
                            : decayed(job, done - warmup, (double)steps - warmup),
        .momentum = steady_momentum(job),
    };
}

yk_optimizer yk_schedule_optimizer(const yk_job *job, uint64_t step, uint64_t steps) {
    const yk_optimizer_config *config = &job->optimizer;
    const yk_rates rates = rates_at(job, step, steps);
    const int moments = config->name != YK_SGD ? 2 : cycles_momentum(job) || config->momentum > 0;
    return (yk_optimizer){config->name,        rates.lr,    rates.momentum,
                          config->betas.at[1], config->eps, config->weight_decay,
                          config->nesterov,    moments};
}

yk_optimizer yk_schedule_servers_optimizer(const yk_job *job, uint64_t step, uint64_t steps) {
    if (job->sync.mode != YK_LOCAL) return yk_schedule_optimizer(job, step, steps);
    return (yk_optimizer){YK_SGD, job->sync.outer_lr, job->sync.outer_momentum, .nesterov = true,
                          .moment_count = 1};
}
