/* This module makes the problem on which a kernel is tested at start-up. The problem runs the same
 * compiled code as the operator that it stands for, and is large enough that the kernel divides its
 * sums among several blocks. It is small enough for the reference formula to solve in a moment, and
 * does not depend on the size of a pass, so that many operators share one problem. */
#pragma once

#include "kernels/op.h"

/* `desc` must be an operator for which yk_has_own_kernels is true. */
yk_kernel_desc yk_self_test_problem(const yk_kernel_desc *desc);

/* Gives an element of one of the problem's inputs. The input's dtype holds it exactly. */
double yk_self_test_element(const yk_kernel_desc *problem, int input, size_t index);
