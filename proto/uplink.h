/* A server's or worker's control connection to the lead: the handshake, heartbeats and goodbye. */
#pragma once

#include "base/pulse.h"
#include "proto/socket.h"

typedef struct {
    yk_address lead;
    int64_t patience_ms; /* How long to wait for a lead that has not started. 0: ten minutes. */
    yk_interrupt interrupt;
} yk_uplink_config;

typedef struct {
    yk_uplink_config config;
    yk_socket *socket;
    uint64_t job; /* 0 until welcomed, and after the lead's Stop. */
    char *job_text, *name;
    yk_pulse pulse;
} yk_uplink;

/* Blocks until the lead has welcomed us. Close a zeroed uplink whether or not this succeeds. */
yk_status yk_uplink_open(yk_uplink *uplink, yk_network *network, const yk_uplink_config *config,
                         const Yk__Hello *hello, yk_error *err);
void yk_uplink_close(yk_uplink *uplink);

/* Tells the lead why we go, unless it was the lead that sent us away. */
void yk_uplink_leave(yk_uplink *uplink, yk_status status, const yk_error *why);

/* A message that cannot go is dropped: the lead is then silent too, which yk_uplink_tend sees. */
void yk_uplink_send(yk_uplink *uplink, yk_moment moment, const ProtobufCMessage *body);

/* `*message` is NULL when nothing was waiting. The lead's Stop comes back as its status. */
yk_status yk_uplink_receive(yk_uplink *uplink, const Yk__Message **message, yk_error *err);

/* Call at least every yk_uplink_interval_ms. Sends heartbeats; fails on silence or an interrupt. */
yk_status yk_uplink_tend(yk_uplink *uplink, yk_moment moment, int64_t now_ms, yk_error *err);

static inline int64_t yk_uplink_interval_ms(const yk_uplink *uplink) {
    return yk_pulse_interval_ms(uplink->pulse.timeout_ms);
}
