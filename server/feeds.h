/* A server's side of the lanes: takes pushes to the shard, and feeds each peer the weights that it
 * has pulled, front chunks first. Credits are per peer, so a frozen one holds up no other. */
#pragma once

#include "server/door.h"
#include "server/shard.h"

typedef struct yk_feeds yk_feeds;

/* The door's socket, the roster and the shard must outlive it. */
yk_status yk_feeds_create(yk_door door, const yk_roster *roster, yk_shard *shard,
                          int64_t timeout_ms, yk_feeds **out, yk_error *err);
void yk_feeds_destroy(yk_feeds *feeds); /* Accepts NULL. */

/* Handles one message, if one is waiting. A peer's fault costs that peer its lane, and is no
 * failure of this call. */
yk_status yk_feeds_receive(yk_feeds *feeds, bool *received, yk_error *err);

/* Sends all that is ready and has credit, and heartbeats. Forgets peers that have gone. */
void yk_feeds_send(yk_feeds *feeds, int64_t now_ms);
