/* This module lays out a model's parameters in one buffer, and groups them into buckets. A bucket
 * is a range of parameters whose weights arrive together, and whose contributions leave together.
 *
 * The layout is the parameters in order, each aligned to YK_PARAMETER_ALIGNMENT. The client library
 * lays out the buffers that it lends in the same way, so one copy can move several parameters. */
#pragma once

#include "base/arithmetic.h"
#include "kernels/backend.h"
#include "worker/graph/graph.h"

size_t yk_parameter_stride(size_t size_bytes);    /* From a parameter's start to the next one's. */
size_t yk_parameter_bytes(const yk_graph *graph); /* A multiple of YK_ALIGNMENT. */

/* Whether a training task delivers the parameter. A counter is delivered, but has no values. */
static inline bool yk_parameter_is_delivered(const yk_parameter *parameter) {
    return parameter->contribution != YK_NO_VALUE || parameter->tensor.role == YK_COUNTER;
}

/* The bucket that starts at parameter `first`. The buckets depend only on the parameters' sizes and
 * the kind of backend, so all of a worker's devices agree on them. */
yk_range yk_bucket_from(const yk_graph *graph, const yk_backend *backend, size_t first);
