/* These tests cover how a worker's emulated GPUs keep in step with each other, and how they time
 * their algorithms. */
#include <glob.h>
#include <stdlib.h>

#include "tests/gpu/emulated_engine.h"

static fixture f;

static int begin(void **state) {
    unsetenv("CUDA_LAUNCH_BLOCKING");
    fixture_init(&f);
    return 0;
}

static int end(void **state) {
    setenv("YOKE_TUNING_TIME", "0", 1);
    unsetenv("YOKE_CUDA_GRAPHS");
    fixture_close(&f);
    return 0;
}

TEST(gpus_that_sum_with_nccl) {
    static const char *const hosts[] = {"86,75", "61/8192/1,90/8192/4,70/8192/2",
                                        "86/8192/0.001,86,86"};
    for (int i = 0; i < (int)YK_COUNT(hosts); i++) {
        const fake_cuda_counts *counts = start_on_gpus(&f, hosts[i], "", i);
        const size_t at_start = counts->reductions;
        fixture_check_divisions(&f, EXACT);
        assert_true(counts->reductions > at_start);
    }
}

TEST(gpus_sum_in_host_memory_when_nccl_fails_its_self_test) {
    static const char *const faults[] = {"nccl_refuses", "nccl_never_joins", "nccl_never_sums",
                                         "nccl_miscounts"};
    f.job.cluster.join_timeout_ms = 5000;
    for (size_t i = 0; i < YK_COUNT(faults); i++) {
        const fake_cuda_counts step = count_a_step(&f, "86,75", faults[i], EXACT);
        assert_true(step.reductions == 0 && step.launches[0] > 0 && step.launches[1] > 0);
    }
}

static double share_of_first(const char *gpus) {
    const fake_cuda_counts step = count_a_step(&f, gpus, "", EXACT);
    assert_true(step.bytes_down[0] > 0 && step.bytes_down[1] > 0);
    return (double)step.bytes_up[0] / (double)(step.bytes_up[0] + step.bytes_up[1]);
}

TEST(shares_follow_speed) {
    assert_true(share_of_first("86/8192/3,86/8192/1") > 0.6);
    assert_true(share_of_first("86/8192/1,86/8192/3") < 0.4);
    assert_near(share_of_first("86,86"), 0.5, 0.1);
    assert_int_equal(count_a_step(&f, "86/8192/0.001,86", "", EXACT).launches[0], 0);
}

/* The launch queue is cut to a length that this small model's backward pass could fill. */
TEST(no_gpu_queues_work_behind_a_sum_that_another_has_not_queued) {
    const fixture_sums expected = fixture_expect(&f, 1);
    for (int seed = 0; seed < 3; seed++) {
        const fake_cuda_counts *counts = emulate("86/8192/1,86/8192/2", "launch_queue:8", seed);
        assert_ok(fixture_start(&f, "cuda"));
        const size_t at_start = counts->reductions;
        fixture_check_batch(&f, 1, &expected, EXACT);
        assert_true(counts->reductions > at_start);
        fixture_close(&f);
    }
}

TEST(gpus_sum_in_host_memory_when_a_call_to_nccl_never_returns) {
    const fixture_sums expected = fixture_expect(&f, 1);
    const fake_cuda_counts *counts = emulate("86,75", "nccl_never_launches", 0);
    f.job.cluster.join_timeout_ms = 5000;
    assert_ok(fixture_start(&f, "cuda"));
    fixture_check_batch(&f, 1, &expected, EXACT);
    assert_true(counts->reductions == 0 && counts->launches[0] > 0 && counts->launches[1] > 0);
}

TEST(gpus_sum_in_host_memory_when_launches_block) {
    const fixture_sums expected = fixture_expect(&f, 1);
    const fake_cuda_counts *counts = emulate("86,75", "", 0);
    setenv("CUDA_LAUNCH_BLOCKING", "1", 1);
    assert_ok(fixture_start(&f, "cuda"));
    fixture_check_batch(&f, 1, &expected, EXACT);
    assert_int_equal(counts->reductions, 0);
}

TEST(only_the_gpus_that_are_named_get_a_context) {
    const fixture_sums expected = fixture_expect(&f, 1);
    const fake_cuda_counts *counts = emulate("86,86,75,86", "", 0);
    assert_ok(fixture_start(&f, "cuda:3,1"));
    fixture_check_batch(&f, 1, &expected, EXACT);
    fixture_close(&f);
    assert_true(counts->reductions > 0);
    assert_int_equal(counts->contexts, 1U << 3 | 1U << 1);
}

