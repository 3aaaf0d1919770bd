#include "server/lead/cluster/recovery.h"

#include <inttypes.h>

#include "base/catalog.h"
#include "server/lead/actions.h"
#include "server/lead/balance/link_measurement.h"
#include "server/lead/cluster/job_model.h"
#include "server/lead/copies.h"
#include "server/lead/member_table.h"
#include "server/lead/queries.h"
#include "server/lead/steps/checkpoint_saving.h"
#include "server/lead/steps/interlude.h"
#include "server/lead/steps/snapshot_schedule.h"

/* How long a member of an earlier lead's job may take to notice a new lead at the same address. */
enum { RECONNECT_MS = 1000 };

#define EACH_OFFER(m, lead) EACH_SERVER(m, lead) if ((m)->holdings != NULL)

static yk_status copy_bytes(const void *bytes, size_t size, const void **out, yk_error *err) {
    char *copy = NULL;
    YK_TRY(YK_NEW(copy, size, err));
    *out = size > 0 ? memcpy(copy, bytes, size) : copy;
    return YK_OK;
}

yk_status yk_recovery_handle_holdings(yk_lead *lead, member *server, const yk_holdings *sent,
                                      yk_error *err) {
    if (server->role != SPARE_SERVER || server->has_reported_holdings) return YK_OK;
    server->has_reported_holdings = true;
    if (sent == NULL || !(lead->has_started || lead->config.may_take_over)) return YK_OK;
    yk_link_measurement_remember(lead, server->host, sent->link_bytes_per_s);
    YK_TRY(YK_NEW(server->holdings, 1, err));
    yk_holdings *own = server->holdings;
    *own = (yk_holdings){sent->state,
                         {.chunk_count = sent->model.chunk_count, .interval = sent->state.interval},
                         .next = sent->next,
                         .hold = sent->hold,
                         .metrics_offset = sent->metrics_offset,
                         .metrics.size = sent->metrics.size};
    YK_TRY(yk_catalog_copy(sent->model.catalog, (yk_catalog **)&own->model.catalog, err));
    YK_TRY(copy_bytes(sent->model.chunks, sent->model.chunk_count * sizeof *sent->model.chunks,
                      (const void **)&own->model.chunks, err));
    YK_TRY(
        copy_bytes(sent->metrics.data, sent->metrics.size, (const void **)&own->metrics.data, err));
    YK_TRY(yk_bitset_init_copy(&own->chunks, &sent->chunks, err));
    return yk_bitset_init_copy(&own->snapshot_chunks, &sent->snapshot_chunks, err);
}

/* If both holders of a chunk have gone silent at once, it may be the lead that was cut off, so it
 * waits for them before it goes back. They wait `cluster.lead_timeout` for it. That wait is shorter
 * if the lead hears some other host. */
void yk_recovery_handle_loss(yk_lead *lead, yk_reason why) {
    const yk_cluster_config *cluster = &lead->job->cluster;
    bool hears_others = false;
    EACH_MEMBER(m, lead)
    hears_others |=
        m->host != 0 && lead->now_ms - m->liveness.received_ms < cluster->timeout_ms / 2;
    if (why.status == YK_TIMEOUT && lead->plan.has_backups && !lead->plan.are_backups_on_one_host)
        lead->recovery.until_ms =
            lead->now_ms + (hears_others ? cluster->timeout_ms : cluster->lead_timeout_ms);
}

static bool has_version(const yk_holdings *h, yk_commit_origin origin, uint64_t version,
                        size_t chunk_count) {
    const uint64_t confirmed = h->state.position.version;
    return h->model.chunk_count == chunk_count &&
           ((version == confirmed && yk_commit_origin_equal(h->state.origin, origin)) ||
            (version == confirmed + 1 && yk_commit_origin_equal(h->next, origin)));
}

/* Skipped steps leave the version as it is. If they began a stage, the job has reset the
 * optimizer's state since a server that was away last heard of it. */
static bool has_missed_a_stage(const yk_lead *lead, const yk_holdings *h) {
    const yk_training_progress *theirs = &h->state.position, *own = &lead->position;
    return lead->has_started && theirs->version == own->version &&
           yk_batching_stage(&lead->batching, theirs->step) !=
               yk_batching_stage(&lead->batching, own->step);
}

/* Credits the joining servers with the chunks that they have of the lead's version and snapshot. */
static yk_status count_offers(yk_lead *lead, yk_error *err) {
    YK_TRY(yk_copies_allocate(lead, err));
    EACH_OFFER(m, lead) {
        const yk_holdings *h = m->holdings;
        if (lead->is_filling || has_missed_a_stage(lead, h) ||
            !has_version(h, lead->origin, lead->position.version, lead->chunk_count))
            continue;
        yk_bitset_copy(&m->chunks.held, &h->chunks);
        if (h->hold != 0 && h->hold == lead->snapshot.label.hold)
            yk_bitset_copy(&m->chunks.in_snapshot, &h->snapshot_chunks);
    }
    return YK_OK;
}

