#include "server/lead/steps/task_assignment.h"

#include "server/lead/actions.h"
#include "server/lead/member_table.h"
#include "server/lead/queries.h"
#include "server/lead/steps/device_groups.h"
#include "server/lead/steps/interlude.h"
#include "server/lead/steps/record_feed.h"

enum { LEAST_REST_MS = 100, REST_PER_PROBE = 20, MOST_REST_MS = 30000 };

static yk_assignment assignment_of(job_round round, yk_range range) {
    return (yk_assignment){round.kind, round.steps, round.version, range, .round = round.number};
}

static void send_assignment(yk_lead *lead, member *worker, yk_assignment assignment) {
    const yk_figures *scores = yk_interlude_scores(lead, worker);
    assignment.is_main = yk_members_is_main(lead, worker);
    /* The main worker must have the records of all earlier steps when it begins an interlude. */
    if (assignment.is_main) yk_record_feed_advance(lead);
    assignment.link_bytes_per_s = worker->link.bytes_per_s;
    yk_lead_send(lead, worker,
                 (yk_lead_action){YK_ACTION_ASSIGN, .assignment = assignment, .scores = scores});
}

static void assign_range(yk_lead *lead, member *worker, job_round round, yk_assignment assignment) {
    YK_ASSERT(assignment.share.count > 0 && assigned_range_of(worker, round)->range.count == 0);
    *assigned_range_of(worker, round) = (assigned_range){.range = assignment.share};
    worker->assigned_range_count++;
    send_assignment(lead, worker, assignment);
}

void yk_task_assignment_finish(yk_lead *lead) {
    YK_ASSERT(lead->front.kind == YK_TASK_FINAL);
    EACH_OF(WORKER, m, lead) send_assignment(lead, m, assignment_of(lead->front, (yk_range){0}));
}

/* The mean seconds per sample of the timed workers that are not on a probe, or 0 if there are
 * none. */
static double mean_cost(yk_lead *lead) {
    double total = 0, count = 0;
    EACH_OF(WORKER, m, lead) {
        if (m->speed.count == 0 || m->probed_samples > 0) continue;
        total += yk_speed_estimate_cost(&m->speed);
        count++;
    }
    return count > 0 ? total / count : 0;
}

/* The worker's seconds per sample, or 0 if it must get no work. An untimed worker that already has
 * work counts as average. */
static double cost_of(const member *worker, double mean) {
    if (mean == 0) return 1;
    if (worker->probed_samples > 0) return 0;
    if (worker->speed.count > 0) return yk_speed_estimate_cost(&worker->speed);
    return worker->assigned_range_count > 0 ? mean : 0;
}

typedef struct {
    member *at[YK_MAX_WORKERS];
    double costs[YK_MAX_WORKERS];
    size_t count;
} candidates;

static void add_teams(yk_lead *lead, int first, int last, candidates *out) {
    const double mean = mean_cost(lead);
    EACH_OF(WORKER, m, lead) {
        out->at[out->count] = m;
        out->costs[out->count] = cost_of(m, mean);
        out->count += out->costs[out->count] > 0 && m->team >= first && m->team <= last;
    }
}

/* Only the workers that requested a validation have its samples. */
static void add_requesters(yk_lead *lead, candidates *out) {
    const double mean = mean_cost(lead);
    EACH_OF(WORKER, m, lead) {
        out->at[out->count] = m;
        out->costs[out->count] = mean == 0            ? 1
                                 : m->speed.count > 0 ? yk_speed_estimate_cost(&m->speed)
                                                      : mean;
        out->count += yk_interlude_involves(lead, m);
    }
}

static uint64_t size_of(const yk_lead *lead, job_round round) {
    if (round.kind == YK_TASK_SEED) return 1;
    if (round.kind == YK_TASK_TRAIN) return yk_batching_slices(&lead->batching, round.steps);
    return yk_lead_is_in_interlude(lead) ? lead->interlude.running.of.samples
                                         : lead->batching.valid_samples;
}

/* The size of the tasks that a worker's range is cut into, or 0 for a single task. In `local` mode
 * a task is a worker's part of one batch. In a reproducible job it is a slice, even in a
 * validation, because the rounding of a sample's score depends on the size of its pass. */
static uint64_t stride_of(const yk_lead *lead, job_round round, size_t workers) {
    if (lead->job->reproducible) return round.kind == YK_TASK_VALIDATE ? lead->batching.slice : 1;
    if (lead->job->sync.mode != YK_LOCAL || round.kind != YK_TASK_TRAIN) return 0;
    return yk_divide_up(yk_batching_batch(&lead->batching, 1).slices, workers);
}

/* Assigns work to candidate `i` and to the later candidates on its gateway, and zeroes their
 * counts. Their ranges are contiguous from `first`, so that the gateway can push them as one range,
 * which is returned. */