/* Runs a step, in which each GPU uploads the weights and its samples of the next step. */
static double samples_more_on_first(const fake_cuda_counts *counts, uint64_t step) {
    const size_t sample_bytes = 36 * sizeof(float);
    const fake_cuda_counts before = *counts;
    f.sums = (fixture_sums){0};
    assert_ok(fixture_run(&f, step, WHOLE_BATCH));
    return ((double)(counts->bytes_up[0] - before.bytes_up[0]) -
            (double)(counts->bytes_up[1] - before.bytes_up[1])) /
           (double)sample_bytes;
}

TEST(a_gpu_that_slows_down_in_the_run_gets_a_smaller_share) {
    enum { STEPS = 10 };
    const fake_cuda_counts *counts = emulate("86,86", "", 0);
    assert_ok(fixture_start(&f, "cuda"));
    const yk_short_string fault = fault_at("throttle", counts->launches[1] + 1);
    double steady = 0, throttled = 0;
    for (uint64_t step = 1; step <= STEPS; step++) steady += samples_more_on_first(counts, step);
    fixture_close(&f);

    emulate("86,86", fault.text, 0);
    assert_ok(fixture_start(&f, "cuda"));
    for (uint64_t step = 1; step <= STEPS; step++) throttled += samples_more_on_first(counts, step);
    assert_near(steady / STEPS, 0, 6);
    assert_true(throttled / STEPS > steady / STEPS + 8);
    const fixture_sums expected = fixture_expect(&f, STEPS + 1);
    fixture_check_batch(&f, STEPS + 1, &expected, EXACT);
}

static size_t count_files(const char *pattern) {
    glob_t found;
    if (glob(test_scratch(pattern).text, 0, NULL, &found) != 0) return 0;
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

/* Starts with algorithms timed, and none cached. Doing without graphs shortens the warm-up. */
static fake_cuda_counts *start_timed(const char *gpus, const char *fault) {
    fixture_close(&f);
    fake_cuda_counts *counts = emulate(gpus, fault, 0);
    yk_folder_remove(test_scratch("cache").text);
    setenv("YOKE_TUNING_TIME", "10m", 1);
    setenv("YOKE_CUDA_GRAPHS", "0", 1);
    assert_ok(fixture_start(&f, "cuda"));
    return counts;
}

/* The third GPU is of the first one's kind, so it only checks the choices that the first cached. */
TEST(each_kind_of_gpu_times_its_own_algorithms) {
    f.job.precision = YK_PRECISION_BF16;
    const fixture_sums expected = fixture_expect(&f, 1);
    const fake_cuda_counts *counts = start_timed("86,90,86", "");
    assert_int_equal(count_files("cache/yoke/algorithms/*sm86*"), 1);
    assert_int_equal(count_files("cache/yoke/algorithms/*sm90*"), 1);
    assert_int_equal(counts->launches[1], counts->launches[0]);
    assert_true(counts->launches[2] < counts->launches[0]);
    const size_t at_start = counts->reductions;
    fixture_check_batch(&f, 1, &expected, ROUNDED);
    assert_true(counts->reductions > at_start);
    fixture_close(&f);
    assert_int_equal(counts->live_bytes + counts->live_descriptors, 0);
}

/* The GPU has a budget of 1 MiB, above its headroom. Timing leaves less than the plan needs, but
 * would cause no allocation to fail. */
TEST(the_memory_that_timing_takes_comes_out_of_the_budget) {
    const fixture_sums expected = fixture_expect(&f, 1);
    const size_t plenty = start_timed("86/385", "")->live_bytes;
    const fake_cuda_counts *counts =
        start_timed("86/385", fault_at("kernel_memory", YK_MIB - plenty / 2).text);
    assert_true(counts->live_bytes < plenty && counts->refusals == 0);
    fixture_check_batch(&f, 1, &expected, EXACT);
}

TEST(a_job_that_fitted_before_timing_is_not_refused_after_it) {
    const fixture_sums expected = fixture_expect(&f, 1);
    start_timed("86/385", fault_at("kernel_memory", YK_MIB).text);
    fixture_check_batch(&f, 1, &expected, EXACT);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, begin, end)
TEST_MAIN(CASE(gpus_that_sum_with_nccl),
          CASE(gpus_sum_in_host_memory_when_nccl_fails_its_self_test), CASE(shares_follow_speed),
          CASE(no_gpu_queues_work_behind_a_sum_that_another_has_not_queued),
          CASE(gpus_sum_in_host_memory_when_a_call_to_nccl_never_returns),
          CASE(gpus_sum_in_host_memory_when_launches_block),
          CASE(only_the_gpus_that_are_named_get_a_context),
          CASE(a_gpu_that_slows_down_in_the_run_gets_a_smaller_share),
          CASE(each_kind_of_gpu_times_its_own_algorithms),
          CASE(the_memory_that_timing_takes_comes_out_of_the_budget),
          CASE(a_job_that_fitted_before_timing_is_not_refused_after_it))
