/* These tests check that tasks on emulated GPUs survive an overflow or a lack of memory, and
 * deliver nothing wrong after a GPU or NCCL has failed. */
#include <stdlib.h>

#include "tests/gpu/emulated_engine.h"

/* A sanitizer slows fake CUDA tenfold, so the sweeps then try fewer points. */
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
enum { THINNING = 7 };
#else
enum { THINNING = 1 };
#endif

/* One GPU has no threads of its own for TSan to check, so there the sweeps start with two. */
#ifdef __SANITIZE_THREAD__
enum { FIRST_SWEEP = 2 };
#else
enum { FIRST_SWEEP = 0 };
#endif

static fixture f;

static int begin(void **state) {
    fixture_init(&f);
    return 0;
}

static int end(void **state) {
    unsetenv("YOKE_CUDA_GRAPHS");
    fixture_close(&f);
    return 0;
}

/* BatchNorm cancels the first layer's small weights going forward, and so magnifies their gradient
 * going back. That gradient overflows after the later layers' gradients have been delivered. */
TEST(an_overflow_is_done_again_at_a_lower_scale) {
    f.job.precision = YK_PRECISION_FP16;
    f.gains[0] = 1 / 64.0f;
    f.gains[ENGINE_FIXTURE_HEAD] = 8;
    const fixture_sums first = fixture_expect(&f, 1), second = fixture_expect(&f, 2);
    for (int gpus = 1; gpus <= 2; gpus++) {
        start_on_gpus(&f, gpus == 1 ? "70" : "70,75", "", gpus);
        f.fetches = 0;
        fixture_check_batch(&f, 1, &first, ROUNDED);
        assert_true(f.fetches > ENGINE_FIXTURE_FETCHES);
        f.fetches = 0;
        fixture_check_batch(&f, 2, &second, ROUNDED);
        assert_int_equal(f.fetches, ENGINE_FIXTURE_FETCHES);
    }
}

TEST(a_refused_allocation_replans_with_smaller_passes) {
    const fixture_sums expected = fixture_expect(&f, 1);
    /* Without the workspace that cuBLAS gets for graphs, which is not part of the plan. */
    const size_t plenty = start_on_gpus(&f, "86", "memory:1000000", 0)->live_bytes;
    const fake_cuda_counts *counts =
        start_on_gpus(&f, "86", fault_at("memory", plenty / 2).text, 0);
    assert_true(counts->refusals > 0 && counts->live_bytes < plenty);
    fixture_check_batch(&f, 1, &expected, EXACT);

    fixture_close(&f);
    emulate("86", "memory:1000", 0);
    assert_fails(fixture_start(&f, "cuda"), YK_NO_MEMORY, "even for the smallest pass");
}

/* The sweeps over a step's launches run on one GPU and on two, each with and without graphs.
 * Without graphs, they try the points halfway between those with. */
enum { SWEEPS = 4 };

typedef struct {
    const char *gpus;
    size_t last_gpu, first_point, stride, at_start, in_a_step;
} sweep;

static sweep begin_sweep(size_t last_gpu, bool has_graphs, size_t spacing) {
    sweep s = {last_gpu == 0 ? "86" : "86,75", last_gpu, has_graphs ? 0 : spacing,
               .stride = 2 * spacing * THINNING};
    setenv("YOKE_CUDA_GRAPHS", has_graphs ? "1" : "0", 1);
    const fake_cuda_counts *counts = start_on_gpus(&f, s.gpus, "", 0);
    s.at_start = counts->launches[s.last_gpu];
    assert_ok(fixture_run(&f, 1, WHOLE_BATCH));
    s.in_a_step = counts->launches[s.last_gpu] - s.at_start;
    return s;
}

TEST(a_launch_refused_at_any_point_replans_with_smaller_passes) {
    const fixture_sums expected = fixture_expect(&f, 1);
    for (size_t i = FIRST_SWEEP; i < SWEEPS; i++) {
        const sweep s = begin_sweep(i / 2, i % 2 == 0, 6);
        for (size_t n = s.at_start - 6 + s.first_point; n <= s.at_start + s.in_a_step;
             n += s.stride) {
            const fake_cuda_counts *counts =
                start_on_gpus(&f, s.gpus, fault_at("launch_memory", n).text, (int)n);
            fixture_check_batch(&f, 1, &expected, EXACT);
            assert_int_equal(counts->refusals, 1);
        }
    }
}

/* Gradients delivered before the fault must be complete and correct. The task never finishes, so it
 * never counts. */
static void check_gpu_is_lost(const char *gpus, const char *fault, int seed,
                              const fixture_sums *expected, const char *words) {
    start_on_gpus(&f, gpus, fault, seed);
    f.sums = (fixture_sums){0};
    assert_fails(fixture_run(&f, 1, WHOLE_BATCH), YK_SYSTEM, words);
    assert_near(fixture_error(&f.sums, expected), 0, EXACT);
    assert_int_equal(f.sums.deliveries[0], 0); /* The first layer's comes last. */
    f.sums = (fixture_sums){0};
    assert_int_not_equal(fixture_run(&f, 1, WHOLE_BATCH), YK_OK);
    for (size_t t = 0; t < ENGINE_FIXTURE_TENSORS; t++) assert_int_equal(f.sums.deliveries[t], 0);
}

TEST(nothing_is_delivered_after_a_fault_at_any_point) {
    const fixture_sums expected = fixture_expect(&f, 1);
    for (size_t i = FIRST_SWEEP; i < SWEEPS; i++) {
        const sweep s = begin_sweep(i / 2, i % 2 == 0, 5);
        for (size_t n = s.first_point; n < s.in_a_step; n += s.stride)
            check_gpu_is_lost(s.gpus, fault_at("sticky", s.at_start + s.in_a_step - n).text, (int)n,
                              &expected, s.last_gpu == 0 ? "cuda:0" : "cuda:1");
    }
}

TEST(a_gpu_that_hangs_runs_into_a_deadline) {
    const fixture_sums expected = fixture_expect(&f, 1);
    const sweep s = begin_sweep(1, true, 1);
    f.job.cluster.step_timeout_ms = 8000;
    check_gpu_is_lost(s.gpus, fault_at("hang", s.at_start + s.in_a_step).text, 0, &expected,
                      "cuda:1: the card's kernels have not finished");
}

TEST(a_failure_of_nccl_at_any_sum_stops_every_gpu) {
    enum { IN_SELF_TEST = 2, IN_A_STEP = 3 };
    const fixture_sums expected = fixture_expect(&f, 1);
    for (size_t n = 1; n <= IN_A_STEP; n++)
        check_gpu_is_lost("86,75", fault_at("nccl_fails", IN_SELF_TEST + n).text, (int)n, &expected,
                          "cuda:1: NCCL");
}

TEST(a_gpu_that_is_full_is_named) {
    emulate("86/1,75", "", 0);
    assert_fails(fixture_start(&f, "cuda"), YK_NO_MEMORY, "on cuda:0");
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, begin, end)
TEST_MAIN(CASE(an_overflow_is_done_again_at_a_lower_scale),
          CASE(a_refused_allocation_replans_with_smaller_passes),
          CASE(a_launch_refused_at_any_point_replans_with_smaller_passes),
          CASE(nothing_is_delivered_after_a_fault_at_any_point),
          CASE(a_gpu_that_hangs_runs_into_a_deadline),
          CASE(a_failure_of_nccl_at_any_sum_stops_every_gpu), CASE(a_gpu_that_is_full_is_named))
