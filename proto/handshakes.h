/* ZeroMQ drops a connection whose handshake fails without a word to either side. This follows a
 * socket's events, to tell that it has happened. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

typedef struct {
    void *events;
    bool listens, has_key;
    int64_t unproven;  /* Connections begun, less those that have succeeded. */
    int64_t proven_ms; /* When that was last none. */
} yk_handshakes;

yk_status yk_handshakes_watch(yk_handshakes *handshakes, void *context, void *socket, bool listens,
                              bool has_key, yk_error *err);
void yk_handshakes_close(yk_handshakes *handshakes, void *socket); /* Accepts a zeroed one. */

bool yk_handshakes_have_failed(yk_handshakes *handshakes, int64_t now_ms);
