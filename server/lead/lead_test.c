/* The lead's rules one at a time. tests/simulator runs them together, with shards and workers. */
#include "server/lead/lead.h"

#include <math.h>
#include <string.h>

#include "base/shape.h"
#include "tests/support/fixtures.h"

enum { SERVER = 1, ANN, BOB };

static yk_job job;
static yk_lead *lead;
static int64_t now_ms;

/* What the lead has done. */
static struct {
    yk_moment moment;
    yk_assignment last_for[BOB + 1];
    yk_record record;
    char stop[BOB + 1][256];
    bool ended;
    yk_status outcome;
} seen;

static void act(void *context, const yk_lead_action *action) {
    seen.moment = action->moment;
    if (action->kind == YK_ACTION_ASSIGN) seen.last_for[action->peer] = action->assignment;
    if (action->kind == YK_ACTION_RECORD) seen.record = action->record;
    if (action->kind == YK_ACTION_STOP)
        YK_COPY_TEXT(seen.stop[action->peer], action->why.error->cause);
    if (action->kind != YK_ACTION_END) return;
    seen.ended = true;
    seen.outcome = action->why.status;
    if (seen.outcome != YK_OK) *test_error = *action->why.error;
}

static void hear(uint64_t peer, yk_lead_event event) {
    event.now_ms = now_ms;
    event.peer = peer;
    event.moment = seen.moment;
    yk_lead_handle(lead, &event);
}

static void join_worker(uint64_t peer, int64_t size) {
    const yk_catalog catalog = {&(yk_tensor){"w", .shape = YK_SHAPE(size)}, 1,
                                .train_samples = 400};
    hear(peer, (yk_lead_event){YK_EVENT_JOIN, .join = {.name = peer == ANN ? "ann" : "bob"}});
    hear(peer, (yk_lead_event){YK_EVENT_DECLARE, .declare = {&catalog, (size_t[]){64}, 1}});
}

static void report(uint64_t peer, yk_task_kind kind, uint64_t step, double loss) {
    hear(peer, (yk_lead_event){YK_EVENT_REPORT, .report = {kind, step, {loss, 0}, 4}});
}

static void build(double sum_squares) {
    hear(SERVER, (yk_lead_event){YK_EVENT_PROGRESS, .progress = {YK_SHARD_BUILT, sum_squares}});
}

/* Lets time pass, with heartbeats from the peers up to `last_alive`. */
static void pass_time(int64_t ms, uint64_t last_alive) {
    for (const int64_t end_ms = now_ms + ms; now_ms < end_ms; now_ms += 200) {
        for (uint64_t peer = SERVER; peer <= last_alive; peer++)
            hear(peer, (yk_lead_event){.kind = YK_EVENT_BEAT});
        hear(0, (yk_lead_event){.kind = YK_EVENT_TICK});
    }
}

static int gather(void **state) {
    memset(&seen, 0, sizeof seen);
    TEST_JOB(&job, "batch=8", "slice=2",
             "cluster={min_workers: 2, join_timeout: 1m, step_timeout: 2m}");
    assert_ok(yk_lead_create(&(yk_lead_config){&job, .actor = act}, now_ms, &lead, test_error));
    hear(SERVER, (yk_lead_event){YK_EVENT_JOIN, .join = {"lead", true, .is_resident = true}});
    join_worker(ANN, 4);
    return 0;
}

static int seed(void **state) {
    gather(state);
    join_worker(BOB, 4);
    report(ANN, YK_TASK_SEED, 0, 0);
    build(0);
    assert_int_equal(seen.moment.version, 1);
    return 0;
}

static int stop(void **state) {
    yk_lead_destroy(lead);
    return 0;
}

TEST(a_step_commits_only_when_every_worker_and_shard_is_done) {
    report(ANN, YK_TASK_TRAIN, 1, 4);
    report(ANN, YK_TASK_TRAIN, 1, 4);
    build(9);
    assert_int_equal(seen.moment.version, 1);
    report(BOB, YK_TASK_TRAIN, 1, 12);
    assert_int_equal(seen.moment.version, 2);
    assert_true(seen.record.loss == 2 && seen.record.gradient_norm == 3 &&
                seen.record.samples == 8);
}

TEST(a_silent_workers_slices_go_to_the_other) {
    assert_int_equal(seen.last_for[ANN].share.count, 2);
    pass_time(10400, ANN);
    assert_int_equal(seen.moment.attempt, 1);
    assert_int_equal(seen.last_for[ANN].share.count, 4);
    hear(BOB, (yk_lead_event){.kind = YK_EVENT_BEAT});
    assert_non_null(strstr(seen.stop[BOB], "dropped this process"));
}

TEST(a_lead_that_was_frozen_blames_no_one) {
    now_ms += 3600 * 1000L;
    hear(0, (yk_lead_event){.kind = YK_EVENT_TICK});
    assert_true(seen.moment.attempt == 0 && !seen.ended);
}

TEST(heartbeats_are_not_progress) {
    report(ANN, YK_TASK_TRAIN, 1, 4);
    pass_time(121000, BOB);
    assert_fails(seen.outcome, YK_TIMEOUT, "step 1 has waited 2m 00s for bob");
}

TEST(a_run_of_skips_ends_the_job) {
    for (uint64_t step = 1; step <= YK_MOST_SKIPS; step++) {
        assert_false(seen.ended);
        report(ANN, YK_TASK_TRAIN, step, 1);
        report(BOB, YK_TASK_TRAIN, step, 1);
        build(NAN);
        assert_true(seen.record.skipped && seen.record.step == step && seen.moment.version == 1);
    }
    assert_fails(seen.outcome, YK_JOB_FAILED, "diverged");
}

TEST(a_lost_server_ends_the_job) {
    hear(SERVER, (yk_lead_event){YK_EVENT_LEAVE, .why = {YK_SYSTEM, &(yk_error){.cause = "gone"}}});
    assert_fails(seen.outcome, YK_JOB_FAILED, "without server lead");
    assert_non_null(strstr(seen.stop[ANN], "without server lead"));
}

TEST(another_model_is_turned_away_and_the_wait_has_a_deadline) {
    join_worker(BOB, 5);
    assert_non_null(strstr(seen.stop[BOB], "w is F32 (5) on this worker"));
    pass_time(61000, ANN);
    assert_fails(seen.outcome, YK_TIMEOUT, "1 of 1 server and 1 of 2 workers");
}

#define RUNNING(test) cmocka_unit_test_setup_teardown(test, seed, stop)
TEST_MAIN(RUNNING(a_step_commits_only_when_every_worker_and_shard_is_done),
          RUNNING(a_silent_workers_slices_go_to_the_other),
          RUNNING(a_lead_that_was_frozen_blames_no_one), RUNNING(heartbeats_are_not_progress),
          RUNNING(a_run_of_skips_ends_the_job), RUNNING(a_lost_server_ends_the_job),
          cmocka_unit_test_setup_teardown(another_model_is_turned_away_and_the_wait_has_a_deadline,
                                          gather, stop))
