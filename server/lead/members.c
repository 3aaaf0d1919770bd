/* Who is in the job: joining, declaring a model, and leaving. */
#include <string.h>

#include "base/catalog.h"
#include "base/memory.h"
#include "base/text.h"
#include "server/lead/placement.h"
#include "server/lead/state.h"

member *yk_members_find(yk_lead *lead, uint64_t peer) {
    EACH_MEMBER(m, lead) if (m->peer == peer) return m;
    return NULL;
}

size_t yk_members_count(const yk_lead *lead, int role) {
    size_t count = 0;
    for (size_t i = 0; i < lead->member_count; i++) count += (int)lead->members[i].role == role;
    return count;
}

static void remove_member(yk_lead *lead, member *gone) {
    const member *end = lead->members + lead->member_count--;
    memmove(gone, gone + 1, (size_t)(end - gone - 1) * sizeof *gone);
}

static void refuse(yk_lead *lead, uint64_t peer, const char *name, yk_reason why) {
    if (why.status != YK_FINISHED)
        yk_lead_note(lead, "turned %.*s away: %s", YK_MAX_NAME_BYTES, name, why.error->cause);
    yk_lead_act(lead, (yk_lead_action){YK_ACTION_STOP, peer, .why = why});
}

static bool has_seat_for_server(yk_lead *lead, bool is_resident) {
    int64_t alike = 0; /* One seat is kept for the lead's own server. */
    EACH_MEMBER(m, lead) alike += m->role == SERVER && m->is_resident == is_resident;
    return alike < (is_resident ? 1 : lead->job->cluster.servers - 1);
}

static yk_status check_join(yk_lead *lead, const yk_lead_event *event, yk_error *err) {
    const size_t length = strlen(event->join.name);
    if (lead->phase == FINISHING) return yk_fail(err, YK_FINISHED, "", "the job has finished");
    if (length == 0 || length > YK_MAX_NAME_BYTES || !yk_is_plain_text(event->join.name))
        return yk_fail(err, YK_BAD_INPUT, "give another with --name",
                       "a name must be 1 to %d bytes of plain UTF-8", YK_MAX_NAME_BYTES);
    if (event->join.is_server && !has_seat_for_server(lead, event->join.is_resident))
        return yk_fail(err, YK_JOB_FAILED, "start the job with a higher `cluster.servers`",
                       "the job already has its %s",
                       yk_count_phrase((uint64_t)lead->job->cluster.servers, "server").text);
    if (!event->join.is_server &&
        lead->member_count - yk_members_count(lead, SERVER) == YK_MAX_WORKERS)
        return yk_fail(err, YK_JOB_FAILED, "", "the job has the most workers that it can: %d",
                       YK_MAX_WORKERS);
    return YK_OK;
}

static bool is_name_taken(yk_lead *lead, const char *name) {
    EACH_MEMBER(m, lead) if (strcmp(m->name, name) == 0) return true;
    return false;
}

void yk_members_join(yk_lead *lead, const yk_lead_event *event) {
    yk_error err;
    const yk_status status = check_join(lead, event, &err);
    if (status != YK_OK) {
        refuse(lead, event->peer, event->join.name, (yk_reason){status, &err});
        return;
    }
    member joined = {
        .peer = event->peer,
        .role = event->join.is_server ? SERVER : LOADING_WORKER,
        .pulse = yk_pulse_start(lead->job->cluster.timeout_ms, lead->now_ms),
        .is_resident = event->join.is_resident,
        .address = event->join.address,
    };
    YK_COPY_TEXT(joined.name, event->join.name);
    for (int copy = 2; is_name_taken(lead, joined.name); copy++) {
        YK_COPY_TEXT(joined.name, event->join.name);
        YK_APPEND(joined.name, "-%d", copy);
    }
    member *m = &lead->members[lead->member_count++];
    *m = joined;
    yk_lead_tell(lead, m, (yk_lead_action){YK_ACTION_WELCOME, .name = m->name});
}

/* Until the job starts, the model is that of the workers who are waiting for it. */
static yk_status adopt_model(yk_lead *lead, const yk_lead_event *event, yk_error *err) {
    YK_TRY(yk_timeline_make(lead->job, event->declare.catalog, &lead->timeline, err));
    yk_free(lead->catalog);
    yk_free(lead->chunk_bytes);
    yk_free(lead->owners);
    lead->catalog = NULL;
    lead->owners = NULL;
    lead->chunk_count = event->declare.chunk_count;
    YK_TRY(YK_NEW(lead->chunk_bytes, lead->chunk_count, err));
    YK_TRY(YK_NEW(lead->owners, lead->chunk_count, err));
    memcpy(lead->chunk_bytes, event->declare.chunk_bytes, lead->chunk_count * sizeof(size_t));
    return yk_catalog_copy(event->declare.catalog, &lead->catalog, err);
}

