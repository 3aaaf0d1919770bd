/* The self-test chooses between the optimized and the plain kernel of an operator. Under
 * YK_KERNELS_TESTED, no kernel is chosen until it has matched the reference formula on this GPU, in
 * this process, on the problem that self_test_problem.h gives. */
#pragma once

#include "kernels/cuda/cuda_device.h"
#include "kernels/cuda/own_kernels.h"
#include "kernels/cuda/tuning_config.h"

typedef struct yk_self_test yk_self_test;

/* `cache` is the file of algorithm_cache.h, or empty. */
yk_status yk_self_test_create(yk_cuda_device *device, const yk_tuning_config *config,
                              const yk_path *cache, yk_self_test **out, yk_error *err);
void yk_self_test_destroy(yk_self_test *test); /* Accepts NULL. */

/* Gives the optimized kernel unless it is wrong or cannot be launched. The operator then gets plain
 * kernels from here on, with a warning. Fails
 * if the plain kernel is wrong too, if the GPU is lost, or for lack of memory. */
yk_status yk_self_test_choose(yk_cuda_device *device, const yk_kernel_desc *desc,
                              yk_own_kernel *out, yk_error *err);
