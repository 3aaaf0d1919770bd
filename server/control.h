/* The lead's control socket: messages become the lead's events, and its actions become messages. */
#pragma once

#include "proto/roster.h"
#include "proto/socket.h"
#include "server/lead/lead.h"

typedef struct yk_control yk_control;

/* Listens, and writes the port that it got into `address`. `job` and its text must outlive it. */
yk_status yk_control_open(yk_network *network, yk_address *address, const yk_job *job,
                          const char *job_text, yk_control **out, yk_error *err);
void yk_control_close(yk_control *control); /* Accepts NULL. */

uint64_t yk_control_job_id(const yk_control *control);

/* Waits for mail or the bell, then gives the lead what has come, and news of lost peers. */
void yk_control_serve(yk_control *control, yk_lead *lead, const yk_bell *bell, int64_t timeout_ms);

/* Composes the roster that YK_ACTION_ROSTER sends, and makes `*out` follow it as a peer at `lead`
 * would. */
yk_status yk_control_spread(yk_control *control, const yk_start *start, const yk_address *lead,
                            yk_roster **out, yk_error *err);

/* Performs an action that is a message. */
void yk_control_send(yk_control *control, const yk_lead_action *action);
