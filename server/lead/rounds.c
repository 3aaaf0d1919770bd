/* What the job does: announcing rounds, and settling them in order. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "job/schedule.h"
#include "server/lead/state.h"

static job_round round_after(const yk_lead *lead, job_round round) {
    const bool validates = round.kind == YK_TASK_TRAIN &&
                           yk_timeline_validates_after(&lead->timeline, round.steps.last);
    round.number++;
    round.steps.earlier = 0;
    round.version += round.kind != YK_TASK_VALIDATE;
    if (validates) round.kind = YK_TASK_VALIDATE;
    else if (round.steps.last == lead->timeline.steps) round.kind = YK_TASK_FINAL;
    else
        round = (job_round){round.number, YK_TASK_TRAIN,
                            yk_timeline_round_from(&lead->timeline, round.steps.last + 1),
                            round.version};
    return round;
}

/* Out of patience, the job ends as if its last step had come. */
void yk_rounds_locate(yk_lead *lead) {
    const yk_position *p = &lead->position;
    const yk_metric watched = lead->job->early_stop.metric;
    const bool validated = p->is_validated || p->step == 0;
    const job_round settled = {lead->front.number,
                               validated ? YK_TASK_VALIDATE : YK_TASK_TRAIN,
                               {.last = p->step},
                               p->version - !validated};
    lead->front = p->version > 0 ? round_after(lead, settled) : (job_round){.kind = YK_TASK_SEED};
    if (watched == YK_NO_METRIC || p->best[watched].since < lead->job->early_stop.patience ||
        lead->front.kind != YK_TASK_TRAIN)
        return;
    yk_lead_note(lead, "stopping early: %s in a row have been no better",
                 yk_count_phrase((uint64_t)p->best[watched].since, "validation").text);
    lead->front = (job_round){lead->front.number, YK_TASK_FINAL, {.last = p->step}, p->version};
    yk_rounds_abort(lead);
}

/* The round in hand, and those that data is prefetched for. Local rounds are long, and shares
 * should not be fixed far ahead; in `async` mode, every team needs a next one. */
static size_t rounds_announced(const yk_lead *lead) {
    if (lead->job->sync.mode == YK_LOCAL) return 2;
    return 1 + lead->timeline.staleness + (size_t)YK_MAX(lead->arrangement.team_count, 2);
}

static void wait_for_front(yk_lead *lead) {
    yk_lead_wait(lead,
                 lead->job->cluster.step_timeout_ms * (int64_t)(1 + lead->front.steps.earlier));
}

static void announce(yk_lead *lead) {
    if (yk_members_count(lead, WORKER) == 0 || yk_links_hold_back(lead)) return;
    yk_arranging_review(lead);
    if (lead->arrangement.wants_move) return;
    if (lead->announced == 0) {
        wait_for_front(lead);
        lead->arrangement.settled_ms = lead->now_ms;
    }
    job_round round = lead->front;
    for (size_t i = 0; i < rounds_announced(lead) && round.kind != YK_TASK_FINAL; i++) {
        if (i == lead->announced) {
            yk_dealing_deal(lead, round);
            lead->announced++;
        }
        round = round_after(lead, round);
    }
    yk_dealing_probe(lead);
}

static yk_range samples_in(const yk_lead *lead, job_round round, yk_range range) {
    return round.kind == YK_TASK_TRAIN ? yk_timeline_samples(&lead->timeline, round.steps, range)
                                       : range;
}

void yk_rounds_report(yk_lead *lead, member *worker, const yk_lead_event *event) {
    const yk_report *report = &event->report;
    if (event->moment.attempt != lead->moment.attempt) return;
    if (report->is_probe) {
        yk_dealing_time(lead, worker, worker->probed_samples, report);
        worker->probed_samples = 0;
        return;
    }
    job_round round = lead->front;
    for (size_t i = 0; i < lead->announced; i++, round = round_after(lead, round)) {
        portion *s = portion_of(worker, round);
        if (round.kind != report->kind || round.steps.last != report->step || s->reported ||
            s->range.count == 0)
            continue;
        s->reported = true;
        s->report = *report;
        if (round.kind == YK_TASK_TRAIN)
            yk_dealing_time(lead, worker, samples_in(lead, round, s->range).count, report);
    }
}

