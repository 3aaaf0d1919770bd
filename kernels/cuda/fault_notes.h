/* A GPU that a kernel has broken is of no more use to its process, which therefore cannot fall back
 * to anything. This module leaves a note in the algorithm cache instead, so that later processes on
 * the same kind of card do without whatever was being tried. */
#pragma once

#include "kernels/cuda/cuda_device.h"

typedef enum {
    YK_TRYING_OPTIMIZED_KERNELS,
    YK_TRYING_TIMED_ALGORITHMS,
    YK_TRYING_GRAPHS,
} yk_fault_subject;

/* Call it after a failure while trying `subject`. If a faulty kernel could have caused that
 * failure, it leaves the note, and sets the error's remedy. */
void yk_fault_note_leave(const yk_cuda_device *device, yk_fault_subject subject, yk_error *err);

/* Says whether there is a note. If there is, `why` explains it, and how to remove it. */
bool yk_fault_note_find(const yk_cuda_device *device, yk_fault_subject subject, yk_error *why);
