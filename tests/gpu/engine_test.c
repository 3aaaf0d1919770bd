/* These tests run whole tasks on emulated GPUs, and compare the results with the reference
 * backend's. */
#include <math.h>
#include <stdlib.h>

#include "tests/gpu/emulated_engine.h"

#define EXACT 1e-5
/* Rounding flips a few ReLUs and pools, and each flip moves a gradient by a sample's worth. */
#define ROUNDED 0.05

/* A sanitizer slows fake CUDA tenfold, so the sweeps then try fewer points. */
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
enum { THINNING = 7 };
#else
enum { THINNING = 1 };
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

/* Runs two steps, and returns fake CUDA's counts for the second. */
static fake_cuda_counts count_a_step(const char *gpus, const char *fault, double tolerance) {
    const fixture_sums first = fixture_expect(&f, 1), second = fixture_expect(&f, 2);
    fake_cuda_counts *counts = start_on_gpus(&f, gpus, fault, 0);
    fixture_check_batch(&f, 1, &first, tolerance);
    *counts = (fake_cuda_counts){.live_bytes = counts->live_bytes,
                                 .registered_bytes = counts->registered_bytes};
    fixture_check_batch(&f, 2, &second, tolerance);
    return *counts;
}

TEST(one_gpu_in_any_order_of_its_streams) {
    for (int seed = 0; seed < 4; seed++) {
        const fake_cuda_counts *counts = start_on_gpus(&f, "86", "", seed);
        fixture_check_divisions(&f, EXACT);
        fixture_close(&f);
        assert_int_equal(counts->live_bytes + counts->live_descriptors, 0);
    }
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
        const fake_cuda_counts step = count_a_step("86,75", faults[i], EXACT);
        assert_true(step.reductions == 0 && step.launches[0] > 0 && step.launches[1] > 0);
    }
}

TEST(a_step_is_queued_ahead_and_its_copies_overlap_it) {
    const fake_cuda_counts step = count_a_step("86", "", EXACT);
    assert_int_equal(step.allocations, 0);
    assert_int_equal(step.mixed_streams, 0);
    assert_true(step.deepest_queue >= 15);
    assert_true(step.overlapped_copies > 0);
}

/* If a task is the one that was predicted, its first samples were uploaded while the GPU was
 * busy. */
TEST(the_next_samples_go_up_before_their_task_begins) {
    const fake_cuda_counts *counts = start_on_gpus(&f, "86", "", 0);
    size_t bytes[3];
    for (size_t i = 0; i < 3; i++) {
        const size_t before = counts->bytes_up[0];
        assert_ok(fixture_run(&f, (uint64_t[]){1, 2, 5}[i], (yk_range){0, 7}));
        bytes[i] = counts->bytes_up[0] - before;
    }
    assert_int_equal(bytes[0], bytes[2]);
    /* The samples, and their labels, keys and loss gradients, each padded. */
    assert_int_equal(bytes[0] - bytes[1], 28 * (36 * sizeof(float)) + 3 * (size_t)YK_ALIGNMENT);
}

static double share_of_first(const char *gpus) {
    const fake_cuda_counts step = count_a_step(gpus, "", EXACT);
    assert_true(step.bytes_down[0] > 0 && step.bytes_down[1] > 0);
    return (double)step.bytes_up[0] / (double)(step.bytes_up[0] + step.bytes_up[1]);
}

TEST(shares_follow_speed) {
    assert_true(share_of_first("86/8192/3,86/8192/1") > 0.6);
    assert_true(share_of_first("86/8192/1,86/8192/3") < 0.4);
    assert_near(share_of_first("86,86"), 0.5, 0.1);
    assert_int_equal(count_a_step("86/8192/0.001,86", "", EXACT).launches[0], 0);
}

TEST(each_precision_is_as_close_as_it_should_be) {
    for (f.job.precision = 0; f.job.precision < YK_PRECISION_AUTO; f.job.precision++) {
        const bool rounds = f.job.precision != YK_PRECISION_FP32;
        const fake_cuda_counts step = count_a_step("86", "", rounds ? ROUNDED : EXACT);
        assert_int_equal(step.tensor_core_launches > 0, rounds);
    }
    count_a_step("61,70,90", "", ROUNDED);
    f.job.precision = YK_PRECISION_BF16; /* A card that lacks it stays exact. */
    count_a_step("70", "", EXACT);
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

/* Unscaled, the gradients before so small a head would be below fp16's least number, 6e-8. */
TEST(the_scale_saves_small_gradients) {
    f.job.precision = YK_PRECISION_FP16;
    f.gains[ENGINE_FIXTURE_HEAD] = 0x1p-12f;
    f.gains[ENGINE_FIXTURE_HIDDEN] = 0x1p-8f;
    count_a_step("70", "", ROUNDED);
}

TEST(a_gradient_that_is_never_finite_goes_out_for_the_lead_to_skip) {
    f.job.precision = YK_PRECISION_FP16;
    const fixture_sums expected = fixture_expect(&f, 2);
    start_on_gpus(&f, "70", "", 0);
    f.gains[ENGINE_FIXTURE_HEAD] = NAN;
    assert_ok(fixture_run(&f, 1, WHOLE_BATCH));
    assert_true(f.sums.deliveries[0] == 1 && isnan(f.sums.at[ENGINE_FIXTURE_HEAD][0]));
    f.gains[ENGINE_FIXTURE_HEAD] = 1;
    fixture_check_batch(&f, 2, &expected, ROUNDED);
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
    for (size_t i = 0; i < SWEEPS; i++) {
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
    for (size_t i = 0; i < SWEEPS; i++) {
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
TEST_MAIN(CASE(one_gpu_in_any_order_of_its_streams), CASE(gpus_that_sum_with_nccl),
          CASE(gpus_sum_in_host_memory_when_nccl_fails_its_self_test),
          CASE(a_step_is_queued_ahead_and_its_copies_overlap_it),
          CASE(the_next_samples_go_up_before_their_task_begins), CASE(shares_follow_speed),
          CASE(each_precision_is_as_close_as_it_should_be),
          CASE(an_overflow_is_done_again_at_a_lower_scale), CASE(the_scale_saves_small_gradients),
          CASE(a_gradient_that_is_never_finite_goes_out_for_the_lead_to_skip),
          CASE(a_refused_allocation_replans_with_smaller_passes),
          CASE(a_launch_refused_at_any_point_replans_with_smaller_passes),
          CASE(nothing_is_delivered_after_a_fault_at_any_point),
          CASE(a_gpu_that_hangs_runs_into_a_deadline),
          CASE(a_failure_of_nccl_at_any_sum_stops_every_gpu), CASE(a_gpu_that_is_full_is_named))
