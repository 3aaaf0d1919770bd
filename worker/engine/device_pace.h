/* Follows how fast a worker's devices run, compared with their timings at the warm-up. A GPU slows
 * down when it gets hot, or when another program uses it. */
#pragma once

#include "kernels/device_reduce.h"

/* Set `devices`, and zero the rest. */
typedef struct {
    size_t devices;
    double log_slowdowns[YK_MAX_DEVICES];
} yk_device_pace;

/* The factor by which a device's times from the warm-up are now to be multiplied. */
double yk_device_pace_slowdown(const yk_device_pace *pace, size_t device);

/* Learns from one task. Each device has its time by the warm-up's timings, and the time that it
 * took. Either is 0 for a device that had no part, or that could not be timed. */
void yk_device_pace_observe(yk_device_pace *pace, const double *predicted_s,
                            const double *measured_s);
