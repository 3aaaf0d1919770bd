/* The client's I/O thread: it carries messages between the sockets and the session. */
#pragma once

#include "proto/lanes.h"
#include "proto/uplink.h"
#include "worker/client/session.h"

enum { YK_MOST_NOTES_WAITING = 1024 };

typedef struct {
    /* Shared, under the monitor. Ring the bell after leaving something to be sent. */
    yk_monitor monitor;
    yk_bell bell;
    yk_catalog *catalog; /* Set once, for the thread to declare. */
    yk_roster *roster;   /* NULL until the job starts. Its chunks never move. */
    yk_session session;
    bool has_sent_halt;
    yk_note notes[YK_MOST_NOTES_WAITING]; /* Whose text is ours to free. */
    size_t note_count;
    yk_spans spans;
    bool has_whole_spans; /* They end with a task, and so hold all that is within it. */
    yk_status status;     /* Once it is not YK_OK, the thread has stopped for good. */
    yk_error error;
    atomic_bool is_closing; /* Ends a wait that the thread makes outside the monitor. */

    /* The thread's own. */
    yk_thread thread;
    yk_network *network, *data_network; /* The second has as many threads as the job has lanes. */
    yk_uplink uplink;       /* Its job and name are fixed, and any thread may read them. */
    yk_interrupt interrupt; /* The user's. */
    yk_lanes *lanes;        /* The session is live while there are any. */
    bool declared;
    struct {
        int64_t opened_ms, failed_ms; /* The second is 0 unless the lanes were closed for `why`. */
        int in_a_row;
        yk_error why;
    } trouble;
} yk_relay;

/* Joins the job and starts the thread. Close a zeroed relay whether or not this succeeds. */
yk_status yk_relay_open(yk_relay *relay, const yk_uplink_config *config, const char *name,
                        yk_error *err);
void yk_relay_close(yk_relay *relay, yk_status status, const yk_error *why);