static yk_status check_declaration(yk_lead *lead, const yk_lead_event *event, yk_error *err) {
    if (lead->phase == FINISHING) return yk_fail(err, YK_FINISHED, "", "the job has finished");
    if (lead->phase == GATHERING && yk_members_count(lead, WORKER) == 0)
        return adopt_model(lead, event, err);
    return yk_catalog_compare(lead->catalog, event->declare.catalog, err);
}

void yk_members_declare(yk_lead *lead, member *worker, const yk_lead_event *event) {
    if (worker->role != LOADING_WORKER) return;
    yk_error err;
    const yk_status status = check_declaration(lead, event, &err);
    if (status != YK_OK) {
        refuse(lead, worker->peer, worker->name, (yk_reason){status, &err});
        remove_member(lead, worker);
        return;
    }
    worker->role = WORKER;
    if (lead->phase != RUNNING) return;
    yk_lead_note(lead, "worker %s joined", worker->name);
    yk_lead_tell(lead, worker, (yk_lead_action){.kind = YK_ACTION_ROSTER});
}

void yk_members_start_if_enough(yk_lead *lead) {
    const size_t servers = yk_members_count(lead, SERVER), workers = yk_members_count(lead, WORKER);
    const yk_cluster_config *wanted = &lead->job->cluster;
    if (servers < (size_t)wanted->servers || workers < (size_t)wanted->min_workers) return;

    size_t index = 0;
    EACH_MEMBER(m, lead) if (m->role == SERVER) lead->servers[index++] = m->address;
    yk_place_chunks(lead->chunk_bytes, lead->chunk_count, servers, lead->owners);
    lead->phase = RUNNING;
    const yk_start start = {
        .catalog = lead->catalog,
        .timeline = &lead->timeline,
        .servers = lead->servers,
        .owners = lead->owners,
        .server_count = servers,
        .worker_count = workers,
        .chunk_count = lead->chunk_count,
    };
    yk_lead_act(lead, (yk_lead_action){YK_ACTION_START, .start = start});
    index = 0;
    EACH_MEMBER(m, lead) {
        const yk_lead_action roster = {YK_ACTION_ROSTER,
                                       .server_index = m->role == SERVER ? index++ : 0};
        if (m->role != LOADING_WORKER) yk_lead_tell(lead, m, roster);
    }
}

/* Whether the job can go on, or hope to, without a member that has just been removed. */
static bool can_spare(const yk_lead *lead, const member *was) {
    if (lead->phase == GATHERING) return !was->is_resident && !lead->config.is_supervised;
    if (was->role == SERVER) return false;
    return !lead->config.is_supervised || yk_members_count(lead, WORKER) > 0;
}

static void end_for_loss(yk_lead *lead, const member *was, yk_reason why) {
    const char *remedy = why.error->remedy[0] != '\0' ? why.error->remedy : "start the job again";
    yk_error err;
    if (why.status == YK_BAD_INPUT)
        yk_error_set(&err, remedy, "%s: %s", was->name, why.error->cause);
    else
        yk_error_set(&err, remedy, "cannot go on without %s %s: %s",
                     was->role == SERVER ? "server" : "worker", was->name, why.error->cause);
    yk_lead_end(lead, why.status == YK_BAD_INPUT ? YK_BAD_INPUT : YK_JOB_FAILED, &err);
}

void yk_members_drop(yk_lead *lead, member *gone, yk_reason why) {
    const member was = *gone;
    const bool held_work = was.role == WORKER && yk_rounds_involve(lead, gone);
    remove_member(lead, gone);
    if (lead->phase == FINISHING && (was.role != SERVER || lead->saved)) return;
    if (!can_spare(lead, &was)) {
        end_for_loss(lead, &was, why);
        return;
    }
    yk_lead_note(lead, "%s %s left: %s", was.role == SERVER ? "server" : "worker", was.name,
                 why.error->cause);
    if (held_work) yk_rounds_abort(lead);
    if (lead->phase == RUNNING && was.role == WORKER && yk_members_count(lead, WORKER) == 0) {
        yk_lead_wait(lead, lead->job->cluster.join_timeout_ms);
        yk_lead_note(lead, "no worker is left; waiting up to %s for one to join",
                     yk_duration_phrase(lead->patience.timeout_ms).text);
    }
}

void yk_members_check_pulses(yk_lead *lead) {
    for (size_t i = lead->member_count; i-- > 0 && lead->phase != ENDED;) {
        if (!yk_pulse_has_stopped(&lead->members[i].pulse, lead->now_ms)) continue;
        yk_error why;
        yk_error_set(&why, "", "silent for %s",
                     yk_duration_phrase(lead->job->cluster.timeout_ms).text);
        yk_members_drop(lead, &lead->members[i], (yk_reason){YK_TIMEOUT, &why});
    }
}
