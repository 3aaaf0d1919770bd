/* This module runs a program until it exits. Everything that uses a GPU runs as a separate process,
 * so that a crash or a hang costs only one row of the table. */
#pragma once

#include "base/file.h"

typedef struct {
    char text[1 << 18]; /* Enough to name every conformance case in every precision. */
} command_output;

/* `argv` ends with NULL. `out` gets the start of the program's stdout and stderr. The call fails if
 * the program fails, with its output as the cause, or if it is still running at the deadline. */
yk_status command_run(const char *const *argv, int64_t deadline_ms, command_output *out,
                      yk_error *err);