void yk_rounds_progress(yk_lead *lead, member *server, const yk_lead_event *event) {
    const yk_shard_progress *progress = &event->progress;
    server->hold = YK_MAX(server->hold, progress->hold);
    if (server->role != SERVER || !yk_moment_equal(event->moment, lead->moment)) return;
    server->has_shard = true;
    if (progress->stage <= server->progress.stage) return;
    server->progress = (yk_shard_progress){progress->stage, .sum_squares = progress->sum_squares};
    for (size_t i = 0; i < YK_MIN(progress->chunk_count, lead->chunk_count); i++)
        if (lead->owners[i] == server->index) lead->chunk_squares[i] = progress->chunk_squares[i];
}

static bool awaits_worker(const yk_lead *lead, member *worker) {
    const portion *s = portion_of(worker, lead->front);
    return s->range.count > 0 && !s->reported;
}

static bool awaits_any_worker(yk_lead *lead) {
    EACH_MEMBER(m, lead) if (awaits_worker(lead, m)) return true;
    return false;
}

/* A shard cannot be blamed for a step until the workers have all done theirs. */
bool yk_rounds_await(yk_lead *lead, member *m) {
    if (m->role != SERVER) return awaits_worker(lead, m);
    const bool builds = lead->front.kind != YK_TASK_VALIDATE && !yk_snapshots_hold_back(lead);
    return builds && m->progress.stage == YK_SHARD_COLLECTING && !awaits_any_worker(lead);
}

static void forget_progress(yk_lead *lead) {
    EACH_MEMBER(m, lead) m->progress = (yk_shard_progress){0};
    lead->clip_sent = false;
}

void yk_rounds_abort(yk_lead *lead) {
    EACH_MEMBER(m, lead) {
        memset(m->portions, 0, sizeof m->portions);
        m->portion_count = m->probed_samples = 0;
    }
    forget_progress(lead);
    lead->moment.attempt++;
    lead->announced = 0;
}

/* The least stage that any shard has reached, and the sum over all of them. */
static yk_shard_progress shards_progress(yk_lead *lead) {
    yk_shard_progress all = {.stage = YK_SHARD_BUILT};
    EACH_MEMBER(m, lead) {
        if (m->role != SERVER) continue;
        all.stage = YK_MIN(all.stage, m->progress.stage);
        all.sum_squares += m->progress.sum_squares;
    }
    if (all.stage == YK_SHARD_COLLECTING || !yk_job_needs_exact_norm(lead->job)) return all;
    all.sum_squares = 0;
    for (size_t i = 0; i < lead->chunk_count; i++) all.sum_squares += lead->chunk_squares[i];
    return all;
}

static void clip(yk_lead *lead, double norm) {
    const double scale = yk_clip_scale(norm, lead->job->optimizer.clip_norm);
    EACH_MEMBER(m, lead) {
        if (m->role == SERVER && m->progress.stage == YK_SHARD_SUMMED)
            yk_lead_tell(lead, m, (yk_lead_action){YK_ACTION_CLIP, .clip_scale = scale});
    }
    lead->clip_sent = true;
}

/* Adds up the workers' reports on the front round. */
static yk_record tally(yk_lead *lead) {
    const job_round round = lead->front;
    const yk_batch batch = yk_timeline_batch(&lead->timeline, round.steps.last);
    yk_record record = {.kind = round.kind,
                        .step = round.steps.last,
                        .steps = 1 + round.steps.earlier,
                        .epoch = batch.epoch,
                        .workers = lead->recorded};
    double weight = 0;
    EACH_MEMBER(m, lead) {
        const portion *s = portion_of(m, round);
        if (s->range.count == 0) continue;
        const yk_range samples = samples_in(lead, round, s->range);
        lead->recorded[record.worker_count++] = (yk_worker_share){m->name, samples.count};
        record.samples += samples.count;
        record.loss += s->report.totals.loss;
        record.accuracy += s->report.totals.correct;
        weight += s->report.weight;
    }
    if (weight > 0) {
        record.loss /= weight;
        record.accuracy /= weight;
    }
    record.lr = yk_schedule_optimizer(lead->job, round.steps.last, lead->timeline.steps).lr;
    return record;
}

static void pop_front(yk_lead *lead, bool is_best) {
    const uint64_t steps = lead->front.kind == YK_TASK_TRAIN ? 1 + lead->front.steps.earlier : 0;
    EACH_MEMBER(m, lead) {
        m->portion_count -= portion_of(m, lead->front)->range.count > 0;
        *portion_of(m, lead->front) = (portion){0};
    }
    yk_arranging_time(lead, steps);
    lead->position.version = lead->moment.version;
    lead->position.step = lead->front.steps.last;
    lead->position.is_validated = lead->front.kind == YK_TASK_VALIDATE;
    lead->position.records += lead->front.kind != YK_TASK_SEED;
    lead->announced--;
    yk_rounds_locate(lead);
    yk_snapshots_consider(lead, steps, is_best);
    wait_for_front(lead);
}

