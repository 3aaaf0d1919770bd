/* These tests cover how a worker's emulated GPUs keep in step with each other. */
#include "tests/gpu/emulation.h"
#include "tests/support/engine_fixture.h"

#define EXACT 1e-5

static fixture f;

static int begin(void **state) {
    fixture_init(&f);
    return 0;
}

static int end(void **state) {
    fixture_close(&f);
    return 0;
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

#define CASE(name) cmocka_unit_test_setup_teardown(name, begin, end)
TEST_MAIN(CASE(no_gpu_queues_work_behind_a_sum_that_another_has_not_queued),
 CASE(gpus_sum_in_host_memory_when_a_call_to_nccl_never_returns))
