/* Runs whole jobs of the product's own code on a simulated clock, network and disk. A seed picks
 * the cluster, its settings and a series of faults. The invariant checker checks all that is sent
 * and written, no process may exit unless a fault explains it, and the job must finish once the
 * faults stop. In some jobs a supervisor replaces a silent lead by one on another host, so that two
 * leads are alive. Some of those lose only one host at a time, and must then lose no step.
 *
 * YOKE_SEEDS=FIRST:COUNT chooses the seeds. A run of a single seed is traced. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/simulator/devices.h"
#include "tests/simulator/disk.h"
#include "tests/simulator/invariants.h"
#include "tests/simulator/network.h"
#include "tests/simulator/processes.h"
#include "tests/support/fixtures.h"

#ifdef __SANITIZE_ADDRESS__
enum { SEEDS = 200 };
#else
enum { SEEDS = 1000 };
#endif

enum { MOST_ACTORS = 500, MOST_HOSTS = 4, MOST_FAULTS = 16, CROWD_EVERY = 100, CROWD = 256 };
#define LONGEST_FAULT (2500 * SIM_MS)
#define TIME_TO_FINISH (90000 * SIM_MS)

typedef enum {
    KILL,
    TERMINATE,
    FREEZE,
    UNPLUG,
    PARTITION,
    RESET,
    HANG,
    CHANGE_SPEED,
    ADD_WORKER,
    ADD_SERVER,
    FILL_DISK,
    KILL_HOST,
    FREEZE_HOST,
    UNPLUG_HOST,
    FAULT_COUNT
} fault;

static const char *const fault_names[FAULT_COUNT] = {
    "kill",      "terminate", "freeze",       "unplug",     "partition",
    "reset",     "hang",      "change speed", "add worker", "add server",
    "fill disk", "kill host", "freeze host",  "unplug host"};

static sim_actor actors[MOST_ACTORS];
static uint64_t injected[FAULT_COUNT]; /* Totals over all seeds. */

static struct {
    yk_job job;
    yk_catalog catalog;
    uint64_t last_step;
    uint64_t interval;
    bool uses_services;
    int64_t hosts, links[MOST_HOSTS];
    int64_t speedup; /* Speeds up every worker. At high values the network is the limit. */
    size_t count;
    sim_actor *lead;
    bool is_launched, shares_disk, loses_single_hosts, is_fault_aimed;
    uint64_t term;
    int64_t lead_heard_at, host_down_until[MOST_HOSTS];
    sim_timer next_fault, operator_timer;
    int64_t faults_left, fault_gap, faults_end_at;
    int workers_lost, link_faults, hangs;
    bool lead_has_ended, is_finished;
} scenario;

static bool is_up(const sim_actor *a) {
    return !a->has_ended && !a->process.is_killed && !a->is_signalled;
}

static bool is_exit_explained(const sim_actor *a, yk_status status, const char *cause) {
    if (status == YK_OK || a->process.is_killed || (a->is_signalled && status == YK_INTERRUPTED))
        return true;
    if (a->role == SIM_LEAD && (a != scenario.lead || a->needs_checkpoints)) return true;
    if (a->role == SIM_LEAD)
        return scenario.workers_lost >= 3 && strstr(cause, "3 workers have failed") != NULL;
    if (scenario.lead_has_ended || strstr(cause, "the job has ended") != NULL) return true;
    if (a->is_hung && strstr(cause, "has waited") != NULL) return true;
    return scenario.link_faults > 0 &&
           (strstr(cause, "the server at") != NULL || strstr(cause, "gateway at") != NULL);
}

static void ended(sim_actor *a, yk_status status, const yk_error *why) {
    sim_require(is_exit_explained(a, status, why->cause), "it has ended for no good reason: %s",
                why->cause);
    scenario.workers_lost += a->role == SIM_WORKER && status != YK_OK;
    if (a != scenario.lead || a->process.is_killed || a->needs_checkpoints) return;
    scenario.lead_has_ended = true;
    scenario.is_finished = status == YK_OK;
}

/* One worker alone takes up to two seconds for a batch. */
static int64_t draw_sample_cost(void) {
    return (16 * SIM_MS << sim_draw(7)) / scenario.job.batch / scenario.speedup;
}

