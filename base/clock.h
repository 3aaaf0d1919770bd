/* Time. Deadlines are readings of yk_now_ms, which never goes back. */
#pragma once

#include <stdint.h>

int64_t yk_now_ms(void);
double yk_unix_seconds(void);
