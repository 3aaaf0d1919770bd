#include "worker/client/session.h"

#include <string.h>

yk_status yk_session_start(yk_session *session, const yk_job *job, const yk_roster *roster,
                           yk_moment moment, yk_error *err) {
    yk_session_withdraw(session);
    session->moment = moment;
    session->job = job;
    session->roster = roster;
    YK_TRY(yk_timeline_make(job, roster->catalog, &session->timeline, err));
    /* Both are laid out for what the roster's stage freezes. */
    yk_inventory_destroy(session->inventory);
    yk_local_destroy(session->local);
    session->inventory = NULL;
    session->local = NULL;
    YK_TRY(yk_inventory_create(&roster->chunks, &session->inventory, err));
    if (job->sync.mode == YK_LOCAL)
        YK_TRY(yk_local_create(job, roster, &session->timeline, &session->local, err));
    return session->outbox == NULL ? yk_outbox_create(roster, &session->outbox, err) : YK_OK;
}

void yk_session_withdraw(yk_session *session) {
    if (session->outbox != NULL) yk_outbox_withdraw(session->outbox);
    if (session->local != NULL) yk_local_withdraw(session->local);
    session->errand_count = session->last_rank = session->last_read = session->unsent = 0;
    session->in_hand = session->has_report = false;
}

void yk_session_free(yk_session *session) {
    yk_inventory_destroy(session->inventory);
    yk_outbox_destroy(session->outbox);
    yk_local_destroy(session->local);
}

void yk_session_advance(yk_session *session, yk_moment moment) {
    if (!yk_moment_is_after(moment, session->moment)) return;
    if (moment.attempt != session->moment.attempt) {
        yk_inventory_clear(session->inventory, session->moment.version > 0);
        yk_session_withdraw(session);
    }
    session->moment = moment;
}

static uint64_t size_of(const yk_task *task) {
    return task->kind == YK_TASK_TRAIN ? task->slices : task->count;
}

/* Moves an errand on to its next task. False if it has no more. */
static bool go_on(const yk_session *session, yk_errand *errand) {
    yk_assignment rest = errand->assignment;
    errand->done += size_of(&errand->task);
    rest.share = (yk_range){rest.share.first + errand->done, rest.share.count - errand->done};
    return errand->done > 0 && rest.share.count > 0 &&
           yk_timeline_task(&session->timeline, &rest, &errand->task);
}

/* Within an attempt the rounds come in order, and a probe only when there is nothing else. */
static bool is_repeat(yk_session *session, const yk_assignment *assignment) {
    if (assignment->is_probe) return session->errand_count > 0;
    const uint64_t rank = 1 + assignment->round;
    if (rank <= session->last_rank || assignment->version < session->moment.version) return true;
    session->last_rank = rank;
    return false;
}

/* Only training may be on older weights, and never on older ones than the round before it. */
static uint64_t version_to_read(yk_session *session, const yk_assignment *assignment) {
    if (assignment->version == 0) return 0;
    const uint64_t lag = assignment->kind == YK_TASK_TRAIN ? session->timeline.staleness : 0;
    const uint64_t oldest = assignment->version - YK_MIN(lag, assignment->version - 1);
    return session->last_read = YK_MAX(session->last_read, oldest);
}

yk_status yk_session_assign(yk_session *session, yk_moment moment, const yk_assignment *assignment,
                            const yk_figures *scores, yk_error *err) {
    yk_session_advance(session, moment);
    if (moment.attempt != session->moment.attempt || is_repeat(session, assignment)) return YK_OK;
    yk_errand errand = {*assignment, version_to_read(session, assignment),
                        .report = {assignment->round, .is_probe = assignment->is_probe}};
    if (assignment->kind == YK_TASK_INTERLUDE) errand.scores = *scores;
    if (session->errand_count == YK_COUNT(session->errands) ||
        !yk_timeline_task(&session->timeline, assignment, &errand.task))
        return yk_fail_protocol(err, "the lead gave an assignment that is not within the job");
    session->errands[session->errand_count++] = errand;
    return YK_OK;
}

void yk_session_store(yk_session *session, yk_moment moment, uint64_t version, size_t chunk,
                      const void *bytes, bool is_change) {
    yk_session_advance(session, moment);
    if (moment.attempt == session->moment.attempt)
        yk_inventory_store(session->inventory, version, chunk, bytes, is_change);
}

bool yk_session_take_pull(yk_session *session, Yk__Pull *pull) {
    const uint64_t oldest = YK_MAX(session->errands[0].reads, 1);
    for (size_t i = 0; i < session->errand_count; i++) {
        const uint64_t version = session->errands[i].reads;
        if (version == 0 || !yk_inventory_order(session->inventory, version, oldest)) continue;
        yk__pull__init(pull);
        pull->version = version;
        pull->with_frozen = yk_inventory_lacks_frozen(session->inventory);
        pull->has_last = yk_inventory_has(session->inventory, version - 1);
        return true;
    }
    return false;
}

const yk_errand *yk_session_take_report(yk_session *session) {
    if (!session->has_report) return NULL;
    session->has_report = false;
    return &session->done;
}

/* The lead will withdraw it, as soon as the steps before it have settled. */
static bool is_past_the_end(const yk_session *session) {
    const yk_assignment *first = &session->errands[0].assignment;
    return session->is_halted && first->kind == YK_TASK_TRAIN && !first->is_probe &&
           first->steps.last - first->steps.earlier > session->last_step;
}

void yk_session_halt(yk_session *session, uint64_t last_step) {
    session->last_step = session->is_halted ? YK_MIN(session->last_step, last_step) : last_step;
    session->is_halted = true;
    session->in_hand &= !is_past_the_end(session);
}

