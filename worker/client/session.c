#include "worker/client/session.h"

#include <string.h>

yk_status yk_session_init(yk_session *session, const yk_job *job, const yk_roster *roster,
                          yk_error *err) {
    YK_TRY(yk_timeline_make(job, roster->catalog, &session->timeline, err));
    YK_TRY(yk_inventory_create(&roster->chunks, &session->inventory, err));
    return yk_outbox_create(roster, &session->outbox, err);
}

void yk_session_free(yk_session *session) {
    yk_inventory_destroy(session->inventory);
    yk_outbox_destroy(session->outbox);
}

void yk_session_advance(yk_session *session, yk_moment moment) {
    if (!yk_moment_is_after(moment, session->moment)) return;
    if (moment.attempt != session->moment.attempt) {
        yk_inventory_clear(session->inventory, session->moment.version > 0);
        yk_outbox_withdraw(session->outbox);
        session->errand_count = 0;
        session->in_hand = session->has_report = false;
    }
    session->moment = moment;
}

yk_status yk_session_assign(yk_session *session, yk_moment moment, const yk_assignment *assignment,
                            yk_error *err) {
    yk_session_advance(session, moment);
    if (moment.attempt != session->moment.attempt) return YK_OK;
    yk_errand *errand = &session->errands[session->errand_count];
    if (session->errand_count == YK_COUNT(session->errands) ||
        !yk_timeline_task(&session->timeline, assignment, &errand->task))
        return yk_fail_protocol(err, "the lead gave an assignment that is not within the job");
    errand->assignment = *assignment;
    session->errand_count++;
    return YK_OK;
}

void yk_session_store(yk_session *session, yk_moment moment, uint64_t version, size_t chunk,
                      const void *bytes) {
    yk_session_advance(session, moment);
    if (moment.attempt == session->moment.attempt)
        yk_inventory_store(session->inventory, version, chunk, bytes);
}

bool yk_session_take_pull(yk_session *session, uint64_t *version, bool *with_frozen) {
    const uint64_t oldest = YK_MAX(session->errands[0].assignment.version, 1);
    for (size_t i = 0; i < session->errand_count; i++) {
        *version = session->errands[i].assignment.version;
        *with_frozen = yk_inventory_lacks_frozen(session->inventory);
        if (*version > 0 && yk_inventory_order(session->inventory, *version, oldest)) return true;
    }
    return false;
}

bool yk_session_take_report(yk_session *session, yk_report *report) {
    if (!session->has_report) return false;
    session->has_report = false;
    *report = session->report;
    return true;
}

const yk_task *yk_session_begin(yk_session *session) {
    if (session->errand_count == 0) return NULL;
    session->in_hand = true;
    session->pushing = false;
    session->weight = (double)session->errands[0].task.count;
    return &session->errands[0].task;
}

const char *yk_session_weights(const yk_session *session, size_t chunk) {
    return yk_inventory_find(session->inventory, session->errands[0].assignment.version, chunk);
}

/* A commit also shows that the task before has left the outbox. */
bool yk_session_may_send(const yk_session *session) {
    return session->moment.version >= session->errands[0].assignment.version &&
           !session->has_report;
}

static bool has_pushes(const yk_session *session) {
    const yk_task_kind kind = session->errands[0].task.kind;
    return kind == YK_TASK_SEED || kind == YK_TASK_TRAIN;
}

static yk_status begin_pushing(yk_session *session, yk_error *err) {
    if (session->pushing) return YK_OK;
    YK_TRY(yk_outbox_begin(session->outbox, &session->errands[0].assignment, session->weight, err));
    session->pushing = true;
    return YK_OK;
}

yk_status yk_session_push(yk_session *session, size_t tensor, const void *values, bool *filled,
                          yk_error *err) {
    if (!has_pushes(session))
        return yk_fail(err, YK_BAD_INPUT, "check the task's kind", "this task takes no pushes");
    YK_TRY(begin_pushing(session, err));
    return yk_outbox_put(session->outbox, tensor, values, filled, err);
}

yk_status yk_session_finish(yk_session *session, const yk_totals *totals, yk_error *err) {
    const yk_task *task = &session->errands[0].task;
    if (task->kind == YK_TASK_FINAL) return yk_fail(err, YK_FINISHED, "", "the job has finished");
    if (has_pushes(session)) {
        YK_TRY(begin_pushing(session, err));
        YK_TRY(yk_outbox_seal(session->outbox, err));
    }
    session->report = (yk_report){task->kind, task->step, *totals, session->weight};
    session->has_report = true;
    session->in_hand = false;
    memmove(session->errands, session->errands + 1, --session->errand_count * sizeof(yk_errand));
    return YK_OK;
}
