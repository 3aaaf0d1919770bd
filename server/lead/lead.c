/* The lead's phases and deadlines. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/text.h"
#include "server/lead/state.h"

enum { QUIET_WAIT_MS = 3000 }; /* A longer wait for processes to join is worth a note. */

yk_status yk_lead_create(const yk_lead_config *config, int64_t now_ms, yk_lead **out,
                         yk_error *err) {
    yk_lead *lead = NULL;
    YK_TRY(YK_NEW(lead, 1, err));
    lead->config = *config;
    lead->job = config->job;
    lead->now_ms = now_ms;
    yk_lead_wait(lead, lead->job->cluster.join_timeout_ms);
    *out = lead;
    return YK_OK;
}

void yk_lead_destroy(yk_lead *lead) {
    if (lead == NULL) return;
    yk_free(lead->catalog);
    yk_free(lead->chunk_bytes);
    yk_free(lead->owners);
    yk_free(lead);
}

void yk_lead_act(yk_lead *lead, yk_lead_action action) {
    action.moment = lead->moment;
    lead->config.actor(lead->config.context, &action);
}

void yk_lead_tell(yk_lead *lead, member *to, yk_lead_action action) {
    action.peer = to->peer;
    to->told = lead->moment;
    to->pulse.sent_ms = lead->now_ms;
    yk_lead_act(lead, action);
}

void yk_lead_note(yk_lead *lead, const char *format, ...) {
    char text[sizeof(yk_error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    yk_lead_act(lead, (yk_lead_action){YK_ACTION_NOTE, .text = text});
}

void yk_lead_wait(yk_lead *lead, int64_t timeout_ms) {
    lead->patience = yk_pulse_start(timeout_ms, lead->now_ms);
}

void yk_lead_end(yk_lead *lead, yk_status status, const yk_error *why) {
    yk_error theirs = {.cause = "the job has finished"};
    if (status != YK_OK) yk_error_set(&theirs, why->remedy, "the job has ended: %s", why->cause);
    const yk_reason told = {status == YK_OK ? YK_FINISHED : YK_JOB_FAILED, &theirs};
    EACH_MEMBER(m, lead) yk_lead_tell(lead, m, (yk_lead_action){YK_ACTION_STOP, .why = told});
    lead->phase = ENDED;
    yk_lead_act(lead, (yk_lead_action){YK_ACTION_END, .why = {status, why}});
}

static yk_phrase attendance(const yk_lead *lead) {
    yk_phrase phrase = {""};
    YK_APPEND(phrase.text, "%zu of %s and %zu of %s", yk_members_count(lead, SERVER),
              yk_count_phrase((uint64_t)lead->job->cluster.servers, "server").text,
              yk_members_count(lead, WORKER),
              yk_count_phrase((uint64_t)lead->job->cluster.min_workers, "worker").text);
    return phrase;
}

static void explain_stall(yk_lead *lead, yk_error *why) {
    static const char join[] = "start the rest with --join, or raise `cluster.join_timeout`";
    const yk_phrase waited = yk_duration_phrase(lead->patience.timeout_ms);
    if (lead->phase == GATHERING) {
        yk_error_set(why, join, "only %s were ready after %s", attendance(lead).text, waited.text);
    } else if (lead->phase == FINISHING) {
        yk_error_set(why, "raise `cluster.step_timeout`", "the model was not saved within %s",
                     waited.text);
    } else if (lead->announced == 0) {
        yk_error_set(why, join, "no worker has joined for %s", waited.text);
    } else {
        yk_error_set(why, "see their logs, or raise `cluster.step_timeout`",
                     "step %" PRIu64 " has waited %s for", lead->front.step, waited.text);
        EACH_MEMBER(m, lead) if (yk_rounds_await(lead, m)) YK_APPEND(why->cause, " %s", m->name);
    }
}

static void check_deadlines(yk_lead *lead) {
    yk_members_check_pulses(lead);
    if (lead->phase == ENDED) return;
    if (lead->phase == GATHERING && !lead->said_waiting &&
        lead->now_ms - lead->patience.heard_ms > QUIET_WAIT_MS) {
        yk_lead_note(lead, "waiting to start: %s are ready", attendance(lead).text);
        lead->said_waiting = true;
    }
    if (!yk_pulse_has_stopped(&lead->patience, lead->now_ms)) return;
    if (lead->saved) { /* The model is safe: a worker that will not leave is no reason to fail. */
        yk_rounds_conclude(lead);
        return;
    }
    yk_error why;
    explain_stall(lead, &why);
    yk_lead_end(lead, YK_TIMEOUT, &why);
}

static void turn_away_stranger(yk_lead *lead, uint64_t peer) {
    static const yk_error why = {
        .cause = "the lead has dropped this process, which was silent or lost its connection",
        .remedy = "start it again, and raise `cluster.timeout` if this keeps happening"};
    yk_lead_act(lead, (yk_lead_action){YK_ACTION_STOP, peer, .why = {YK_JOB_FAILED, &why}});
}

static void hear_from_peer(yk_lead *lead, const yk_lead_event *event) {
    member *from = yk_members_find(lead, event->peer);
    if (from == NULL) {
        if (event->kind == YK_EVENT_JOIN) yk_members_join(lead, event);
        else if (event->kind != YK_EVENT_LEAVE) turn_away_stranger(lead, event->peer);
        return;
    }
    from->pulse.heard_ms = lead->now_ms;
    switch (event->kind) {
    case YK_EVENT_DECLARE: yk_members_declare(lead, from, event); break;
    case YK_EVENT_REPORT: yk_rounds_report(lead, from, event); break;
    case YK_EVENT_PROGRESS: yk_rounds_progress(lead, from, event); break;
    case YK_EVENT_LEAVE: yk_members_drop(lead, from, event->why); break;
    default: break;
    }
}

/* Whatever the event was, do all that has become possible, and tell whoever is behind. */
static void move_on(yk_lead *lead) {
    if (lead->phase == GATHERING) yk_members_start_if_enough(lead);
    if (lead->phase == RUNNING) yk_rounds_advance(lead);
    if (lead->phase == FINISHING && lead->saved && yk_members_count(lead, WORKER) == 0)
        yk_rounds_conclude(lead);
    if (lead->phase == ENDED) return;
    EACH_MEMBER(m, lead) {
        const bool is_behind =
            m->role != LOADING_WORKER && yk_moment_is_after(lead->moment, m->told);
        if (is_behind || yk_pulse_is_due(&m->pulse, lead->now_ms))
            yk_lead_tell(lead, m, (yk_lead_action){.kind = YK_ACTION_BEAT});
    }
}

void yk_lead_handle(yk_lead *lead, const yk_lead_event *event) {
    if (lead->phase == ENDED) return;
    lead->now_ms = event->now_ms;
    switch (event->kind) {
    case YK_EVENT_TICK: check_deadlines(lead); break;
    case YK_EVENT_SAVED: lead->saved = true; break;
    case YK_EVENT_FAIL: yk_lead_end(lead, event->why.status, event->why.error); break;
    default: hear_from_peer(lead, event);
    }
    move_on(lead);
}
