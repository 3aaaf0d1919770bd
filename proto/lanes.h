/* The data connections from one reader or writer of weights to every server, with their credits
 * and heartbeats. Lane i leads to the roster's server i. */
#pragma once

#include "proto/roster.h"
#include "proto/socket.h"

typedef struct yk_lanes yk_lanes;

/* A chunk's weights, a part of its state or filler, checked against the roster. Valid until the
 * next receive. */
typedef struct {
    yk_moment moment; /* The server's. */
    uint64_t version;
    size_t chunk;
    const Yk__State *state; /* NULL for weights. */
    bool is_change;
    const uint8_t *bytes; /* NULL when nothing was waiting. */
} yk_delivery;

/* `roster` must outlive the lanes. */
yk_status yk_lanes_open(yk_network *network, const yk_roster *roster, uint64_t job,
                        int64_t timeout_ms, yk_lanes **out, yk_error *err);
void yk_lanes_destroy(yk_lanes *lanes); /* Accepts NULL. */

/* Sends cannot fail here: a broken lane is reported by yk_lanes_tend. */
void yk_lanes_ask(yk_lanes *lanes, yk_moment moment,
                  const ProtobufCMessage *body); /* Of every server. */
bool yk_lanes_have_room(const yk_lanes *lanes, size_t server);

/* `body` is a Push or a State. */
void yk_lanes_send(yk_lanes *lanes, size_t server, yk_moment moment, const ProtobufCMessage *body,
                   yk_blob *tensor);

yk_status yk_lanes_receive(yk_lanes *lanes, yk_delivery *delivery, yk_error *err);

/* Call a few times a second. Sends heartbeats, and fails when a server is lost or silent. */
yk_status yk_lanes_tend(yk_lanes *lanes, int64_t now_ms, yk_error *err);

size_t yk_lanes_culprit(const yk_lanes *lanes); /* The server that the last failure was about. */

/* As yk_sockets_wait, on every lane and on `also`, which may be NULL. */
void yk_lanes_wait(const yk_lanes *lanes, yk_socket *also, const yk_bell *bell, int64_t timeout_ms);