const yk_task *yk_session_begin(yk_session *session) {
    if (session->errand_count == 0 || session->unsent > 0 || is_past_the_end(session)) return NULL;
    session->in_hand = true;
    session->pushing = false;
    session->weight = (double)session->errands[0].task.count;
    return &session->errands[0].task;
}

bool yk_session_peek(const yk_session *session, yk_task *task) {
    yk_errand next = session->errands[0];
    if (!session->in_hand || !go_on(session, &next)) {
        if (session->errand_count <= (size_t)session->in_hand) return false;
        next = session->errands[session->in_hand];
    }
    *task = next.task;
    return true;
}

static bool is_probing(const yk_session *session) {
    return session->errands[0].assignment.is_probe;
}

static bool is_local(const yk_session *session) {
    return session->local != NULL && session->errands[0].task.kind == YK_TASK_TRAIN &&
           !is_probing(session);
}

static const char *pulled(const yk_session *session, size_t chunk) {
    return yk_inventory_find(session->inventory, session->errands[0].reads, chunk);
}

const char *yk_session_weights(yk_session *session, size_t chunk) {
    if (is_probing(session)) return yk_inventory_any(session->inventory, chunk);
    const char *base = pulled(session, chunk);
    return base != NULL && is_local(session) ? yk_local_weights(session->local, chunk, base) : base;
}

bool yk_session_may_send(const yk_session *session) {
    const uint64_t reads = session->errands[0].reads;
    if (session->moment.version < reads || session->has_report) return false;
    if (is_local(session) && !yk_inventory_has(session->inventory, reads)) return false;
    return session->pushing || yk_outbox_next(session->outbox, 0) == YK_NO_BIT;
}

static bool has_pushes(const yk_session *session) {
    return yk_task_changes_weights(session->errands[0].task.kind);
}

static yk_status begin_pushing(yk_session *session, yk_error *err) {
    const yk_errand *errand = &session->errands[0];
    yk_assignment part = errand->assignment;
    if (session->pushing) return YK_OK;
    part.share = (yk_range){part.share.first + errand->done, errand->task.slices};
    if (!is_local(session)) YK_TRY(yk_outbox_begin(session->outbox, &part, session->weight, err));
    /* A chunk that this task has not read may still owe the step before. */
    for (size_t chunk = 0; is_local(session) && chunk < session->roster->chunks.count; chunk++)
        yk_session_weights(session, chunk);
    session->pushing = true;
    return YK_OK;
}

bool yk_session_freezes(const yk_session *session, size_t tensor) {
    const yk_chunks *chunks = &session->roster->chunks;
    const yk_range segments = chunks->segments_of[tensor];
    return session->roster->catalog->tensors[tensor].role <= YK_COUNTER && segments.count > 0 &&
           chunks->at[chunks->segments[segments.first].chunk].frozen;
}

yk_status yk_session_push(yk_session *session, size_t tensor, const void *values, bool *filled,
                          yk_error *err) {
    if (!has_pushes(session))
        return yk_fail(err, YK_BAD_INPUT, "check the task's kind", "this task takes no pushes");
    if (is_probing(session)) return YK_OK;
    YK_TRY(begin_pushing(session, err));
    if (session->errands[0].task.kind == YK_TASK_TRAIN && yk_session_freezes(session, tensor))
        return YK_OK;
    if (is_local(session)) return yk_local_push(session->local, tensor, values, err);
    return yk_outbox_put(session->outbox, tensor, values, filled, err);
}

/* However many steps a worker takes in a round, they run through the round's part of the schedule.
 */
static void step_locally(yk_session *session) {
    const yk_errand *errand = &session->errands[0];
    const yk_steps steps = errand->assignment.steps;
    const uint64_t step = steps.last - steps.earlier +
                          (1 + steps.earlier) * errand->done / errand->assignment.share.count;
    yk_local_step(session->local, step, session->weight, errand->task.count);
}

static void end_errand(yk_session *session) {
    session->done = session->errands[0];
    session->has_report = true;
    memmove(session->errands, session->errands + 1, --session->errand_count * sizeof(yk_errand));
}

yk_status yk_session_finish(yk_session *session, const yk_totals *totals, double seconds,
                            yk_error *err) {
    yk_errand *errand = &session->errands[0];
    if (errand->task.kind == YK_TASK_FINAL)
        return yk_fail(err, YK_FINISHED, "", "the job has finished");
    if (has_pushes(session) && !is_probing(session)) {
        YK_TRY(begin_pushing(session, err));
        if (is_local(session)) step_locally(session);
        else YK_TRY(yk_outbox_seal(session->outbox, err));
    }
    errand->report.totals.loss += totals->loss;
    errand->report.totals.correct += totals->correct;
    errand->report.totals.data_s += totals->data_s;
    errand->report.weight += session->weight;
    errand->report.seconds += seconds;
    session->in_hand = false;
    if (go_on(session, errand)) return YK_OK;
    session->unsent = is_local(session) ? session->roster->chunks.count : 0;
    if (session->unsent > 0)
        return yk_outbox_begin(session->outbox, &errand->assignment, errand->report.weight, err);
    end_errand(session);
    return YK_OK;
}

bool yk_session_hand_in(yk_session *session) {
    if (session->unsent == 0) return false;
    const yk_errand *errand = &session->errands[0];
    const yk_range samples =
        yk_timeline_samples(&session->timeline, errand->assignment.steps, errand->assignment.share);
    const size_t chunk = session->roster->chunks.count - session->unsent--;
    yk_error none; /* Only a seed can fail to be sealed. */
    yk_local_hand_in(session->local, chunk, pulled(session, chunk), errand->report.weight,
                     samples.count, session->outbox);
    if (session->unsent == 0 && yk_outbox_seal(session->outbox, &none) == YK_OK)
        end_errand(session);
    return true;
}