static sim_actor *start_on(sim_role role, int host) {
    static const char *const roles[] = {"lead", "server", "worker"};
    sim_expect(scenario.count < MOST_ACTORS);
    sim_actor *a = &actors[scenario.count++];
    *a = (sim_actor){.role = role,
                     .job = scenario.job,
                     .catalog = scenario.catalog,
                     .last_step = scenario.last_step,
                     .interval = scenario.interval,
                     .uses_services = scenario.uses_services,
                     .sample_cost = draw_sample_cost(),
                     .borrows = sim_chance(2),
                     .offers_sums = !sim_chance(4),
                     .ended = ended};
    YK_APPEND(a->process.name, "%s%zu", roles[role], scenario.count);
    a->process.host = host;
    a->process.bytes_per_ms = scenario.links[a->process.host];
    a->process.cores = sim_chance(4) ? 4 : 1;
    a->process.sharing = !sim_chance(8)  ? SIM_SHARES
                         : sim_chance(2) ? SIM_SHARES_NOTHING
                                         : SIM_FAILS_TO_OPEN;
    sim_actor_start(a);
    return a;
}

static bool is_host_up(int host) { return scenario.host_down_until[host] <= sim_now(); }

static void start(sim_role role) {
    const int host = (int)sim_draw(scenario.hosts);
    if (is_host_up(host)) start_on(role, host);
}

static void kill_actor(sim_actor *victim) {
    victim->process.is_killed = true;
    scenario.workers_lost += victim->role == SIM_WORKER;
    sim_network_kill(&victim->process);
}

/* Each host has one port for a lead, so an earlier lead there is killed. */
static void start_lead(int host) {
    const bool moves = scenario.lead != NULL && host != scenario.lead->process.host;
    for (sim_actor *a = actors; a < actors + scenario.count; a++)
        if (a->role == SIM_LEAD && a->process.host == host && !a->has_ended) kill_actor(a);
    if (scenario.lead != NULL && scenario.lead->needs_checkpoints) sim_disk_supply_checkpoint();
    sim_actor *lead = scenario.lead = start_on(SIM_LEAD, host);
    lead->term = scenario.is_launched ? ++scenario.term : 0;
    lead->lacks_checkpoints =
        sim_disk_admit(&lead->process, lead->term, moves && !scenario.shares_disk);
    lead->withheld_step = lead->lacks_checkpoints ? sim_disk_withheld_step() : 0;
    scenario.lead_heard_at = sim_now();
    sim_announce_lead(host);
}

/* Picks a live process of one role, so that the few servers get as many faults as the workers. */
static sim_actor *pick(sim_role role) {
    sim_actor *picked = NULL;
    int64_t seen = 0;
    for (sim_actor *a = actors; a < actors + scenario.count; a++)
        if (a->role == role && is_up(a) && sim_chance(++seen)) picked = a;
    return picked;
}

static sim_actor *pick_anyone(void) {
    return pick(sim_chance(2) ? SIM_WORKER : sim_chance(3) ? SIM_LEAD : SIM_SERVER);
}

static void inject_into_host(fault what, int host, int64_t until) {
    scenario.host_down_until[host] = YK_MAX(scenario.host_down_until[host], until);
    for (sim_actor *a = actors; a < actors + scenario.count; a++) {
        sim_process *process = &a->process;
        if (process->host != host || a->has_ended || process->is_killed) continue;
        if (what == KILL_HOST) kill_actor(a);
        if (what == FREEZE_HOST) process->frozen_until = YK_MAX(process->frozen_until, until);
        if (what == UNPLUG_HOST) process->unplugged_until = YK_MAX(process->unplugged_until, until);
        process->is_host_unplugged |= what == UNPLUG_HOST;
    }
    scenario.link_faults++;
}

