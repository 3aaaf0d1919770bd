/* Does the lead's slow work on snapshots, in the background. It keeps the last whole one in memory,
 * so that neither a rollback nor a move of shards depends on the disk.
 *
 *     servers ── gather ──> kept ── write ──> checkpoints/, best.safetensors, model.safetensors
 *             <── restore ──┘
 */
#pragma once

#include "proto/roster.h"
#include "proto/socket.h"
#include "server/checkpoint.h"
#include "server/lead/lead.h"

typedef struct {
    const yk_job *job;
    const char *job_text;
    yk_network *network;
    uint64_t job_id;
    const yk_bell *bell; /* Rung when there is something for yk_keeper_take_event. */
} yk_keeper_config;

typedef struct yk_keeper yk_keeper;

/* Takes over `resumed`, which may be NULL, whether or not it succeeds. */
yk_status yk_keeper_create(const yk_keeper_config *config, yk_snapshot *resumed, yk_keeper **out,
                           yk_error *err);
void yk_keeper_destroy(yk_keeper *keeper); /* Lets a write end. Accepts NULL. */

/* Performs YK_ACTION_GATHER, RESTORE, RECALL or WRITE. The roster must not change before a RECALL.
 */
yk_status yk_keeper_perform(yk_keeper *keeper, const yk_lead_action *action,
                            const yk_roster *roster, yk_error *err);

/* What has become of those. The event may point to `why`. */
bool yk_keeper_take_event(yk_keeper *keeper, yk_lead_event *event, yk_error *why);
