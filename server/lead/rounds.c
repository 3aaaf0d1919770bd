/* What the job does: dealing rounds to workers, and settling them in order. */
#include <inttypes.h>
#include <math.h>

#include "job/schedule.h"
#include "server/lead/state.h"

static job_round round_after(const yk_lead *lead, job_round round) {
    const bool validates =
        round.kind == YK_TASK_TRAIN && yk_timeline_validates_after(&lead->timeline, round.step);
    round.number++;
    round.version += round.kind != YK_TASK_VALIDATE;
    if (validates) round.kind = YK_TASK_VALIDATE;
    else if (round.step == lead->timeline.steps) round.kind = YK_TASK_FINAL;
    else round = (job_round){round.number, YK_TASK_TRAIN, round.step + 1, round.version};
    return round;
}

static size_t slot_of(job_round round) { return round.number % YK_ROUNDS_ANNOUNCED; }

static void assign(yk_lead *lead, member *worker, job_round round, yk_range range) {
    const yk_assignment assignment = {round.kind, round.step, round.version, range};
    yk_lead_tell(lead, worker, (yk_lead_action){YK_ACTION_ASSIGN, .assignment = assignment});
}

/* How many things a round has to share out. */
static uint64_t size_of(const yk_lead *lead, job_round round) {
    if (round.kind == YK_TASK_SEED) return 1;
    if (round.kind == YK_TASK_VALIDATE) return lead->timeline.valid_samples;
    return yk_timeline_batch(&lead->timeline, round.step).slices;
}

/* Evenly, and to those who joined first when there is not enough to go round. */
static void deal(yk_lead *lead, job_round round, size_t workers) {
    const uint64_t size = size_of(lead, round);
    size_t index = 0;
    EACH_MEMBER(m, lead) {
        if (m->role != WORKER) continue;
        const yk_range range = yk_range_part(size, workers, index++);
        m->shares[slot_of(round)] = (share){.range = range};
        if (range.count > 0) assign(lead, m, round, range);
    }
}

static void announce(yk_lead *lead) {
    const size_t workers = yk_members_count(lead, WORKER);
    if (workers == 0) return;
    if (lead->announced == 0) yk_lead_wait(lead, lead->job->cluster.step_timeout_ms);
    job_round round = lead->front;
    for (size_t i = 0; i < YK_ROUNDS_ANNOUNCED && round.kind != YK_TASK_FINAL; i++) {
        if (i == lead->announced) {
            deal(lead, round, workers);
            lead->announced++;
        }
        round = round_after(lead, round);
    }
}

void yk_rounds_report(yk_lead *lead, member *worker, const yk_lead_event *event) {
    if (event->moment.attempt != lead->moment.attempt) return;
    job_round round = lead->front;
    for (size_t i = 0; i < lead->announced; i++, round = round_after(lead, round)) {
        share *s = &worker->shares[slot_of(round)];
        if (round.kind != event->report.kind || round.step != event->report.step) continue;
        s->reported = true;
        s->report = event->report;
    }
}

void yk_rounds_progress(yk_lead *lead, member *server, const yk_lead_event *event) {
    if (yk_moment_equal(event->moment, lead->moment) &&
        event->progress.stage > server->progress.stage)
        server->progress = event->progress;
}

bool yk_rounds_involve(const yk_lead *lead, const member *worker) {
    for (size_t i = 0; i < YK_ROUNDS_ANNOUNCED; i++)
        if (worker->shares[i].range.count > 0) return true;
    return false;
}

static bool awaits_worker(const yk_lead *lead, const member *worker) {
    const share *s = &worker->shares[slot_of(lead->front)];
    return s->range.count > 0 && !s->reported;
}

static bool awaits_any_worker(const yk_lead *lead) {
    for (size_t i = 0; i < lead->member_count; i++)
        if (awaits_worker(lead, &lead->members[i])) return true;
    return false;
}

/* A shard cannot be blamed for a step until the workers have all done theirs. */
bool yk_rounds_await(const yk_lead *lead, const member *m) {
    if (m->role != SERVER) return awaits_worker(lead, m);
    return m->progress.stage != YK_SHARD_BUILT && !awaits_any_worker(lead);
}

static void forget_progress(yk_lead *lead) {
    EACH_MEMBER(m, lead) m->progress = (yk_shard_progress){0};
    lead->clip_sent = false;
}

void yk_rounds_abort(yk_lead *lead) {
    EACH_MEMBER(m, lead) for (size_t i = 0; i < YK_ROUNDS_ANNOUNCED; i++) m->shares[i] = (share){0};
    forget_progress(lead);
    lead->moment.attempt++;
    lead->announced = 0;
}

