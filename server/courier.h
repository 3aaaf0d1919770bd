/* Carries a snapshot from the servers to the lead, or back. It has a thread and lanes of its own,
 * so that the lead goes on with the job meanwhile. */
#pragma once

#include "proto/roster.h"
#include "proto/socket.h"
#include "server/snapshot.h"

typedef struct {
    yk_network *network;
    const yk_roster *roster;
    yk_stamp stamp;
    int64_t timeout_ms;
    yk_snapshot *snapshot; /* Filled from what the servers hold if it is empty, and else sent. */
    const yk_bell *bell;   /* Rung when it is over. */
} yk_courier_config;

typedef struct yk_courier yk_courier;

/* All that `config` points to must outlive the courier. One that sends runs until it is finished,
 * since only the lead hears when all has arrived. */
yk_status yk_courier_start(const yk_courier_config *config, yk_courier **out, yk_error *err);
bool yk_courier_is_over(const yk_courier *courier);

/* Stops it, frees it and says how it went. `culprit` is the server that a failure is about. */
yk_status yk_courier_finish(yk_courier *courier, size_t *culprit, yk_error *err);
