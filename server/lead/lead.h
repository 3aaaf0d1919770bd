/* The lead: who is in the job, who does what, and when a step counts. It is a state machine with
 * no socket, file, clock or thread. Events go in, and actions come out through a callback.
 *
 *     GATHERING ── enough servers and workers ──> RUNNING ── last round settled ──> FINISHING
 *                                                                                       │
 *     ENDED <── a failure or a deadline, in any phase; or saved, and every worker gone ─┘
 *
 * A running job is a sequence of rounds: the seed, then steps, with a validation after each epoch.
 * A few are announced ahead, and they settle strictly in order. A step commits once every worker
 * in it has reported and every shard has built. Losing a worker that holds an unsettled share
 * starts a new attempt: all uncommitted work is dropped, everywhere, and is dealt again. */
#pragma once

#include "job/timeline.h"

enum { YK_MAX_NAME_BYTES = 48 };
enum { YK_MOST_SKIPS = 10 }; /* This many steps in a row that are not finite end the job. */

typedef struct {
    char host[16]; /* Opaque to the lead, which only passes it on. */
    uint16_t port;
} yk_server_address;

typedef enum {
    YK_EVENT_JOIN,    /* `join` */
    YK_EVENT_DECLARE, /* `declare` */
    YK_EVENT_BEAT,
    YK_EVENT_REPORT,   /* `report` */
    YK_EVENT_PROGRESS, /* `progress` */
    YK_EVENT_LEAVE,    /* `why`: the peer said goodbye, or its connection is gone. */
    YK_EVENT_TICK,     /* At least every yk_pulse_interval_ms. No peer. */
    YK_EVENT_SAVED,    /* The answer to YK_ACTION_SAVE. No peer. */
    YK_EVENT_FAIL,     /* `why`: end the job. No peer. */
} yk_event_kind;

typedef struct {
    yk_status status;
    const yk_error *error;
} yk_reason;

typedef struct {
    yk_event_kind kind;
    int64_t now_ms;
    uint64_t peer;    /* Any number that names one connection, and is never reused. */
    yk_moment moment; /* The peer's, when it sent this. */
    union {
        struct {
            const char *name;
            bool is_server, is_resident;
            yk_server_address address;
        } join;
        struct {
            const yk_catalog *catalog; /* Has passed yk_catalog_check. */
            const size_t *chunk_bytes;
            size_t chunk_count;
        } declare;
        yk_report report;
        yk_shard_progress progress;
        yk_reason why;
    };
} yk_lead_event;

typedef struct {
    const yk_catalog *catalog;
    const yk_timeline *timeline;
    const yk_server_address *servers;
    const uint32_t *owners; /* By chunk. */
    size_t server_count, worker_count, chunk_count;
} yk_start;

typedef struct {
    const char *name;
    uint64_t samples;
} yk_worker_share;

/* A settled step or validation. */
typedef struct {
    yk_task_kind kind;
    bool skipped; /* The step was not finite, and changed nothing. */
    uint64_t step, epoch, samples;
    double loss, accuracy, lr, gradient_norm;
    const yk_worker_share *workers;
    size_t worker_count;
} yk_record;

typedef enum {
    /* Messages to `peer`. */
    YK_ACTION_WELCOME, /* `name` */
    YK_ACTION_ROSTER,  /* `server_index`, which is 0 for a worker. Follows YK_ACTION_START. */
    YK_ACTION_ASSIGN,  /* `assignment` */
    YK_ACTION_CLIP,    /* `clip_scale` */
    YK_ACTION_BEAT,
    YK_ACTION_STOP, /* `why` */
    /* The rest. */
    YK_ACTION_START,  /* `start`, whose pointers last as long as the lead. */
    YK_ACTION_RECORD, /* `record` */
    YK_ACTION_SAVE,   /* Fetch and store the weights of `moment`. */
    YK_ACTION_NOTE,   /* `text`, for a person. */
    YK_ACTION_END,    /* `why`. The last action. */
} yk_action_kind;

typedef struct {
    yk_action_kind kind;
    uint64_t peer;
    yk_moment moment;
    union {
        const char *name, *text;
        size_t server_index;
        yk_assignment assignment;
        double clip_scale;
        yk_reason why;
        yk_start start;
        yk_record record;
    };
} yk_lead_action;

/* An action's pointers are good for the call, which must not call back into the lead. */
typedef void yk_lead_actor(void *context, const yk_lead_action *action);

typedef struct yk_lead yk_lead;

typedef struct {
    const yk_job *job; /* Must outlive the lead. */
    yk_lead_actor *actor;
    void *context;
    /* One command started every member and will start no more. So a loss that would otherwise mean
     * waiting for someone to join ends the job instead, with that member's reason. */
    bool is_supervised;
} yk_lead_config;

yk_status yk_lead_create(const yk_lead_config *config, int64_t now_ms, yk_lead **out,
                         yk_error *err);
void yk_lead_destroy(yk_lead *lead); /* Accepts NULL. */

/* Late, repeated and stray events are harmless. Whatever fails comes out as an action. */
void yk_lead_handle(yk_lead *lead, const yk_lead_event *event);
