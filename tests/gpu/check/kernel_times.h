/* This module is `yoke-gpu-check --kernels`, which says where a training step's time goes. It plans
 * a job's passes as a worker does, with the same algorithms, and times each kernel by itself. */
#pragma once

#include <stdio.h>

#include "kernels/select/devices.h"

/* Uses the first of the devices, which must be GPUs. */
yk_status kernel_times_print(const char *job_path, const yk_devices *devices, FILE *out,
                             yk_error *err);
