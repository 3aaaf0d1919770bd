/* These tests run whole tasks on emulated GPUs, and compare the results with the reference
 * backend's. */
#include <math.h>

#include "tests/gpu/emulated_engine.h"

static fixture f;

static int begin(void **state) {
    fixture_init(&f);
    return 0;
}

static int end(void **state) {
    fixture_close(&f);
    return 0;
}

TEST(one_gpu_in_any_order_of_its_streams) {
    for (int seed = 0; seed < 4; seed++) {
        const fake_cuda_counts *counts = start_on_gpus(&f, "86", "", seed);
        fixture_check_divisions(&f, EXACT);
        fixture_close(&f);
        assert_int_equal(counts->live_bytes + counts->live_descriptors, 0);
    }
}

TEST(a_step_is_queued_ahead_and_its_copies_overlap_it) {
    const fake_cuda_counts step = count_a_step(&f, "86", "", EXACT);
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

TEST(each_precision_is_as_close_as_it_should_be) {
    for (f.job.precision = 0; f.job.precision < YK_PRECISION_AUTO; f.job.precision++) {
        const bool rounds = f.job.precision != YK_PRECISION_FP32;
        const fake_cuda_counts step = count_a_step(&f, "86", "", rounds ? ROUNDED : EXACT);
        assert_int_equal(step.tensor_core_launches > 0, rounds);
    }
    count_a_step(&f, "61,70,90", "", ROUNDED);
    f.job.precision = YK_PRECISION_BF16; /* A card that lacks it stays exact. */
    count_a_step(&f, "70", "", EXACT);
}

/* Unscaled, the gradients before so small a head would be below fp16's least number, 6e-8. */
TEST(the_scale_saves_small_gradients) {
    f.job.precision = YK_PRECISION_FP16;
    f.gains[ENGINE_FIXTURE_HEAD] = 0x1p-12f;
    f.gains[ENGINE_FIXTURE_HIDDEN] = 0x1p-8f;
    count_a_step(&f, "70", "", ROUNDED);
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

#define CASE(name) cmocka_unit_test_setup_teardown(name, begin, end)
TEST_MAIN(CASE(one_gpu_in_any_order_of_its_streams),
          CASE(a_step_is_queued_ahead_and_its_copies_overlap_it),
          CASE(the_next_samples_go_up_before_their_task_begins),
          CASE(each_precision_is_as_close_as_it_should_be), CASE(the_scale_saves_small_gradients),
          CASE(a_gradient_that_is_never_finite_goes_out_for_the_lead_to_skip))
