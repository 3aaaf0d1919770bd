#include "worker/client/session.h"

#include <string.h>

#include "base/random.h"

static void assert_consistent(const yk_session *session) {
    YK_ASSERT(session->active_count <= YK_COUNT(session->active_assignments));
    if (session->has_current_task)
        YK_ASSERT(session->active_count > 0 && session->push_queue != NULL &&
                  session->unflushed_chunks == 0);
    if (session->unflushed_chunks > 0)
        YK_ASSERT(session->active_count > 0 && session->local != NULL);
}

/* Nothing computed on uncommitted weights may leave the worker. */
static void assert_may_send(const yk_session *session) {
    YK_ASSERT(session->has_current_task && !session->has_report);
    YK_ASSERT(session->commit_id.version >= session->active_assignments[0].min_version);
}

yk_status yk_session_start(yk_session *session, const yk_job *job, const yk_shard_map *shard_map,
                           yk_commit_id commit_id, yk_error *err) {
    yk_session_withdraw(session);
    yk_session_free(session);
    session->commit_id = commit_id;
    session->job = job;
    session->shard_map = shard_map;
    YK_TRY(yk_batching_make(job, shard_map->catalog, &session->batching, err));
    session->batching.lr_reductions = shard_map->lr_reductions;
    if (job->sync.mode != YK_LOCAL) return YK_OK;
    return yk_local_sgd_create(job, shard_map, &session->batching, &session->local, err);
}

yk_status yk_session_use_buffers(yk_session *session, yk_error *err) {
    YK_ASSERT(session->host_weights != NULL && session->push_queue == NULL);
    session->discard_count = yk_host_weights_discard_count(session->host_weights);
    return yk_push_queue_create(session->shard_map, &session->gradients, &session->push_queue, err);
}

void yk_session_withdraw(yk_session *session) {
    assert_consistent(session);
    if (session->push_queue != NULL) yk_push_queue_withdraw(session->push_queue);
    if (session->local != NULL) yk_local_sgd_abort(session->local);
    session->active_count = session->next_round = session->last_min_version =
        session->unflushed_chunks = 0;
    session->has_current_task = session->has_report = false;
}

void yk_session_free(yk_session *session) {
    YK_ASSERT(session->active_count == 0);
    yk_push_queue_destroy(session->push_queue);
    yk_local_sgd_destroy(session->local);
    yk_host_weights_release(session->host_weights);
    yk_gradient_buffer_free(&session->gradients);
    session->push_queue = NULL;
    session->local = NULL;
    session->host_weights = NULL;
    session->is_buffer_in_use = false;
}

void yk_session_advance(yk_session *session, yk_commit_id commit_id) {
    YK_ASSERT(session->shard_map != NULL);
    if (!yk_commit_id_is_after(commit_id, session->commit_id)) return;
    if (commit_id.attempt != session->commit_id.attempt) yk_session_withdraw(session);
    session->commit_id = commit_id;
}

static uint64_t share_units_of(const yk_task *task) {
    return task->kind == YK_TASK_TRAIN ? task->slices : task->count;
}

/* Returns false if the assignment has no more tasks. */
static bool advance_to_next_task(const yk_session *session, yk_active_assignment *active) {
    yk_assignment rest = active->assignment;
    active->done += share_units_of(&active->task);
    rest.share = (yk_range){rest.share.first + active->done, rest.share.count - active->done};
    return active->done > 0 && rest.share.count > 0 &&
           yk_batching_task(&session->batching, &rest, &active->task);
}

/* Within an attempt, rounds are assigned in order, and a probe only to a worker whose rounds have
 * all completed. A late probe would overwrite gradients that the gateway has yet to read. Records
 * the round if it is new. */
static bool is_duplicate(yk_session *session, const yk_assignment *assignment) {
    if (assignment->is_probe)
        return session->active_count > 0 || assignment->round < session->next_round;
    const uint64_t following = assignment->round + 1;
    if (following <= session->next_round || assignment->version < session->commit_id.version)
        return true;
    session->next_round = following;
    return false;
}

/* Only training may use stale weights, and never older ones than the previous round used. */
static uint64_t min_version_for(yk_session *session, const yk_assignment *assignment) {
    if (assignment->version == 0) return 0;
    const uint64_t lag = assignment->kind == YK_TASK_TRAIN ? session->batching.staleness : 0;
    const uint64_t oldest = assignment->version - YK_MIN(lag, assignment->version - 1);
    return session->last_min_version = YK_MAX(session->last_min_version, oldest);
}

