/* A server's or worker's control connection to the lead: joining, heartbeats and goodbye.
 *
 * A lead that falls silent may be frozen, cut off or about to be started again, so we go on beating
 * for `cluster.lead_timeout`. Whichever lead answers then says if we must join again. */
#pragma once

#include "base/pulse.h"
#include "job/spans.h"
#include "job/work.h"
#include "proto/socket.h"

typedef struct {
    yk_address lead;
    yk_secret secret;
    int64_t patience_ms; /* How long to wait for a lead that has not started. 0: ten minutes. */
    yk_interrupt interrupt;
} yk_uplink_config;

typedef struct {
    /* These four never change once it is open. */
    char *job_text, *name;
    yk_job job;
    yk_standing standing;

    yk_uplink_config config;
    yk_socket *socket;
    Yk__Hello hello;
    uint64_t job_id; /* 0 while we are not in the job. */
    yk_pulse pulse;
    bool said_silent;
} yk_uplink;

/* Blocks until the lead has welcomed us. A server's `hello->data` must outlive the uplink. Close a
 * zeroed uplink whether or not this succeeds. */
yk_status yk_uplink_open(yk_uplink *uplink, yk_network *network, const yk_uplink_config *config,
                         const Yk__Hello *hello, yk_error *err);
void yk_uplink_close(yk_uplink *uplink);

/* After YK_ABORTED or a leave, for the reason in `err`. Fails if the job is no longer the same. */
yk_status yk_uplink_rejoin(yk_uplink *uplink, yk_error *err);

/* Tells the lead why we go, unless it was the lead that sent us away. */
void yk_uplink_leave(yk_uplink *uplink, yk_status status, const yk_error *why);

/* A message that cannot go is dropped: the connection is then lost, and our place in the job too.
 */
void yk_uplink_send(yk_uplink *uplink, yk_moment moment, const ProtobufCMessage *body);

void yk_uplink_send_spans(yk_uplink *uplink, yk_spans *spans); /* If any. Empties them. */

/* `*message` is NULL when nothing was waiting. The lead's Stop comes back as its status. A Welcome
 * means that we were dropped, and that a Hello of ours that was still on its way has let us in
 * anew. */
yk_status yk_uplink_receive(yk_uplink *uplink, const Yk__Message **message, yk_error *err);

/* Call at least every yk_uplink_interval_ms. Sends heartbeats; fails on silence or an interrupt. */
yk_status yk_uplink_tend(yk_uplink *uplink, yk_moment moment, int64_t now_ms, yk_error *err);

static inline int64_t yk_uplink_interval_ms(const yk_uplink *uplink) {
    return yk_pulse_interval_ms(uplink->job.cluster.timeout_ms);
}