/* Whether the servers have every chunk of the candidate's version or, unless `hold` is 0, of that
 * snapshot. */
static bool is_complete(yk_lead *lead, const yk_holdings *candidate, uint64_t hold) {
    for (size_t w = 0; w < candidate->chunks.word_count; w++) {
        uint64_t word = 0;
        EACH_OFFER(m, lead) {
            const yk_holdings *h = m->holdings;
            if (!has_version(h, candidate->state.origin, candidate->state.position.version,
                             candidate->model.chunk_count))
                continue;
            if (hold == 0) word |= h->chunks.words[w];
            else if (h->hold == hold) word |= h->snapshot_chunks.words[w];
        }
        if ((size_t)__builtin_popcountll(word) < YK_MIN(candidate->model.chunk_count - 64 * w, 64))
            return false;
    }
    return true;
}

static bool is_of_this_run(const yk_lead *lead, const yk_holdings *candidate) {
    const yk_training_progress *theirs = &candidate->state.position, *saved = &lead->saved;
    yk_error ignored;
    if (lead->catalog != NULL &&
        (candidate->model.chunk_count != lead->chunk_count ||
         yk_catalog_compare(candidate->model.catalog, lead->catalog, &ignored) != YK_OK))
        return false;
    return (saved->run == 0 || saved->run == theirs->run) && theirs->step >= saved->step &&
           theirs->version >= saved->version;
}

/* The order of the states that one lead has sent, and then the length of the metrics that come with
 * them. */
static bool is_further(const yk_holdings *a, const yk_holdings *b) {
    const uint64_t ranks[2][4] = {
        {a->state.position.step, a->state.position.is_validated, a->state.number, a->metrics.size},
        {b->state.position.step, b->state.position.is_validated, b->state.number, b->metrics.size}};
    size_t i = 0;
    while (i + 1 < YK_COUNT(ranks[0]) && ranks[0][i] == ranks[1][i]) i++;
    return ranks[0][i] > ranks[1][i];
}

/* A replaced lead may have found a best model, written it on its own host and trained on. The job's
 * folder has the best models only from before its newest checkpoint. That checkpoint's own can be
 * restored from it, if it is here. */
static bool has_lost_its_best(yk_lead *lead, const yk_holdings *offer) {
    const yk_lead_state *state = &offer->state;
    const yk_snapshot_label *snapshot = &state->snapshot;
    const uint64_t best_step = state->position.best.step;
    if (lead->config.has_resident || best_step <= lead->saved.step ||
        best_step < lead->config.withheld_step || state->is_best_due)
        return false;
    return !snapshot->is_best || snapshot->hold == 0 ||
           (snapshot->position.version != state->position.version &&
            !is_complete(lead, offer, snapshot->hold));
}

/* Returns the furthest state whose chunks are all there, or NULL. */
static const yk_holdings *best_offer(yk_lead *lead) {
    const yk_holdings *best = NULL;
    EACH_OFFER(m, lead) {
        if ((best == NULL || is_further(m->holdings, best)) &&
            !has_lost_its_best(lead, m->holdings) && is_of_this_run(lead, m->holdings) &&
            is_complete(lead, m->holdings, 0))
            best = m->holdings;
    }
    return best;
}

/* The best weights are written again, because the earlier lead's disk may be gone. */
static void take_over_snapshot(yk_lead *lead) {
    yk_snapshot_label *label = &lead->snapshot.label;
    if (!label->is_best) label->hold = 0;
    if (!yk_snapshots_recover(lead)) {
        yk_lead_note(lead,
                     "warning: best.safetensors may be from before step %" PRIu64
                     ", if the earlier lead had not written it",
                     label->position.step);
        label->hold = 0;
    }
    if (label->hold != 0 && label->position.step < lead->saved.step) label->hold = 0;
    if (label->hold != 0) yk_checkpoint_saving_request(lead);
    else lead->snapshot.is_due |= lead->saved.version == 0;
}

static yk_status take_over(yk_lead *lead, const yk_holdings *offer, yk_error *err) {
    const yk_lead_state *state = &offer->state;
    YK_TRY(yk_job_model_adopt(lead, &offer->model, err));
    if (state->position.step > lead->batching.steps)
        return yk_fail_protocol(err, "a server's copy of the lead's state is past the job's end");
    lead->batching.interval = state->interval;
    lead->position = state->position;
    lead->origin = state->origin;
    lead->plan.lineage = state->lineage;
    lead->plan.has_backups = state->has_backups;
    lead->scored_nan = state->scored_nan;
    lead->snapshot.label = state->snapshot;
    lead->snapshot.is_due = lead->snapshot.is_best_due = state->is_best_due;
    lead->confirmation.number = state->number;
    memcpy(lead->interlude.known, state->validations, sizeof state->validations);
    lead->is_filling = false;
    YK_TRY(count_offers(lead, err));
    take_over_snapshot(lead);
    yk_lead_note(lead, "taking the job over from its servers, after step %" PRIu64,
                 state->position.step);
    yk_lead_act(lead,
                (yk_lead_action){YK_ACTION_TAKE_OVER, .take_over = {offer, lead->batching.steps}});
    return YK_OK;
}