yk_status yk_session_assign(yk_session *session, yk_commit_id commit_id,
                            const yk_assignment *assignment, const yk_figures *scores,
                            yk_error *err) {
    yk_session_advance(session, commit_id);
    if (commit_id.attempt != session->commit_id.attempt || is_duplicate(session, assignment))
        return YK_OK;
    yk_active_assignment active = {*assignment, min_version_for(session, assignment),
                                   .report = {assignment->round, .is_probe = assignment->is_probe}};
    if (assignment->kind == YK_TASK_INTERLUDE) active.scores = *scores;
    const bool reads_weights = assignment->kind != YK_TASK_SEED && !assignment->is_probe;
    if (session->active_count == YK_COUNT(session->active_assignments) ||
        reads_weights != (active.min_version > 0) ||
        !yk_batching_task(&session->batching, assignment, &active.task))
        return yk_fail_protocol(err, "the lead gave an assignment that is not within the job");
    session->active_assignments[session->active_count++] = active;
    assert_consistent(session);
    return YK_OK;
}

yk_wanted_versions yk_session_wanted_versions(const yk_session *session) {
    assert_consistent(session);
    yk_wanted_versions wants = {.count = 0};
    for (const yk_active_assignment *active = session->active_assignments;
         active < session->active_assignments + session->active_count; active++) {
        if (active->min_version > (wants.count > 0 ? wants.versions[wants.count - 1] : 0))
            wants.versions[wants.count++] = active->min_version;
        wants.link_bytes_per_s = active->assignment.link_bytes_per_s;
    }
    return wants;
}

const yk_active_assignment *yk_session_take_report(yk_session *session) {
    if (!session->has_report) return NULL;
    YK_ASSERT(session->unflushed_chunks == 0);
    session->has_report = false;
    return &session->finished;
}

/* Such a task is never begun. The lead withdraws it when the earlier steps are complete. */
static bool is_after_halt(const yk_session *session) {
    const yk_assignment *first = &session->active_assignments[0].assignment;
    return session->is_halted && first->kind == YK_TASK_TRAIN && !first->is_probe &&
           first->steps.last - first->steps.earlier > session->last_step;
}

void yk_session_halt(yk_session *session, uint64_t last_step) {
    session->last_step = session->is_halted ? YK_MIN(session->last_step, last_step) : last_step;
    session->is_halted = true;
    session->has_current_task &= !is_after_halt(session);
    assert_consistent(session);
}

const yk_task *yk_session_begin(yk_session *session) {
    YK_ASSERT(!session->has_current_task);
    if (session->push_queue == NULL || session->active_count == 0 ||
        session->unflushed_chunks > 0 || is_after_halt(session))
        return NULL;
    session->has_current_task = true;
    session->is_pushing = false;
    session->samples = session->active_assignments[0].task.count;
    session->weight = (double)session->samples;
    return &session->active_assignments[0].task;
}

bool yk_session_peek(const yk_session *session, yk_task *task) {
    assert_consistent(session);
    yk_active_assignment next = session->active_assignments[0];
    if (!session->has_current_task || !advance_to_next_task(session, &next)) {
        if (session->active_count <= (size_t)session->has_current_task) return false;
        next = session->active_assignments[session->has_current_task];
    }
    *task = next.task;
    return true;
}

static bool is_probing(const yk_session *session) {
    return session->active_assignments[0].assignment.is_probe;
}

static bool is_local(const yk_session *session) {
    return session->local != NULL && session->active_assignments[0].task.kind == YK_TASK_TRAIN &&
           !is_probing(session);
}

yk_lent_memory yk_session_retain_memory(const yk_session *session) {
    YK_ASSERT(session->has_current_task);
    return (yk_lent_memory){
        {yk_buffer_retain(yk_host_weights_buffers(session->host_weights)),
         yk_buffer_retain(session->gradients.changing),
         session->local != NULL ? yk_buffer_retain(yk_local_sgd_memory(session->local)) : NULL}};
}

static yk_wanted_weights wanted_weights(const yk_session *session) {
    const yk_active_assignment *active = &session->active_assignments[0];
    return (yk_wanted_weights){session->commit_id.attempt, active->min_version,
                               active->task.kind == YK_TASK_TRAIN &&
                                   session->batching.staleness > 0};
}

static const char *pulled_chunk(const yk_session *session, size_t chunk) {
    return yk_host_weights_address(session->host_weights,
                                   session->active_assignments[0].min_version, chunk);
}