/* The least stage that any shard has reached, and the sum over all of them. */
static yk_shard_progress shards_progress(yk_lead *lead) {
    yk_shard_progress all = {YK_SHARD_BUILT, 0};
    EACH_MEMBER(m, lead) {
        if (m->role != SERVER) continue;
        all.stage = YK_MIN(all.stage, m->progress.stage);
        all.sum_squares += m->progress.sum_squares;
    }
    return all;
}

/* PyTorch's clip_grad_norm_. */
static void clip(yk_lead *lead, double norm) {
    const double scale = fmin(1, lead->job->optimizer.clip_norm / (norm + 1e-6));
    EACH_MEMBER(m, lead) {
        if (m->role == SERVER && m->progress.stage == YK_SHARD_SUMMED)
            yk_lead_tell(lead, m, (yk_lead_action){YK_ACTION_CLIP, .clip_scale = scale});
    }
    lead->clip_sent = true;
}

/* Adds up the workers' reports on the front round. */
static yk_record tally(yk_lead *lead) {
    const job_round round = lead->front;
    const yk_batch batch = yk_timeline_batch(&lead->timeline, round.step);
    yk_record record = {
        .kind = round.kind, .step = round.step, .epoch = batch.epoch, .workers = lead->recorded};
    double weight = 0;
    EACH_MEMBER(m, lead) {
        const share *s = &m->shares[slot_of(round)];
        if (s->range.count == 0) continue;
        const yk_range samples =
            round.kind == YK_TASK_TRAIN ? yk_batch_samples(&batch, s->range) : s->range;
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
    record.lr = yk_schedule_rates(lead->job, round.step, lead->timeline.steps).lr;
    return record;
}

static void pop_front(yk_lead *lead) {
    EACH_MEMBER(m, lead) m->shares[slot_of(lead->front)] = (share){0};
    lead->front = round_after(lead, lead->front);
    lead->front.version = lead->moment.version;
    lead->announced--;
    yk_lead_wait(lead, lead->job->cluster.step_timeout_ms);
}

static void commit(yk_lead *lead) {
    lead->moment.version++;
    lead->skips = 0;
    forget_progress(lead);
    pop_front(lead);
}

static const char diverged_remedy[] =
    "lower `optimizer.lr`, set `optimizer.clip_norm`, or normalise the data";

/* The rounds announced after this one counted on weights that will now never exist. */
static void skip(yk_lead *lead) {
    const uint64_t step = lead->front.step;
    pop_front(lead);
    yk_rounds_abort(lead);
    yk_lead_note(lead, "skipped step %" PRIu64 ": its loss or gradient is not finite", step);
    if (++lead->skips < YK_MOST_SKIPS && lead->skips < (int64_t)lead->timeline.steps) return;
    yk_error why;
    yk_error_set(&why, diverged_remedy,
                 "training has diverged: no step from %" PRIu64 " to %" PRIu64 " was finite",
                 step + 1 - (uint64_t)lead->skips, step);
    yk_lead_end(lead, YK_JOB_FAILED, &why);
}

/* Too late for a run of skips to show it. The model is kept, in case the fault was the data's. */
void yk_rounds_conclude(yk_lead *lead) {
    yk_error why;
    yk_error_set(&why, diverged_remedy, "training has diverged: the last %s not finite",
                 lead->scored_nan ? "validation loss is" : "steps were");
    yk_lead_end(lead, lead->scored_nan || lead->skips > 1 ? YK_JOB_FAILED : YK_OK, &why);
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

static bool settle_front(yk_lead *lead) {
    if (lead->announced == 0) return false;
    if (lead->front.kind == YK_TASK_TRAIN) return settle_step(lead);
    if (awaits_any_worker(lead)) return false;
    if (lead->front.kind == YK_TASK_SEED) {
        if (shards_progress(lead).stage != YK_SHARD_BUILT) return false;
        commit(lead);
    } else {
        const yk_record record = tally(lead);
        lead->scored_nan = !isfinite(record.loss);
        yk_lead_act(lead, (yk_lead_action){YK_ACTION_RECORD, .record = record});
        pop_front(lead);
    }
    return true;
}

static void finish(yk_lead *lead) {
    lead->phase = FINISHING;
    yk_lead_wait(lead, lead->job->cluster.step_timeout_ms);
    yk_lead_act(lead, (yk_lead_action){.kind = YK_ACTION_SAVE});
    EACH_MEMBER(m, lead) if (m->role == WORKER) assign(lead, m, lead->front, (yk_range){0});
}

void yk_rounds_advance(yk_lead *lead) {
    while (lead->phase == RUNNING && settle_front(lead)) continue;
    if (lead->phase != RUNNING) return;
    if (lead->front.kind == YK_TASK_FINAL) finish(lead);
    else announce(lead);
}
