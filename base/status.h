/* How every fallible call answers: a status for code to branch on, an error for a person. */
#pragma once

typedef enum {
    YK_OK = 0,
    YK_BAD_INPUT = 1,   /* Flags, the job file, data or weights: the user can mend it. */
    YK_NO_MEMORY = 2,   /* Of the host, the device or the budget. */
    YK_UNSUPPORTED = 3, /* Well formed, but beyond this build or backend. */
    YK_SYSTEM = 4,      /* A file, socket, thread or device failed. */
    YK_TIMEOUT = 5,     /* A deadline passed. */
    YK_PROTOCOL = 6,    /* A peer sent something that it should not have. */
    YK_JOB_FAILED = 7,  /* The job cannot go on, or goes on without this process. */
    YK_INTERRUPTED = 8, /* Asked to stop. */
    YK_ABORTED = 9,     /* The task in hand was withdrawn. Not a failure: take the next one. */
    YK_FINISHED = 10,   /* The job has ended well and has no more work. */
    YK_WAITING = 11,    /* The call has waited as long as it may, to no effect. Call it again. */
} yk_status;

/* Owned by the caller, and written only when a call does not return YK_OK. */
typedef struct {
    char cause[1024]; /* What went wrong, and where. */
    char remedy[512]; /* What to do about it; may be empty. */
} yk_error;

/* Lets a caller cut short a call that waits. Asked several times a second, from any thread. */
typedef struct {
    int (*requested)(void *context); /* NULL: never. */
    void *context;
} yk_interrupt;