static bool buffer_holds(yk_session *session, uint64_t buffer_version, const size_t *tensors,
                         size_t count) {
    const yk_chunks *chunks = &session->shard_map->chunks;
    const yk_wanted_weights wanted = wanted_weights(session);
    for (size_t i = 0; i < count; i++)
        YK_EACH_SEGMENT(segment, chunks, chunks->segments_of[tensors[i]]) {
            if (!yk_host_weights_holds(session->host_weights, wanted, buffer_version,
                                       segment->chunk))
                return false;
        }
    return true;
}

/* Finds which buffer of the host weights holds the tensors. A probe only measures time, so it takes
 * whatever values are there. */
static bool find_buffer(yk_session *session, const size_t *tensors, size_t count,
                        uint64_t *buffer_version) {
    const yk_wanted_weights wanted = wanted_weights(session);
    const bool takes_any = wanted.may_be_newer || is_probing(session);
    *buffer_version = takes_any ? yk_host_weights_committed(session->host_weights) : wanted.version;
    if (is_probing(session) || buffer_holds(session, *buffer_version, tensors, count)) return true;
    return takes_any && buffer_holds(session, ++*buffer_version, tensors, count);
}

static const char *address_of(yk_session *session, uint64_t buffer_version, size_t tensor) {
    const yk_chunks *chunks = &session->shard_map->chunks;
    const char *address = yk_host_weights_buffers(session->host_weights)->bytes;
    YK_EACH_SEGMENT(segment, chunks, chunks->segments_of[tensor]) {
        const char *chunk =
            yk_host_weights_address(session->host_weights, buffer_version, segment->chunk);
        if (is_local(session)) chunk = yk_local_sgd_weights(session->local, segment->chunk, chunk);
        if (segment->tensor_offset == 0) address = yk_segment_in(segment, chunk);
    }
    return address;
}

bool yk_session_weights(yk_session *session, const size_t *tensors, size_t count,
                        const void **addresses) {
    YK_ASSERT(session->has_current_task);
    uint64_t buffer_version = 0;
    if (!find_buffer(session, tensors, count, &buffer_version)) return false;
    for (size_t i = 0; i < count; i++)
        addresses[i] = address_of(session, buffer_version, tensors[i]);
    return true;
}

void yk_session_check_weights(yk_session *session) {
    YK_ASSERT(session->has_current_task);
    if (session->active_assignments[0].min_version > 0 &&
        !yk_host_weights_is_intact(session->host_weights, wanted_weights(session),
                                   session->discard_count))
        yk_session_withdraw(session);
}

static bool has_whole_version(yk_session *session) {
    const yk_wanted_weights wanted = wanted_weights(session);
    for (size_t chunk = 0; chunk < session->shard_map->chunks.count; chunk++)
        if (!yk_host_weights_holds(session->host_weights, wanted, wanted.version, chunk))
            return false;
    return true;
}

/* In a job whose gateway holds pushes until their commit, the commit also means that the gradient
 * buffer is free. */
bool yk_session_may_send(yk_session *session) {
    YK_ASSERT(session->has_current_task);
    if (session->commit_id.version < session->active_assignments[0].min_version ||
        session->has_report)
        return false;
    if (session->is_pushing) return true;
    if (is_local(session) && !has_whole_version(session)) return false;
    return !session->is_buffer_in_use &&
           yk_bitset_next(yk_push_queue_ready(session->push_queue), 0) == YK_NO_BIT;
}

static bool has_pushes(const yk_session *session) {
    return yk_task_changes_weights(session->active_assignments[0].task.kind);
}

static void begin_pushing(yk_session *session) {
    const yk_active_assignment *active = &session->active_assignments[0];
    yk_assignment part = active->assignment;
    if (session->is_pushing) return;
    YK_ASSERT(!session->is_buffer_in_use);
    part.share = (yk_range){part.share.first + active->done, active->task.slices};
    if (!is_local(session))
        yk_push_queue_begin(session->push_queue, &part, session->weight, &session->optimizer);
    /* Local steps are applied lazily, so apply the previous one to any chunk that this task did not
     * read. */
    for (size_t chunk = 0; is_local(session) && chunk < session->shard_map->chunks.count; chunk++)
        yk_local_sgd_weights(session->local, chunk, pulled_chunk(session, chunk));
    session->is_pushing = true;
}

bool yk_session_freezes(const yk_session *session, size_t tensor) {
    YK_ASSERT(tensor < session->shard_map->catalog->tensor_count);
    const yk_chunks *chunks = &session->shard_map->chunks;
    const yk_range segments = chunks->segments_of[tensor];
    return session->shard_map->catalog->tensors[tensor].role <= YK_COUNTER && segments.count > 0 &&
           chunks->at[chunks->segments[segments.first].chunk].frozen;
}

