/* The launcher's end of the connection to one host: starts its agent, copies the build if it asks,
 * keeps the heartbeats, and prints what the host's processes say. agent.c lists the messages.
 *
 *     AWAY --call--> CALLING --hello--> SETTLING --place--> PRESENT      any failure: AWAY
 */
#pragma once

#include "cli/children.h"
#include "cli/launch/parcels.h"
#include "cli/launch/venue.h"

typedef enum { YK_AWAY, YK_CALLING, YK_SETTLING, YK_PRESENT } yk_presence;

typedef struct {
    const yk_venue *venue;
    const yk_host *host;
    int64_t port_count; /* That it is to reserve, in a row. */
    int64_t silence_ms; /* After which either side takes the other for lost. */

    yk_presence presence;
    bool is_busy;      /* With work that may keep it from its heartbeats, such as a driver's. */
    yk_phrase address; /* Once PRESENT: where the other hosts find it, with its first port. */
    yk_channel channel;
    yk_sender sender;

    yk_child process;
    int log_fd; /* 0 once closed. */
    char log[2048], last_said[512];
    size_t log_size;
    int64_t beat_ms;
} yk_contact;

yk_status yk_contact_call(yk_contact *contact, yk_error *err);

/* The next message, of which `place` is the first; or YK_WAITING. After any other failure, which
 * may be the agent's own, it is AWAY. */
yk_status yk_contact_receive(yk_contact *contact, yk_message *message, yk_error *err);

/* Sends the files, which it takes over, and then says `sent`. */
void yk_contact_deliver(yk_contact *contact, yk_listing *files);

void yk_contact_drop(yk_contact *contact); /* At once. The agent tidies up when it notices. */

/* Makes one for each of the venue's hosts, in an array for yk_contacts_destroy. */
yk_status yk_contacts_create(const yk_venue *venue, yk_contact **out, yk_error *err);
void yk_contacts_wait(yk_contact *contacts); /* Until one has something to do, or for a moment. */

/* Tells the agents to leave, and gives them a few seconds to. Accepts NULL. */
void yk_contacts_destroy(yk_contact *contacts);
