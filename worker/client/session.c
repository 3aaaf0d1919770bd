#include "worker/client/session.h"

#include <string.h>

yk_status yk_session_start(yk_session *session, const yk_job *job, const yk_roster *roster,
                           yk_moment moment, yk_error *err) {
    yk_session_withdraw(session);
    session->moment = moment;
    session->is_reproducible = job->reproducible;
    YK_TRY(yk_timeline_make(job, roster->catalog, &session->timeline, err));
    if (session->inventory == NULL)
        YK_TRY(yk_inventory_create(&roster->chunks, &session->inventory, err));
    yk_inventory_clear(session->inventory, false);
    yk_outbox_destroy(session->outbox);
    session->outbox = NULL;
    return yk_outbox_create(roster, &session->outbox, err);
}

void yk_session_withdraw(yk_session *session) {
    if (session->outbox != NULL) yk_outbox_withdraw(session->outbox);
    session->errand_count = session->last_rank = 0;
    session->in_hand = session->has_report = false;
}

void yk_session_free(yk_session *session) {
    yk_inventory_destroy(session->inventory);
    yk_outbox_destroy(session->outbox);
}

void yk_session_advance(yk_session *session, yk_moment moment) {
    if (!yk_moment_is_after(moment, session->moment)) return;
    if (moment.attempt != session->moment.attempt) {
        yk_inventory_clear(session->inventory, session->moment.version > 0);
        yk_session_withdraw(session);
    }
    session->moment = moment;
}

/* Points an errand at its task that starts at `first`. False if that is not within the job. */
static bool aim(const yk_session *session, yk_errand *errand, uint64_t first) {
    const uint64_t part = errand->assignment.kind == YK_TASK_VALIDATE ? session->timeline.slice : 1;
    const uint64_t left = errand->end - first;
    errand->assignment.share =
        (yk_range){first, session->is_reproducible ? YK_MIN(part, left) : left};
    return yk_timeline_task(&session->timeline, &errand->assignment, &errand->task);
}

static bool aim_at_rest(const yk_session *session, yk_errand *errand) {
    const uint64_t next = errand->assignment.share.first + errand->assignment.share.count;
    return next < errand->end && aim(session, errand, next);
}

/* Within an attempt the rounds come in order, and a probe only when there is nothing else. */
static bool is_repeat(yk_session *session, const yk_assignment *assignment) {
    if (assignment->is_probe) return session->errand_count > 0;
    const uint64_t rank = 1 + assignment->step * (YK_TASK_FINAL + 1) + assignment->kind;
    if (rank <= session->last_rank || assignment->version < session->moment.version) return true;
    session->last_rank = rank;
    return false;
}

yk_status yk_session_assign(yk_session *session, yk_moment moment, const yk_assignment *assignment,
                            yk_error *err) {
    yk_session_advance(session, moment);
    if (moment.attempt != session->moment.attempt || is_repeat(session, assignment)) return YK_OK;
    yk_errand errand = {
        *assignment, assignment->share.first + assignment->share.count,
        .report = {assignment->kind, assignment->step, .is_probe = assignment->is_probe}};
    if (session->errand_count == YK_COUNT(session->errands) ||
        !yk_timeline_task(&session->timeline, assignment, &errand.task) ||
        !aim(session, &errand, assignment->share.first))
        return yk_fail_protocol(err, "the lead gave an assignment that is not within the job");
    session->errands[session->errand_count++] = errand;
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

bool yk_session_peek(const yk_session *session, yk_task *task) {
    yk_errand next = session->errands[0];
    if (!session->in_hand || !aim_at_rest(session, &next)) {
        if (session->errand_count <= (size_t)session->in_hand) return false;
        next = session->errands[session->in_hand];
    }
    *task = next.task;
    return true;
}

static bool is_probing(const yk_session *session) {
    return session->errands[0].assignment.is_probe;
}

const char *yk_session_weights(const yk_session *session, size_t chunk) {
    if (is_probing(session)) return yk_inventory_any(session->inventory, chunk);
    return yk_inventory_find(session->inventory, session->errands[0].assignment.version, chunk);
}

bool yk_session_may_send(const yk_session *session) {
    return session->moment.version >= session->errands[0].assignment.version &&
           !session->has_report && (session->pushing || yk_outbox_is_empty(session->outbox));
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
    if (is_probing(session)) return YK_OK;
    YK_TRY(begin_pushing(session, err));
    return yk_outbox_put(session->outbox, tensor, values, filled, err);
}

yk_status yk_session_finish(yk_session *session, const yk_totals *totals, double seconds,
                            yk_error *err) {
    yk_errand *errand = &session->errands[0];
    if (errand->task.kind == YK_TASK_FINAL)
        return yk_fail(err, YK_FINISHED, "", "the job has finished");
    if (has_pushes(session) && !is_probing(session)) {
        YK_TRY(begin_pushing(session, err));
        YK_TRY(yk_outbox_seal(session->outbox, err));
    }
    errand->report.totals.loss += totals->loss;
    errand->report.totals.correct += totals->correct;
    errand->report.weight += session->weight;
    errand->report.seconds += seconds;
    session->in_hand = false;
    if (aim_at_rest(session, errand)) return YK_OK;
    session->report = errand->report;
    session->has_report = true;
    memmove(errand, errand + 1, --session->errand_count * sizeof *errand);
    return YK_OK;
}
