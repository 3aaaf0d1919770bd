#include "server/optimizer.h"

#include <math.h>

#include "job/schedule.h"

int yk_optimizer_moment_count(const yk_job *job) {
    return job->optimizer.name == YK_SGD ? yk_schedule_has_momentum(job) : 2;
}

yk_update_rule *yk_optimizer_rule(const yk_job *job, const yk_host_math *math) {
    return job->optimizer.name == YK_SGD ? math->sgd : math->adam;
}

yk_update yk_optimizer_update(const yk_job *job, uint64_t step, uint64_t steps, uint64_t updates,
                              double gradient_scale) {
    const yk_optimizer_config *optimizer = &job->optimizer;
    const yk_rates rates = yk_schedule_rates(job, step, steps);
    const bool decoupled = optimizer->name == YK_ADAMW;
    yk_update update = {
        .gradient_scale = (float)gradient_scale,
        .l2 = decoupled ? 0 : (float)optimizer->weight_decay,
        .shrink = decoupled ? (float)(1 - rates.lr * optimizer->weight_decay) : 1,
        .rate = (float)rates.lr,
        .momentum = (float)rates.momentum,
        .nesterov = optimizer->nesterov,
    };
    if (optimizer->name == YK_SGD) return update;

    const double beta1 = rates.momentum, beta2 = optimizer->betas.at[1];
    update.rate = (float)(rates.lr / (1 - pow(beta1, (double)updates)));
    update.blend[0] = (float)(1 - beta1);
    update.blend[1] = (float)(1 - beta2);
    update.root_scale = (float)(1 / sqrt(1 - pow(beta2, (double)updates)));
    update.epsilon = (float)optimizer->eps;
    return update;
}
