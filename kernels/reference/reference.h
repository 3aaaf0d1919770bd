/* The backend that the others are checked against: plain loops in double precision.
 *
 * It is also the most awkward device that backend.h allows. Nothing runs until the host waits,
 * streams then take turns at random, and new memory is NaN, so that a missing wait gives a wrong
 * answer in ordinary tests and not first on a GPU. */
#pragma once

#include "kernels/backend.h"

yk_status yk_reference_create(uint64_t shuffle_seed, yk_backend **out, yk_error *err);
