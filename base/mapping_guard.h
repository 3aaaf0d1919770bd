/* Lets a thread survive reading a mapped file that another program truncates. Touching a page that
 * is gone, or that the disk cannot read, raises SIGBUS. Under a guard, such a page reads as zeros,
 * and ending the guard gives an error. Guards may be nested, and any thread may have them. */
#pragma once

#include <signal.h>

#include "base/error.h"

typedef struct {
    sigset_t blocked;
    sig_atomic_t has_lost_page; /* Of the enclosing guard. */
} yk_mapping_guard;

yk_mapping_guard yk_mapping_guard_begin(void);

/* Returns `status` unless a page was lost. `subject` names the file in the error. */
yk_status yk_mapping_guard_end(const yk_mapping_guard *guard, yk_status status, const char *subject,
                               yk_error *err);