static yk_range assign_to_host(yk_lead *lead, job_round round, const candidates *t, size_t i,
                               uint64_t *counts, uint64_t first) {
    const uint64_t stride = stride_of(lead, round, t->count), size = size_of(lead, round);
    const uint64_t gateway = t->at[i]->sharing.gateway;
    member *workers[YK_MAX_WORKERS];
    yk_range shares[YK_MAX_WORKERS], host_share = {first, 0};
    size_t count = 0;
    for (size_t j = i; j < (gateway == NO_GATEWAY ? i + 1 : t->count); j++) {
        if (t->at[j]->sharing.gateway != gateway) continue;
        const uint64_t next = first + host_share.count;
        workers[count] = t->at[j];
        shares[count] = (yk_range){next, YK_MIN(counts[j] * YK_MAX(stride, 1), size - next)};
        host_share.count += shares[count].count;
        count += shares[count].count > 0;
        counts[j] = 0;
    }
    if (round.kind == YK_TASK_TRAIN) yk_device_groups_form(lead, workers, count);
    for (size_t j = 0; j < count; j++) {
        yk_assignment assignment = assignment_of(round, shares[j]);
        assignment.stride = stride;
        assignment.host_share = host_share;
        if (round.kind == YK_TASK_TRAIN) assignment.group = workers[j]->group.given;
        assign_range(lead, workers[j], round, assignment);
    }
    return host_share;
}

void yk_task_assignment_assign(yk_lead *lead, job_round round) {
    if (round.kind == YK_TASK_INTERLUDE) {
        EACH_OF(WORKER, m, lead)
        assign_range(lead, m, round, assignment_of(round, (yk_range){0, 1}));
        return;
    }
    const uint64_t size = size_of(lead, round);
    const int team = (int)(round.steps.last % (uint64_t)lead->balance.team_count);
    candidates t;
    t.count = 0;
    if (yk_lead_is_in_interlude(lead)) add_requesters(lead, &t);
    if (round.kind == YK_TASK_TRAIN) add_teams(lead, team, team, &t);
    if (t.count == 0) add_teams(lead, 0, YK_MAX_STALENESS, &t);
    if (t.count == 0) add_teams(lead, YK_BENCHED, YK_BENCHED, &t);
    YK_ASSERT(t.count > 0);

    const uint64_t unit = YK_MAX(stride_of(lead, round, t.count), 1);
    uint64_t counts[YK_MAX_WORKERS], first = 0;
    yk_batch_split(yk_divide_up(size, unit), t.costs, t.count, counts);
    for (size_t i = 0; i < t.count; i++)
        if (counts[i] > 0) first += assign_to_host(lead, round, &t, i, counts, first).count;
    YK_ASSERT(first == size);
}

/* Probes are spaced out to take little of a worker's time, since it may share a CPU with others. */
void yk_task_assignment_probe(yk_lead *lead) {
    const uint64_t step = yk_batching_stage_steps(&lead->batching, lead->stage).first;
    yk_assignment probe = {YK_TASK_TRAIN, .steps.last = step, .share = {0, 1},
                           .round = lead->front.number, .is_probe = true};
    const yk_batch batch = yk_batching_batch(&lead->batching, probe.steps.last);
    const uint64_t samples = yk_batch_samples(&batch, probe.share).count;
    if (mean_cost(lead) == 0) return;
    const bool has_links = yk_lead_balances_hosts(lead);
    EACH_OF(WORKER, m, lead) {
        const double probe_ms = 1000 * yk_speed_estimate_cost(&m->speed) * (double)samples;
        /* A probe flatters a worker, so one that is benched repeatedly is probed less often. */
        const double rest_ms = YK_MIN(LEAST_REST_MS + REST_PER_PROBE * probe_ms, MOST_REST_MS) *
                               (1 << YK_MIN(YK_MAX(m->benchings - 1, 0), 5));
        const bool is_rested =
            m->speed.count == 0 || (double)(lead->now_ms - m->timed_ms) > rest_ms;
        if (m->probed_samples > 0 || m->assigned_range_count > 0 || !is_rested ||
            (has_links && m->link.test_count == 0))
            continue;
        m->probed_samples = samples;
        probe.is_main = yk_members_is_main(lead, m);
        yk_lead_send(lead, m, (yk_lead_action){YK_ACTION_ASSIGN, .assignment = probe});
    }
}

/* A probe replaces all earlier measurements. Without `cluster.balance`, speeds are not measured. */
void yk_task_assignment_record_speed(yk_lead *lead, member *worker, uint64_t samples,
                                     const yk_task_report *report) {
    if (!lead->job->cluster.balance || samples == 0) return;
    lead->balance.has_newcomer |= report->is_probe && worker->speed.count == 0;
    if (report->is_probe) worker->speed = (yk_speed_estimate){0};
    yk_speed_estimate_add(&worker->speed, report->seconds, samples);
    worker->timed_ms = lead->now_ms;
}