static void commit(yk_lead *lead) {
    lead->moment.version++;
    lead->position.skips = 0;
    forget_progress(lead);
    pop_front(lead, false);
}

static const char diverged_remedy[] =
    "lower `optimizer.lr`, set `optimizer.clip_norm`, or normalise the data";

/* The rounds announced after this one counted on weights that will now never exist. */
static void skip(yk_lead *lead) {
    const uint64_t step = lead->front.steps.last;
    const int64_t skips = ++lead->position.skips;
    pop_front(lead, false);
    yk_rounds_abort(lead);
    yk_lead_note(lead, "skipped step %" PRIu64 ": its loss or gradient is not finite", step);
    if (skips < YK_MOST_SKIPS && (lead->position.version > 1 || step < lead->timeline.steps))
        return;
    yk_error why;
    yk_error_set(&why, diverged_remedy,
                 "training has diverged: no step from %" PRIu64 " to %" PRIu64 " was finite",
                 step + 1 - YK_MIN((uint64_t)skips * lead->timeline.round_steps, step), step);
    yk_lead_end(lead, YK_JOB_FAILED, &why);
}

/* Too late for a run of skips to show it. The model is kept, in case the fault was the data's. */
void yk_rounds_conclude(yk_lead *lead) {
    yk_error why;
    yk_error_set(&why, diverged_remedy, "training has diverged: the last %s not finite",
                 lead->scored_nan ? "validation loss is" : "steps were");
    yk_lead_end(lead, lead->scored_nan || lead->position.skips > 1 ? YK_JOB_FAILED : YK_OK, &why);
}

static bool settle_step(yk_lead *lead) {
    const yk_shard_progress shards = shards_progress(lead);
    if (shards.stage == YK_SHARD_COLLECTING) return false;
    const double norm = sqrt(shards.sum_squares);
    if (shards.stage == YK_SHARD_SUMMED && isfinite(norm) && !lead->clip_sent) clip(lead, norm);
    if (awaits_any_worker(lead)) return false;

    yk_record record = tally(lead);
    record.gradient_norm = norm;
    record.skipped = !isfinite(norm) || !isfinite(record.loss);
    if (!record.skipped && shards.stage != YK_SHARD_BUILT) return false;
    yk_lead_act(lead, (yk_lead_action){YK_ACTION_RECORD, .record = record});
    if (record.skipped) skip(lead);
    else commit(lead);
    return true;
}

/* Scores are compared as floats, which the order of the workers' sums does not reach. */
static void settle_validation(yk_lead *lead) {
    const yk_record record = tally(lead);
    const double scores[] = {[YK_LOSS] = -record.loss, [YK_ACCURACY] = record.accuracy};
    bool is_best = false;
    for (yk_metric m = YK_LOSS; m < YK_METRIC_COUNT; m++) {
        const float score = fabs(scores[m]) <= FLT_MAX ? (float)scores[m] : -FLT_MAX;
        const bool is_better =
            !lead->position.best[m].exists || score > lead->position.best[m].score;
        lead->position.best[m].exists = true;
        lead->position.best[m].since = is_better ? 0 : lead->position.best[m].since + 1;
        if (is_better) lead->position.best[m].score = score;
        is_best |= is_better && m == lead->job->checkpoint.best;
    }
    lead->scored_nan = !isfinite(record.loss);
    yk_lead_act(lead, (yk_lead_action){YK_ACTION_RECORD, .record = record});
    pop_front(lead, is_best);
}

static bool settle_front(yk_lead *lead) {
    if (lead->announced == 0 || yk_snapshots_hold_back(lead)) return false;
    if (lead->front.kind == YK_TASK_TRAIN) return settle_step(lead);
    if (awaits_any_worker(lead)) return false;
    if (lead->front.kind == YK_TASK_VALIDATE) settle_validation(lead);
    else if (shards_progress(lead).stage == YK_SHARD_BUILT) commit(lead);
    else return false;
    return true;
}

void yk_rounds_advance(yk_lead *lead) {
    while (lead->phase == RUNNING && settle_front(lead)) continue;
    if (lead->phase != RUNNING) return;
    if (lead->front.kind != YK_TASK_FINAL) {
        announce(lead);
        return;
    }
    lead->phase = FINISHING;
    lead->snapshot.is_due = true;
    yk_lead_wait(lead, lead->job->cluster.step_timeout_ms);
}