static void inject(fault what, sim_actor *victim, int64_t until) {
    sim_process *process = &victim->process;
    switch (what) {
    case KILL: kill_actor(victim); break;
    case TERMINATE: victim->is_signalled = true; break;
    case FREEZE: process->frozen_until = YK_MAX(process->frozen_until, until); break;
    case UNPLUG: process->unplugged_until = YK_MAX(process->unplugged_until, until); break;
    case PARTITION:
        process->cut_off_from = &actors[sim_draw(YK_MIN((int64_t)scenario.count, 6))].process;
        process->cut_off_until = until + sim_draw(LONGEST_FAULT);
        break;
    case RESET: sim_network_reset(process); break;
    case HANG: victim->is_hung = victim->role == SIM_WORKER; break;
    case CHANGE_SPEED: victim->sample_cost = draw_sample_cost(); break;
    case ADD_WORKER: start(SIM_WORKER); break;
    case ADD_SERVER: start(SIM_SERVER); break;
    case FILL_DISK: sim_disk_fill(until); break;
    default: inject_into_host(what, process->host, until);
    }
    /* A lead that is told to stop must save, so that is the worst moment for a full disk. */
    if (what == FILL_DISK && sim_chance(2)) scenario.lead->is_signalled = true;
    scenario.hangs += what == HANG;
    scenario.link_faults += what >= FREEZE && what <= RESET;
    /* The lead cannot tell these two faults from a crash. */
    scenario.workers_lost += what == RESET || what == HANG;
}

static bool has_running(sim_role role, int host) {
    for (const sim_actor *a = actors; a < actors + scenario.count; a++)
        if (a->role == role && is_up(a) && !a->is_hung && (host < 0 || a->process.host == host))
            return true;
    return false;
}

/* A host that has come back may still be dropped, so the next fault waits for that to be over. */
static bool may_lose_a_host(void) {
    for (int host = 0; host < scenario.hosts; host++)
        if (scenario.host_down_until[host] + 2 * scenario.job.cluster.timeout_ms * SIM_MS >
                sim_now() &&
            scenario.host_down_until[host] > 0)
            return false;
    return sim_disk_has_backups();
}

static fault draw_fault(void) {
    if (scenario.loses_single_hosts) return (fault)(KILL_HOST + sim_draw(3));
    /* A crowd could not start without a whole host's workers. */
    const fault end = scenario.lead->job.cluster.min_workers > 1 ? KILL_HOST : FAULT_COUNT;
    return sim_chance(6) ? KILL : (fault)sim_draw(end);
}

/* Random times would seldom fall while a confirmation is on its way, so some faults wait for one.
 */
static void schedule_fault(int64_t longest_gap) {
    scenario.is_fault_aimed = sim_chance(scenario.loses_single_hosts ? 2 : 8);
    sim_timer_set(&scenario.next_fault,
                  sim_now() + (scenario.is_fault_aimed ? LONGEST_FAULT : sim_draw(longest_gap)));
    if (scenario.is_fault_aimed) sim_network_fire_at_confirmation(&scenario.next_fault);
}

static void next_fault(sim_timer *timer) {
    sim_network_fire_at_confirmation(NULL);
    /* Only the loss of the lead's host keeps a confirmation from some of the servers. */
    const bool cuts_off_lead = scenario.is_fault_aimed && scenario.loses_single_hosts;
    const fault what = draw_fault();
    sim_actor *victim =
        cuts_off_lead || (what >= KILL_HOST && sim_chance(3)) ? pick(SIM_LEAD) : pick_anyone();
    if (scenario.loses_single_hosts && !scenario.is_finished && !may_lose_a_host()) {
        sim_require(sim_now() < 10 * TIME_TO_FINISH, "the job has not ended, and has no backups");
        schedule_fault(scenario.fault_gap);
        return;
    }
    if (scenario.loses_single_hosts) sim_disk_forbid_rollbacks();
    if (scenario.is_finished || scenario.faults_left-- == 0) {
        sim_network_set_unreliable(false);
        scenario.faults_end_at = sim_now() + 2 * LONGEST_FAULT;
        return;
    }
    const int64_t until = sim_now() + sim_draw(LONGEST_FAULT);
    if (victim != NULL) {
        sim_trace("FAULT %s %s, until %.3f", fault_names[what], victim->process.name,
                  (double)until * 1e-6);
        inject(what, victim, until);
        injected[what]++;
    }
    schedule_fault(sim_chance(4) ? 10 * SIM_MS : scenario.fault_gap);
}

/* A lead that is gone is started again on its host. Under a launcher, one that is gone with its
 * host, or has been silent for `cluster.timeout`, is replaced on another. */