yk_status yk_session_push(yk_session *session, size_t tensor, yk_contribution contribution,
                          bool *filled, yk_error *err) {
    assert_may_send(session);
    if (!has_pushes(session))
        return yk_fail(err, YK_BAD_INPUT, "check the task's kind", "this task takes no pushes");
    if (is_probing(session)) return YK_OK;
    begin_pushing(session);
    if (session->active_assignments[0].task.kind == YK_TASK_TRAIN &&
        yk_session_freezes(session, tensor))
        return YK_OK;
    if (is_local(session))
        return yk_local_sgd_push(session->local, tensor, contribution.values, err);
    return yk_push_queue_put(session->push_queue, tensor, contribution, filled, err);
}

/* A worker's local steps, however many, are spread over the round's part of the schedule. */
static void step_locally(yk_session *session) {
    YK_ASSERT(is_local(session) && session->is_pushing);
    const yk_active_assignment *active = &session->active_assignments[0];
    const yk_steps steps = active->assignment.steps;
    const uint64_t step = steps.last - steps.earlier +
                          (1 + steps.earlier) * active->done / active->assignment.share.count;
    yk_local_sgd_step(session->local, step, session->weight, active->task.count,
                      &session->optimizer);
}

static void finish_assignment(yk_session *session) {
    YK_ASSERT(session->active_count > 0 && !session->has_current_task && !session->has_report);
    session->finished = session->active_assignments[0];
    session->has_report = true;
    memmove(session->active_assignments, session->active_assignments + 1,
            --session->active_count * sizeof(yk_active_assignment));
}

static uint64_t digest_of(const yk_optimizer_groups *optimizer) {
    uint64_t digest = 0;
    for (size_t i = 0; i < optimizer->group_count; i++) {
        const yk_hyperparameters *h = &optimizer->groups[i];
        /* The values are rounded, since hosts' math libraries may differ in the last bit. */
        const float values[] = {(float)h->lr,  (float)h->momentum,     (float)h->beta2,
                                (float)h->eps, (float)h->weight_decay, (float)h->nesterov};
        uint32_t bits[YK_COUNT(values)];
        memcpy(bits, values, sizeof bits);
        for (size_t j = 0; j < YK_COUNT(bits); j++) digest = yk_random(digest, bits[j]) | 1;
    }
    return digest;
}

yk_status yk_session_finish(yk_session *session, const yk_totals *totals, double seconds,
                            yk_error *err) {
    assert_may_send(session);
    yk_active_assignment *active = &session->active_assignments[0];
    if (active->task.kind == YK_TASK_FINAL)
        return yk_fail(err, YK_FINISHED, "", "the job has finished");
    if (has_pushes(session) && !is_probing(session)) {
        begin_pushing(session);
        if (is_local(session)) step_locally(session);
        else YK_TRY(yk_push_queue_seal(session->push_queue, err));
    }
    active->report.totals.loss += totals->loss;
    active->report.totals.correct += totals->correct;
    active->report.totals.data_s += totals->data_s;
    active->report.weight += session->weight;
    active->report.seconds += seconds;
    active->report.missing_samples += (int64_t)(active->task.count - session->samples);
    active->report.hyperparameter_digest = digest_of(&session->optimizer);
    if (session->optimizer.group_count > 0) active->report.lr = session->optimizer.groups[0].lr;
    session->has_current_task = false;
    if (advance_to_next_task(session, active)) return YK_OK;
    session->unflushed_chunks = is_local(session) ? session->shard_map->chunks.count : 0;
    if (session->unflushed_chunks > 0)
        yk_push_queue_begin(session->push_queue, &active->assignment, active->report.weight,
                            &(yk_optimizer_groups){0});
    else finish_assignment(session);
    return YK_OK;
}

bool yk_session_flush_local_chunk(yk_session *session) {
    if (session->unflushed_chunks == 0) return false;
    assert_consistent(session);
    const yk_active_assignment *active = &session->active_assignments[0];
    const yk_range samples =
        yk_batching_samples(&session->batching, active->assignment.steps, active->assignment.share);
    const size_t chunk = session->shard_map->chunks.count - session->unflushed_chunks--;
    yk_error ignored; /* Only a seed can fail to be sealed. */
    yk_local_sgd_end_round(session->local, chunk, pulled_chunk(session, chunk),
                           active->report.weight, samples.count, session->push_queue);
    if (session->unflushed_chunks == 0 &&
        yk_push_queue_seal(session->push_queue, &ignored) == YK_OK)
        finish_assignment(session);
    return true;
}
