/* What has happened to a run, beside its metrics: events.jsonl and, if the job asks, trace.json.
 * Neither is cut back with the job. */
#pragma once

#include "server/lead/lead.h"

typedef struct yk_chronicle yk_chronicle;

/* `job` must outlive it. */
yk_status yk_chronicle_create(const yk_job *job, yk_chronicle **out, yk_error *err);
void yk_chronicle_destroy(yk_chronicle *chronicle); /* Accepts NULL. */

/* Nothing is written until the output folder is this run's. */
void yk_chronicle_open(yk_chronicle *chronicle, bool is_resumed);

/* Takes any action, and keeps what it has a use for. */
void yk_chronicle_hear(yk_chronicle *chronicle, const yk_lead_action *action);
