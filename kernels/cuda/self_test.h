/* The self-test lets no operator be prepared until it has matched its reference formula on this
 * GPU, in this process, on the problem that self_test_problem.h gives. An optimized kernel that is
 * wrong, or that CUDA refuses to launch, gives way to the operator's plain kernel, with a warning.
 * Any other operator that fails, and a plain kernel that does, fails the GPU. */
#pragma once

#include "kernels/cuda/cuda_device.h"
#include "kernels/cuda/tuning_config.h"

typedef struct yk_self_test yk_self_test;

yk_status yk_self_test_create(const yk_cuda_device *device, const yk_tuning_config *config,
                              yk_self_test **out, yk_error *err);
void yk_self_test_destroy(yk_self_test *test); /* Accepts NULL. */

/* Implements `prepare` of yk_backend_vtable. */
yk_status yk_self_test_and_prepare(yk_backend *backend, const yk_kernel_desc *desc, yk_kernel **out,
                                   yk_error *err);
