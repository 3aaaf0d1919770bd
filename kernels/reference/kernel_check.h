/* This module runs one kernel on a backend, and compares its outputs with the reference formula's.
 * The outputs and the workspace start as NaN, guard bytes surround each operand, and an operator
 * that may overwrite an input runs both ways. */
#pragma once

#include "kernels/backend.h"

typedef struct {
    yk_kernel_desc desc;
    size_t workspace_bytes;
    double tolerances[YK_MAX_OUTPUTS]; /* As fractions of each output's largest magnitude. */
    const void *context;
    /* Gives an element of an input, which the input's dtype must hold exactly. */
    double (*element)(const void *context, int input, size_t index);
    /* Enqueues the kernel on YK_COMPUTE. */
    yk_status (*launch)(const void *context, const yk_operands *operands, yk_error *err);
} yk_kernel_check;

/* Returns YK_JOB_FAILED if the kernel is wrong, and the status of `launch` if that fails. The
 * backend is drained in both cases, and its own failure is returned if it cannot be. */
yk_status yk_kernel_check_run(yk_backend *backend, const yk_kernel_check *check, yk_error *err);
