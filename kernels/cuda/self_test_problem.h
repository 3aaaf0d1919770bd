/* This module makes the problem on which an operator is tested at start-up. It has the operator's
 * types and fusions, so it runs the same compiled kernels of ours. It is small enough for the
 * reference formula to solve in a moment, and does not depend on the size of a pass, so that many
 * operators share one problem. An operator with an optimized kernel keeps its channels, and gets
 * enough rows that its sums are divided among several blocks. */
#pragma once

#include "kernels/op.h"

yk_kernel_desc yk_self_test_problem(const yk_kernel_desc *desc);

/* Gives an element of one of the problem's inputs. The input's dtype holds it exactly. */
double yk_self_test_element(const yk_kernel_desc *problem, int input, size_t index);
