/* Lines for a person, on standard error. Any thread may log; each line is written whole. */
#pragma once

#include "base/error.h"

/* Names this process in its lines, in place of "yoke". Call before starting threads. */
void yk_log_set_name(const char *name);

/* Control characters are replaced, so that text from a file or a peer cannot drive a terminal. */
void yk_log(const char *format, ...) YK_PRINTF(1);
void yk_log_error(const yk_error *err);