static size_t count_staying(yk_lead *lead) {
    size_t count = 0;
    EACH_SERVER(m, lead) count += !m->is_retiring;
    return count;
}

static bool has_resident_if_any(yk_lead *lead) {
    EACH_SERVER(m, lead) if (m->is_resident) return true;
    return !lead->config.has_resident;
}

static bool has_wanted_members(yk_lead *lead) {
    const yk_cluster_config *wanted = &lead->job->cluster;
    return count_staying(lead) >= (size_t)wanted->servers &&
           yk_members_count(lead, WORKER) >= (size_t)wanted->min_workers;
}

/* The earlier lead's own server is presumed lost. The others get `cluster.timeout` to find this
 * lead, from the first sign that there are any. A supervisor has counted them in `cluster.servers`.
 */
static bool awaits_earlier_servers(yk_lead *lead, bool has_offer) {
    size_t offers = 0, known = lead->recovery.known_servers;
    EACH_OFFER(m, lead) {
        offers++;
        known = YK_MAX(known, m->holdings->state.server_count);
    }
    if (!lead->config.may_take_over) return false;
    if (known == 0)
        return !lead->config.is_supervised && lead->now_ms - lead->created_ms < RECONNECT_MS;
    if (lead->recovery.until_ms == 0)
        lead->recovery.until_ms = lead->now_ms + lead->job->cluster.timeout_ms;
    if (lead->now_ms >= lead->recovery.until_ms) return false;
    return offers + (has_offer || lead->config.has_resident) < known ||
           (has_offer && !has_wanted_members(lead));
}

static yk_status decide_start(yk_lead *lead, yk_recovery *out, yk_error *err) {
    const yk_holdings *offer = best_offer(lead);
    if (!has_resident_if_any(lead) || awaits_earlier_servers(lead, offer != NULL)) return YK_OK;
    if (offer != NULL) {
        *out = YK_RECOVERY_KEEPS_CHUNKS;
        return take_over(lead, offer, err);
    }
    if (has_wanted_members(lead)) *out = YK_RECOVERY_FILLS;
    return YK_OK;
}

/* A validation changes no weights. If the checkpoint is of the step that was validated, the job
 * keeps the validation, because a script would not repeat it. If the checkpoint holds the best
 * weights and best.safetensors does not, the job writes that file before it may end. */
static void roll_back(yk_lead *lead) {
    const yk_training_progress *p = &lead->position, *saved = &lead->saved;
    const bool has_same_weights = p->step == saved->step && p->version == saved->version;
    const bool is_best_unwritten =
        lead->snapshot.is_best_due || (lead->snapshot.label.is_best && !lead->save.has_best);
    const bool has_server = count_staying(lead) > 0;
    if (p->step > saved->step)
        yk_lead_note(lead, "going back from step %" PRIu64 " to the checkpoint of step %" PRIu64,
                     p->step, saved->step);
    lead->snapshot.label = (yk_snapshot_label){0};
    lead->save.is_pending = false;
    if (!has_same_weights || !has_server) {
        yk_interlude_forget(lead);
        lead->position = lead->saved;
    }
    lead->snapshot.is_best_due =
        has_server && is_best_unwritten && p->best.exists && p->best.step == p->step;
    lead->snapshot.is_due = lead->snapshot.is_best_due || !yk_lead_has_current_snapshot(lead);
    lead->is_filling = true;
}

static yk_status decide_continuation(yk_lead *lead, yk_recovery *out, yk_error *err) {
    YK_TRY(count_offers(lead, err));
    const bool has_chunks = !lead->is_filling && yk_copies_cover_model(lead);
    if (has_chunks && yk_snapshots_recover(lead)) {
        lead->recovery.until_ms = 0;
        *out = YK_RECOVERY_KEEPS_CHUNKS;
        return YK_OK;
    }
    /* A cancelled write may yet succeed, and give a newer checkpoint to go back to. */
    if (lead->snapshot.state == WRITING ||
        (!lead->is_filling && !lead->is_stopping && lead->now_ms < lead->recovery.until_ms))
        return YK_OK;
    lead->snapshot.state = IDLE;
    roll_back(lead);
    if (count_staying(lead) > 0) *out = YK_RECOVERY_FILLS;
    return YK_OK;
}

yk_status yk_recovery_decide(yk_lead *lead, yk_recovery *out, yk_error *err) {
    *out = YK_RECOVERY_WAITS;
    EACH_SERVER(m, lead) if (!m->has_reported_holdings) return YK_OK;
    return lead->has_started ? decide_continuation(lead, out, err) : decide_start(lead, out, err);
}
