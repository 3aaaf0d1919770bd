#include "worker/engine/device_pace.h"

#include <math.h>

/* The weight of one task in the moving average. It counts as at most twice or half the average, so
 * one stall moves little work. */
#define TASK_WEIGHT 0.25
#define MAX_LOG_ERROR M_LN2
/* A device with no part is not timed. Its slowdown drifts to the least of the others', so that it
 * gets a part again, which shows whether it has recovered. */
#define IDLE_WEIGHT 0.02

double yk_device_pace_slowdown(const yk_device_pace *pace, size_t device) {
    YK_ASSERT(device < pace->devices);
    return exp(pace->log_slowdowns[device]);
}

void yk_device_pace_observe(yk_device_pace *pace, const double *predicted_s,
                            const double *measured_s) {
    bool is_timed[YK_MAX_DEVICES];
    double least = INFINITY;
    for (size_t d = 0; d < pace->devices; d++) {
        is_timed[d] = predicted_s[d] > 0 && measured_s[d] > 0;
        if (!is_timed[d]) continue;
        const double error = log(measured_s[d] / predicted_s[d]) - pace->log_slowdowns[d];
        pace->log_slowdowns[d] += TASK_WEIGHT * fmax(-MAX_LOG_ERROR, fmin(error, MAX_LOG_ERROR));
        least = fmin(least, pace->log_slowdowns[d]);
    }
    for (size_t d = 0; d < pace->devices && isfinite(least); d++)
        if (!is_timed[d]) pace->log_slowdowns[d] += IDLE_WEIGHT * (least - pace->log_slowdowns[d]);
}
