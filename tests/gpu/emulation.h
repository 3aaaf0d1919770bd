/* This module installs fake CUDA as this process's NVIDIA driver and libraries, where the product's
 * usual search finds it. The test is skipped if there was no toolkit to build fake CUDA against. */
#pragma once

#include "tests/gpu/fake_cuda/counts.h"

/* `gpus` and `fault` are the values of FAKE_CUDA_DEVICES and FAKE_CUDA_FAULT (see
 * fake_cuda/emulator.h). They take effect at the next search for devices. FAKE_CUDA_LIBRARY names
 * another build of fake CUDA, such as a mutant. No algorithms are timed unless the test then sets
 * YOKE_TUNING_TIME, and no kernel has a self-test unless it changes YOKE_CUDA_KERNELS. */
fake_cuda_counts *emulate(const char *gpus, const char *fault, int seed);