static void supervise_lead(void) {
    const sim_actor *lead = scenario.lead;
    const sim_process *process = &lead->process;
    const bool is_gone = lead->has_ended || process->is_killed;
    if (YK_MAX(process->frozen_until, process->unplugged_until) <= sim_now())
        scenario.lead_heard_at = sim_now();
    const bool is_silent =
        sim_now() - scenario.lead_heard_at > scenario.job.cluster.timeout_ms * SIM_MS;
    const int other =
        (process->host + 1 + (int)sim_draw(YK_MAX(scenario.hosts - 1, 1))) % (int)scenario.hosts;
    if (is_gone && is_host_up(process->host)) start_lead(process->host);
    else if (scenario.is_launched && (is_gone || is_silent) && is_host_up(other)) start_lead(other);
}

/* Acts as an operator, who only resumes a lead that is gone and adds a worker when there is none,
 * or as a launcher, which also keeps a server and a worker on every host. */
static void operate(sim_timer *timer) {
    /* Each hung worker may be found in a different round, at that round's deadline. */
    const int64_t steps = scenario.job.sync.mode == YK_LOCAL ? scenario.job.sync.steps : 1;
    const int64_t stalled = scenario.hangs * steps * scenario.job.cluster.step_timeout_ms * SIM_MS;
    sim_require(sim_now() - stalled < scenario.faults_end_at + TIME_TO_FINISH,
                "the job has not ended, long after the last fault");
    bool is_over = scenario.is_finished;
    for (const sim_actor *a = actors; a < actors + scenario.count; a++) is_over &= a->has_ended;
    if (is_over) return;
    if (!scenario.is_finished) supervise_lead();
    const bool needs_members = !scenario.is_finished && !scenario.lead->has_trained;
    if (needs_members && !has_running(SIM_WORKER, -1)) start(SIM_WORKER);
    for (int host = 0; scenario.is_launched && needs_members && host < scenario.hosts; host++) {
        if (is_host_up(host) && !has_running(SIM_SERVER, host)) start_on(SIM_SERVER, host);
        if (is_host_up(host) && !has_running(SIM_WORKER, host)) start_on(SIM_WORKER, host);
    }
    for (sim_actor *a = actors; scenario.is_finished && a < actors + scenario.count; a++)
        if (a->role == SIM_LEAD && !a->has_ended && !a->process.is_killed) kill_actor(a);
    sim_timer_set(timer, sim_now() + sim_draw(scenario.is_launched ? 300 * SIM_MS : 1000 * SIM_MS));
}

static void choose_sync(yk_sync_config *sync) {
    sync->mode = (yk_sync_mode)sim_draw(3);
    sync->codec = sim_chance(2) ? YK_CODEC_NONE : (yk_codec)sim_draw(YK_CODEC_COUNT);
    sync->staleness = sim_draw(YK_MAX_STALENESS + 1);
    sync->steps = 1 + sim_draw(5);
}

static void choose_hosts(void) {
    scenario.hosts = sim_chance(3) ? 1 : 2 + sim_draw(MOST_HOSTS - 1);
    for (int64_t host = 0; host < scenario.hosts; host++) scenario.links[host] = 256 << sim_draw(4);
    scenario.speedup = sim_chance(4) ? 200 : 1;
}

/* Chooses twelve steps in three stages, with most of the model frozen in the second. That stage
 * avoids TOY_NAN_STEP, whose non-finite gradient is in the frozen part. */
static void choose_stages(yk_job *job) {
    const bool is_early = sim_chance(4);
    const int64_t first = is_early ? 1 : TOY_NAN_STEP + sim_draw(4);
    const int64_t second = 1 + sim_draw(is_early ? 2 : 4);
    const int64_t lengths[] = {first, second, 12 - first - second};
    for (job->stage_count = 0; job->stage_count < YK_COUNT(lengths); job->stage_count++) {
        yk_stage *stage = &job->stages[job->stage_count];
        *stage = job->base;
        stage->epochs = 0;
        stage->steps = lengths[job->stage_count];
        stage->optimizer.clip_norm = sim_chance(2) ? 1e9 : 0;
    }
    sim_expect(yk_patterns_add(&job->stages[1].freeze, "wide"));
}

