/* Records Ctrl-C and other termination signals, for the loops that wait to check. */
#pragma once

#include "base/status.h"

/* Catches SIGINT, SIGTERM and SIGHUP, though not a SIGHUP that nohup has set to be ignored. Also
 * catches SIGUSR1 and SIGUSR2, with which a batch system warns a job of its time limit. */
void yk_signals_catch(void);

int yk_signal_caught(void); /* The first signal that was caught, or 0. */

extern const yk_interrupt yk_on_signal;
/* Fires when the user will not wait for a clean exit. */
extern const yk_interrupt yk_on_second_ctrl_c;
