/* The lead's state, shared by its parts: members.c (who), rounds.c (what) and lead.c (when). */
#pragma once

#include "base/pulse.h"
#include "server/lead/lead.h"

typedef struct {
    yk_range range; /* Empty when the worker has no part in the round. */
    bool reported;
    yk_report report;
} share;

typedef struct {
    uint64_t peer;
    char name[YK_MAX_NAME_BYTES + 8];
    enum { SERVER, LOADING_WORKER, WORKER } role;
    yk_pulse pulse;
    yk_moment told; /* The latest that we have sent it. */

    bool is_resident; /* A server's... */
    yk_server_address address;
    yk_shard_progress progress;
    share shares[YK_ROUNDS_ANNOUNCED]; /* A worker's, for rounds by their number modulo this. */
} member;

typedef struct {
    uint64_t number;
    yk_task_kind kind;
    uint64_t step, version;
} job_round;

struct yk_lead {
    yk_lead_config config;
    const yk_job *job;
    enum { GATHERING, RUNNING, FINISHING, ENDED } phase;
    int64_t now_ms;
    yk_pulse patience; /* For whatever the job is waiting for just now. */
    bool said_waiting;

    member members[YK_MAX_SERVERS + YK_MAX_WORKERS]; /* In order of joining, without gaps. */
    size_t member_count;

    yk_catalog *catalog; /* NULL until a worker declares one. */
    yk_timeline timeline;
    size_t *chunk_bytes, chunk_count;
    uint32_t *owners;
    yk_server_address servers[YK_MAX_SERVERS];

    yk_moment moment;
    job_round front;  /* The first round that has not settled. */
    size_t announced; /* Rounds dealt in this attempt, from `front` on. */
    bool clip_sent, saved;
    int skips;       /* In a row. */
    bool scored_nan; /* The last validation did. */
    yk_worker_share recorded[YK_MAX_WORKERS];
};

#define EACH_MEMBER(m, lead)                                                                       \
    for (member * (m) = (lead)->members; (m) < (lead)->members + (lead)->member_count; (m)++)

/* lead.c */
void yk_lead_act(yk_lead *lead, yk_lead_action action);
void yk_lead_tell(yk_lead *lead, member *to, yk_lead_action action);
void yk_lead_note(yk_lead *lead, const char *format, ...) YK_PRINTF(2);
void yk_lead_wait(yk_lead *lead, int64_t timeout_ms); /* Restarts `patience`. */
void yk_lead_end(yk_lead *lead, yk_status status, const yk_error *why);

/* members.c */
member *yk_members_find(yk_lead *lead, uint64_t peer);
size_t yk_members_count(const yk_lead *lead, int role);
void yk_members_join(yk_lead *lead, const yk_lead_event *event);
void yk_members_declare(yk_lead *lead, member *worker, const yk_lead_event *event);
void yk_members_drop(yk_lead *lead, member *gone, yk_reason why);
void yk_members_check_pulses(yk_lead *lead);
void yk_members_start_if_enough(yk_lead *lead);

/* rounds.c */
void yk_rounds_report(yk_lead *lead, member *worker, const yk_lead_event *event);
void yk_rounds_progress(yk_lead *lead, member *server, const yk_lead_event *event);
bool yk_rounds_involve(const yk_lead *lead, const member *worker);
bool yk_rounds_await(const yk_lead *lead, const member *m); /* Whether `front` waits for it. */
void yk_rounds_abort(yk_lead *lead);
void yk_rounds_conclude(yk_lead *lead); /* Ends a job whose model has been saved. */
void yk_rounds_advance(yk_lead *lead);  /* Settles what can settle, and announces more. */