static void choose_job(int64_t batch, bool has_stages) {
    yk_job *job = &scenario.job;
    TEST_JOB(job, TOY_SETTINGS, "cluster={timeout: 1s, lead_timeout: 20s, step_timeout: 15s}");
    job->batch = batch;
    job->reproducible = sim_chance(4);
    if (!job->reproducible && sim_chance(2)) choose_sync(&job->sync);
    /* The short batch that ends each epoch has a norm of about 10, and the others of about 5. */
    const bool may_clip = !has_stages && job->sync.codec == YK_CODEC_NONE && sim_chance(2);
    job->base.optimizer.clip_norm = may_clip ? 7.5 : sim_chance(2) ? 1e9 : 0;
    job->cluster.replicas = scenario.loses_single_hosts ? 2 : sim_draw(3);
    if (job->sync.mode == YK_EXACT && job->sync.codec == YK_CODEC_NONE && sim_chance(3))
        job->ema = 0.5;
    job->cluster.lanes = sim_chance(8) ? 2 : 0;
    job->cluster.shared_memory = !sim_chance(5);
    job->cluster.balance = !sim_chance(4);
    job->checkpoint.every = sim_chance(2) ? (yk_period){.steps = 1 + sim_draw(6)}
                                          : (yk_period){.ms = 1 + sim_draw(2000)};
    YK_COPY_TEXT(job->checkpoint.best.name, sim_chance(4) ? YK_LOSS : "");
    scenario.catalog = toy_catalog();
    scenario.catalog.train_samples = (uint64_t)(3 * batch + batch / 4);
    scenario.catalog.has_interludes = sim_chance(3);
    if (scenario.catalog.has_interludes) scenario.catalog.valid_samples = 0;
    scenario.last_step = sim_chance(8) ? 1 + (uint64_t)sim_draw(11) : 0;
    if (scenario.uses_services && scenario.catalog.has_interludes) scenario.interval = 5;
    if (has_stages) choose_stages(job);
    sim_invariants_begin(job, &scenario.catalog, scenario.last_step, scenario.interval);
}

static void run_seed(uint64_t seed) {
    const bool is_crowd = seed % CROWD_EVERY == CROWD_EVERY - 1;
    memset(&scenario, 0, sizeof scenario);
    sim_begin(seed);
    sim_network_begin();
    sim_devices_begin();
    sim_network_set_unreliable(true);
    scenario.uses_services = seed % 4 == 1;
    choose_hosts();
    sim_disk_begin();
    scenario.is_launched = scenario.hosts > 1 && !is_crowd && sim_chance(2);
    scenario.loses_single_hosts = scenario.is_launched && sim_chance(2);
    scenario.shares_disk = sim_chance(2);
    choose_job(is_crowd ? 2 * CROWD : 16, seed % 3 == 0);
    start_lead(0);
    if (is_crowd) scenario.lead->job.cluster.min_workers = CROWD - MOST_FAULTS;
    /* A takeover needs the chunks of several servers only if each host has one. */
    if (scenario.loses_single_hosts && sim_chance(2))
        for (int host = 1; host < scenario.hosts; host++) start_on(SIM_SERVER, host);
    else
        for (int64_t servers = sim_draw(4); servers > 0; servers--) start(SIM_SERVER);
    for (int64_t workers = is_crowd ? CROWD : 1 + sim_draw(6); workers > 0; workers--)
        start(SIM_WORKER);

    scenario.faults_left = sim_draw(MOST_FAULTS + 1);
    scenario.fault_gap = 50 * SIM_MS << sim_draw(5);
    scenario.faults_end_at = SIM_NEVER;
    scenario.next_fault.fire = next_fault;
    scenario.operator_timer.fire = operate;
    schedule_fault(scenario.fault_gap);
    sim_timer_set(&scenario.operator_timer, sim_now());
    while (sim_step()) continue;
    sim_disk_end();
}

TEST(every_slice_counts_once_and_the_job_finishes) {
    char *range = getenv("YOKE_SEEDS");
    const uint64_t first = range != NULL ? strtoull(range, &range, 10) : 0;
    const uint64_t count = range != NULL && *range == ':' ? strtoull(range + 1, NULL, 10) : SEEDS;
    sim_is_traced = count == 1;
    for (uint64_t seed = first; seed < first + count; seed++) run_seed(seed);
    for (fault f = 0; f < FAULT_COUNT; f++)
        printf("%12s %" PRIu64 "\n", fault_names[f], injected[f]);
    printf("%12s %" PRIu64 "\n", "takeovers", sim_takeover_count);
    printf("%12s %" PRIu64 "\n", "group sums", sim_group_sum_count);
}

TEST_MAIN(RUN(every_slice_counts_once_and_the_job_finishes))
