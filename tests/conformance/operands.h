/* This module turns a conformance case into the types, input values and tolerances for one
 * precision. */
#pragma once

#include "base/precision.h"
#include "tests/conformance/cases.h"

yk_kernel_desc conformance_describe(const conformance_case *c, yk_precision precision);

/* Gives an element of an input. Values that `precision` would round are drawn exactly
 * representable, so the reference backend, in F32, gets the same inputs. */
double conformance_element(const conformance_case *c, yk_precision precision, int input,
                           size_t index);

/* Returns the tolerance for an output of `dtype`, as a fraction of its largest magnitude. */
double conformance_tolerance(const conformance_case *c, yk_precision precision, yk_dtype dtype,
                             bool is_on_gpu);
