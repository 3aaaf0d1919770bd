/* Runs every program on made-up numbers before training. A GPU loads each kernel at its first use,
 * which takes time and memory, and would stall the other GPUs that wait to sum with it.
 *
 * The warm-up also captures the training programs, and checks that their graphs give the results
 * that launching their kernels gave. If not, it warns, and the executor launches kernels one at a
 * time. YOKE_CUDA_GRAPHS=0 in the environment turns capturing off. */
#pragma once

#include "worker/engine/pass_planner.h"

/* `classes` is the model's. With `measures`, also sets each program's `seconds`. */
yk_status yk_warm_up(yk_pass_planner *planner, yk_executor *executor, int64_t classes,
                     bool measures, yk_error *err);
