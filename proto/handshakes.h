/* ZeroMQ drops a connection whose handshake fails without a word to either side. This follows a
 * socket's events, to tell that it has happened. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "proto/address.h"

typedef struct {
    void *events;
    bool listens;
    int64_t unproven;  /* Connections begun, less those that have succeeded. */
    int64_t proven_ms; /* When that was last none. */
    /* A client's. */
    yk_address peer;
    int probe_fd; /* A bare connection, to hear whether it is ZeroMQ that hangs up; or -1. */
    bool has_greeted;
} yk_handshakes;

/* `peer` is where the socket will connect, or NULL if it listens. */
yk_status yk_handshakes_watch(yk_handshakes *handshakes, void *context, void *socket,
                              const yk_address *peer, yk_error *err);
void yk_handshakes_close(yk_handshakes *handshakes, void *socket); /* Accepts a zeroed one. */

bool yk_handshakes_have_failed(yk_handshakes *handshakes, int64_t now_ms);
