/* These tests check that emulated GPUs replay their passes as CUDA graphs, and that they give the
 * right results without graphs when capture or replay goes wrong. */
#include <stdlib.h>
#include <string.h>

#include "tests/gpu/emulated_engine.h"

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
    yk_folder_remove(test_scratch("cache/yoke/algorithms").text);
    return 0;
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
    const fake_cuda_counts *counts = start_on_gpus(&f, "86", "", 0);
    const step_counts replayed = check_a_step(counts);
    assert_true(replayed.launches > 0);
    assert_int_equal(replayed.replayed, replayed.launches);
    fixture_close(&f);
    assert_int_equal(counts->live_graphs + counts->live_bytes, 0);

    const step_counts launched = check_a_step(start_on_gpus(&f, "86", "capture_fails:1", 0));
    assert_int_equal(launched.replayed, 0);
    assert_int_equal(launched.launches, replayed.launches);
    assert_true(replayed.calls < launched.calls);
}

TEST(a_capture_that_fails_part_way_leaves_no_graph_behind) {
    const fake_cuda_counts *counts = start_on_gpus(&f, "86", "capture_fails:5", 0);
    assert_int_equal(counts->live_graphs, 0);
    assert_int_equal(check_a_step(counts).replayed, 0);
}

TEST(a_graph_that_lacks_a_kernel_is_not_used) {
    assert_int_equal(check_a_step(start_on_gpus(&f, "86", "capture_skips:2", 0)).replayed, 0);
}

static void check_that_it_is_found_idle(size_t graph) {
    const fake_cuda_counts *counts = start_on_gpus(&f, "86", fault_at("graph_idle", graph).text, 0);
    require(check_a_step(counts).replayed == 0, "graph %zu was not checked", graph);
}

/* The batch has three sizes of pass. This tries each graph of the first, and the very last. */
TEST(every_graph_is_checked) {
    const size_t graphs = start_on_gpus(&f, "86", "", 0)->live_graphs;
    assert_true(graphs > 0 && graphs % 3 == 0);
    for (size_t graph = 1; graph <= graphs / 3; graph++) check_that_it_is_found_idle(graph);
    check_that_it_is_found_idle(graphs);
}

static bool replays(const char *fault) {
    const fake_cuda_counts *counts = start_on_gpus(&f, "86", fault, 0);
    const size_t at_start = counts->replayed_launches;
    assert_ok(fixture_run(&f, 1, THREE_SLICES));
    return counts->replayed_launches > at_start;
}

TEST(graphs_are_checked_with_smaller_numbers_if_the_first_ones_overflow) {
    assert_true(replays("product_limit:3"));
}

TEST(results_that_are_never_finite_do_not_pass_the_check) {
    assert_false(replays("product_limit:200"));
}

TEST(a_refused_replay_is_launched_instead) {
    assert_int_equal(check_a_step(start_on_gpus(&f, "86", "replay_refused:3", 0)).replayed, 0);
}

TEST(no_graphs_are_made_without_memory_for_cublas) {
    assert_int_equal(check_a_step(start_on_gpus(&f, "86", "memory:1000000", 0)).replayed, 0);
}

TEST(after_a_fault_in_a_replay_the_next_start_does_without_graphs) {
    setenv("YOKE_CUDA_GRAPHS", "0", 1);
    const step_counts launched = check_a_step(start_on_gpus(&f, "86", "", 0));
    assert_int_equal(launched.replayed, 0);
    fixture_close(&f);
    setenv("YOKE_CUDA_GRAPHS", "no", 1);
    assert_fails(fixture_start(&f, "cuda"), YK_BAD_INPUT, "must be 0 or 1");

    /* The warm-up launches two passes, which take under three steps' launches, and then replays
     * four. */
    const yk_short_string fault = fault_at("sticky", 3 * launched.launches);
    fixture_close(&f);
    unsetenv("YOKE_CUDA_GRAPHS");
    emulate("86", fault.text, 0);
    assert_int_equal(fixture_start(&f, "cuda"), YK_SYSTEM);
    assert_non_null(strstr(test_error->remedy, "it will do without CUDA graphs"));
    assert_int_equal(check_a_step(start_on_gpus(&f, "86", "", 0)).replayed, 0);
    assert_true(check_a_step(start_on_gpus(&f, "90", "", 0)).replayed > 0);
}

TEST(a_reproducible_job_passes_the_exact_check) {
    f.job.reproducible = true;
    const fake_cuda_counts *counts = start_on_gpus(&f, "86", "", 0);
    const fake_cuda_counts before = *counts;
    assert_ok(fixture_run(&f, 1, (yk_range){0, 1}));
    assert_true(counts->replayed_launches > before.replayed_launches);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, begin, end)
TEST_MAIN(CASE(every_launch_of_a_step_is_replayed),
          CASE(a_capture_that_fails_part_way_leaves_no_graph_behind),
          CASE(a_graph_that_lacks_a_kernel_is_not_used), CASE(a_refused_replay_is_launched_instead),
          CASE(every_graph_is_checked),
          CASE(graphs_are_checked_with_smaller_numbers_if_the_first_ones_overflow),
          CASE(results_that_are_never_finite_do_not_pass_the_check),
          CASE(no_graphs_are_made_without_memory_for_cublas),
          CASE(after_a_fault_in_a_replay_the_next_start_does_without_graphs),
          CASE(a_reproducible_job_passes_the_exact_check))
