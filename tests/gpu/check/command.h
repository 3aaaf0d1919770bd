/* Runs a program to its end. Everything that touches a card is a process of its own, so that a
 * crash or a hang costs one row of the table. */
#pragma once

#include "base/file.h"

typedef struct {
    char text[8192];
} command_output;

/* `words` ends with NULL. `out` gets the start of what it printed, on either stream. Fails if it
 * does, with what it printed as the cause, or if it is still running at the deadline. */
yk_status command_run(const char *const *words, int64_t deadline_ms, command_output *out,
                      yk_error *err);
