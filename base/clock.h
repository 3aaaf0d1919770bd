/* Time. Deadlines are readings of yk_now_ms, which never goes back. */
#pragma once

#include <stdint.h>

int64_t yk_now_ms(void);
double yk_now_seconds(void); /* The same clock, for measuring. */
double yk_unix_seconds(void);

/* One turn of a loop that has been polling since `start_ms`. It only offers the core to other
 * threads at first, and once the wait has proved long it naps. */
void yk_pause(int64_t start_ms);
