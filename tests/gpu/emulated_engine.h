/* This module starts the engine fixture on emulated GPUs. */
#pragma once

#include "tests/gpu/emulation.h"
#include "tests/support/engine_fixture.h"

/* The tolerances of results in fp32, and in a lower precision. Rounding flips a few ReLUs and
 * pools, and each flip moves a gradient by a sample's worth. */
#define EXACT 1e-5
#define ROUNDED 0.05

/* Closes the fixture, and starts it again on all of `gpus`. The arguments are `emulate`'s. */
fake_cuda_counts *start_on_gpus(fixture *f, const char *gpus, const char *fault, int seed);

/* A fault that takes a number, such as "sticky:200". */
yk_short_string fault_at(const char *name, size_t number);

/* Starts the fixture, checks two steps, and returns fake CUDA's counts for the second. */
fake_cuda_counts count_a_step(fixture *f, const char *gpus, const char *fault, double tolerance);
