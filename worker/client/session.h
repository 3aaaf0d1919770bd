/* A worker's part in the protocol, as a state machine with no I/O, clock or thread. The network
 * drives one side of it and the trainer the other; client.c puts a lock between them.
 *
 * A task may start on weights that are built but not yet committed. Nothing leaves it until they
 * are, so if they never are, no one has seen its work. */
#pragma once

#include "job/timeline.h"
#include "proto/wire.h"
#include "worker/client/inventory.h"
#include "worker/client/local.h"

/* An assignment is one task, unless it has a stride or several steps. */
typedef struct {
    yk_assignment assignment;
    uint64_t reads;    /* The oldest version that will do. */
    uint64_t done;     /* Of its share. */
    yk_task task;      /* The next of it. */
    yk_report report;  /* Of the tasks so far. */
    yk_figures scores; /* Those that an interlude came with, or a validation's so far. */
} yk_errand;

typedef struct {
    const yk_job *job;
    const yk_roster *roster;
    yk_timeline timeline;
    yk_inventory *inventory;
    yk_outbox *outbox;
    yk_local *local; /* NULL except in that mode. */
    yk_moment moment;

    yk_errand
        errands[YK_MOST_ROUNDS_ANNOUNCED + 2]; /* In order, with room for a probe and the end. */
    size_t errand_count;
    uint64_t last_rank, last_read; /* Of the last round assigned in this attempt. */
    bool in_hand; /* The trainer has taken the first, and it has not been withdrawn. */
    bool pushing; /* It has begun to push. */
    double weight;
    size_t unsent; /* Chunks of a finished local round that have yet to reach the outbox. */

    yk_errand done; /* The last, if it has yet to be reported. */
    bool has_report;
    bool is_halted; /* We have asked the job to end after `last_step`. */
    uint64_t last_step;
} yk_session;

/* Starts afresh, on a zeroed session or for each new roster, which must outlive it. Free it whether
 * or not this succeeds. */
yk_status yk_session_start(yk_session *session, const yk_job *job, const yk_roster *roster,
                           yk_moment moment, yk_error *err);
void yk_session_withdraw(yk_session *session); /* Drops every task. Accepts a zeroed session. */
void yk_session_free(yk_session *session);

/* From the network. Each catches up with the sender's moment first, and ignores what is stale. */
void yk_session_advance(yk_session *session, yk_moment moment);
yk_status yk_session_assign(yk_session *session, yk_moment moment, const yk_assignment *assignment,
                            const yk_figures *scores, yk_error *err);
void yk_session_store(yk_session *session, yk_moment moment, uint64_t version, size_t chunk,
                      const void *bytes, bool is_change);

/* To the network, with yk_outbox_take. Each gives a thing once. */
bool yk_session_take_pull(yk_session *session, Yk__Pull *pull);
const yk_errand *yk_session_take_report(yk_session *session); /* Or NULL. */

/* Moves one chunk of a local round to the outbox. False if there was none. */
bool yk_session_hand_in(yk_session *session);

/* For the trainer. After the first three, they need a task in hand, and the last two need
 * yk_session_may_send. */
void yk_session_halt(yk_session *session, uint64_t last_step);
const yk_task *yk_session_begin(yk_session *session);           /* NULL while there is none. */
bool yk_session_peek(const yk_session *session, yk_task *task); /* The next that is not in hand. */
const char *yk_session_weights(yk_session *session, size_t chunk); /* NULL until it comes. */
bool yk_session_freezes(const yk_session *session, size_t tensor); /* Its pushes are dropped. */
bool yk_session_may_send(const yk_session *session);
yk_status yk_session_push(yk_session *session, size_t tensor, const void *values, bool *filled,
                          yk_error *err);
yk_status yk_session_finish(yk_session *session, const yk_totals *totals, double seconds,
                            yk_error *err);
