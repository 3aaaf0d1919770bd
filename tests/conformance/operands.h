/* A case made concrete for one precision: its types, its values and how close they must come. */
#pragma once

#include "base/precision.h"
#include "tests/conformance/cases.h"

yk_kernel_desc conformance_describe(const conformance_case *c, yk_precision precision);

/* Writes an input as `dtype`. Whatever `precision` would round is drawn so that it need not be,
 * which gives the reference, in F32, the very same problem. */
void conformance_fill(const conformance_case *c, yk_precision precision, int input, yk_dtype dtype,
                      void *into);

/* For an output of `dtype`, as a fraction of its largest magnitude. */
double conformance_tolerance(const conformance_case *c, yk_precision precision, yk_dtype dtype,
                             bool is_on_gpu);
