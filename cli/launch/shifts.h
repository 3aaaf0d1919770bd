/* Which of a job's processes run, and when to start the others: the launcher's policy, with no I/O.
 *
 *     DUE --start--> RUNNING --exits--> DUE, after a delay that doubles while it keeps failing
 *                                   \-> OVER, if it has finished, or there is no point in more
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { YK_MOST_FAILURES = 8 }; /* In a row. A minute's life ends the row. */

typedef enum { YK_DUE, YK_RUNNING, YK_OVER } yk_shift_state;

/* Of a process, or of the connection to a host. Zeroed, it is due at once. */
typedef struct {
    yk_shift_state state;
    int failures;
    int64_t due_ms, started_ms;
} yk_shift;

bool yk_shift_take(yk_shift *shift,
                   int64_t now_ms); /* Whether to start it now. Takes it as done. */
void yk_shift_put_off(yk_shift *shift, int64_t now_ms); /* After a failure, however many. */

/* A process has exited. One that fails by itself before the job has ever begun would do so again.
 */
void yk_shift_end_member(yk_shift *shift, int exit_status, bool has_job_begun, int64_t now_ms);

/* A lead that exits by itself has ended the job, well or not. */
void yk_shift_end_lead(yk_shift *shift, int exit_status, int64_t now_ms);
