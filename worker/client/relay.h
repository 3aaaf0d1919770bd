/* The client's I/O thread: it carries messages between the sockets and the session. */
#pragma once

#include "proto/lanes.h"
#include "proto/uplink.h"
#include "worker/client/session.h"

typedef struct {
    /* Fixed once the relay is open. */
    yk_job job;

    /* Shared, under the monitor. Ring the bell after leaving something to be sent. */
    yk_monitor monitor;
    yk_bell bell;
    yk_catalog *catalog; /* Set once, for the thread to declare. */
    yk_roster *roster;   /* NULL until the job starts; the session is live from then on. */
    yk_session session;
    yk_status status; /* Once it is not YK_OK, the thread has stopped for good. */
    yk_error error;

    /* The thread's own. */
    yk_thread thread;
    yk_network *network;
    yk_uplink uplink; /* Its job text and name are fixed too, and any thread may read them. */
    yk_lanes *lanes;
    bool declared;
} yk_relay;

/* Joins the job and starts the thread. Close a zeroed relay whether or not this succeeds. */
yk_status yk_relay_open(yk_relay *relay, const yk_uplink_config *config, const char *name,
                        yk_error *err);
void yk_relay_close(yk_relay *relay, yk_status status, const yk_error *why);
