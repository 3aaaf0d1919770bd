/* These tests check that emulated GPUs replay their passes as CUDA graphs, and that they give the
 * right results without graphs when capture or replay goes wrong. */
#include <stdlib.h>
#include <string.h>

#include "tests/gpu/emulation.h"
#include "tests/support/engine_fixture.h"

#define EXACT 1e-5

static fixture f;
static fixture_sums expected;

/* The whole batch. It needs few sizes of pass, which keeps the start-up short. */
#define THREE_SLICES ((yk_range){0, 3})

static int begin(void **state) {
    fixture_init(&f);
    f.job.batch = 12;
    assert_ok(fixture_start(&f, "reference"));
    assert_ok(fixture_run(&f, 1, THREE_SLICES));
    expected = f.sums;
    return 0;
}

static int end(void **state) {
    unsetenv("YOKE_CUDA_GRAPHS");
    fixture_close(&f);
    return 0;
}

static fake_cuda_counts *start(const char *gpus, const char *fault) {
    fixture_close(&f);
    fake_cuda_counts *counts = emulate(gpus, fault, 0);
    assert_ok(fixture_start(&f, "cuda"));
    return counts;
}

typedef struct {
    size_t launches, replayed, calls;
} step_counts;

static step_counts check_a_step(const fake_cuda_counts *counts) {
    const fake_cuda_counts before = *counts;
    f.sums = (fixture_sums){0};
    assert_ok(fixture_run(&f, 1, THREE_SLICES));
    for (size_t t = 0; t < ENGINE_FIXTURE_TENSORS; t++) assert_int_equal(f.sums.deliveries[t], 1);
    assert_near(fixture_error(&f.sums, &expected), 0, EXACT);
    assert_near(f.sums.loss / expected.loss, 1, EXACT);
    return (step_counts){counts->launches[0] - before.launches[0],
                         counts->replayed_launches - before.replayed_launches,
                         counts->calls - before.calls};
}

TEST(every_launch_of_a_step_is_replayed) {
    const fake_cuda_counts *counts = start("86", "");
    const step_counts replayed = check_a_step(counts);
    assert_true(replayed.launches > 0);
    assert_int_equal(replayed.replayed, replayed.launches);
    fixture_close(&f);
    assert_int_equal(counts->live_graphs + counts->live_bytes, 0);

    const step_counts launched = check_a_step(start("86", "capture_fails:1"));
    assert_int_equal(launched.replayed, 0);
    assert_int_equal(launched.launches, replayed.launches);
    assert_true(replayed.calls < launched.calls);
}

TEST(a_capture_that_fails_part_way_leaves_no_graph_behind) {
    const fake_cuda_counts *counts = start("86", "capture_fails:5");
    assert_int_equal(counts->live_graphs, 0);
    assert_int_equal(check_a_step(counts).replayed, 0);
}

TEST(a_graph_that_lacks_a_kernel_is_not_used) {
    assert_int_equal(check_a_step(start("86", "capture_skips:2")).replayed, 0);
}

TEST(a_refused_replay_is_launched_instead) {
    assert_int_equal(check_a_step(start("86", "replay_refused:3")).replayed, 0);
}

TEST(no_graphs_are_made_without_memory_for_cublas) {
    assert_int_equal(check_a_step(start("86", "memory:1000000")).replayed, 0);
}

TEST(a_fault_in_a_replay_names_the_setting_that_turns_graphs_off) {
    setenv("YOKE_CUDA_GRAPHS", "0", 1);
    const step_counts launched = check_a_step(start("86", ""));
    assert_int_equal(launched.replayed, 0);
    fixture_close(&f);
    setenv("YOKE_CUDA_GRAPHS", "no", 1);
    assert_fails(fixture_start(&f, "cuda"), YK_BAD_INPUT, "must be 0 or 1");

    /* The warm-up launches the step's one pass, and then replays it. */
    yk_short_string fault = {""};
    YK_APPEND(fault.text, "sticky:%zu", launched.launches + 1);
    fixture_close(&f);
    unsetenv("YOKE_CUDA_GRAPHS");
    emulate("86", fault.text, 0);
    assert_int_equal(fixture_start(&f, "cuda"), YK_SYSTEM);
    assert_non_null(strstr(test_error->remedy, "YOKE_CUDA_GRAPHS=0"));
}

TEST(a_reproducible_job_passes_the_exact_check) {
    f.job.reproducible = true;
    const fake_cuda_counts *counts = start("86", "");
    const fake_cuda_counts before = *counts;
    assert_ok(fixture_run(&f, 1, (yk_range){0, 1}));
    assert_true(counts->replayed_launches > before.replayed_launches);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, begin, end)
TEST_MAIN(CASE(every_launch_of_a_step_is_replayed),
          CASE(a_capture_that_fails_part_way_leaves_no_graph_behind),
          CASE(a_graph_that_lacks_a_kernel_is_not_used), CASE(a_refused_replay_is_launched_instead),
          CASE(no_graphs_are_made_without_memory_for_cublas),
          CASE(a_fault_in_a_replay_names_the_setting_that_turns_graphs_off),
          CASE(a_reproducible_job_passes_the_exact_check))
