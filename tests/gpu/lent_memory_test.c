/* These tests check when emulated GPUs copy directly to and from the buffers that libyoke lends,
 * and when they copy through staging memory. */
#include "tests/gpu/emulated_engine.h"

enum { SCRATCH_BYTES = 1 << 16 }; /* The size of the self-test's buffer. */
/* The engine fixture keeps one weight outside its pinned memory, and a counter has no values to
 * lend. */
enum { ALWAYS_STAGED = 2, ALL_STAGED = ENGINE_FIXTURE_FETCHES + ENGINE_FIXTURE_TENSORS };

static fixture f;
static fixture_sums expected;

static int begin(void **state) {
    fixture_init(&f);
    expected = fixture_expect(&f, 1);
    return 0;
}

static int end(void **state) {
    fixture_close(&f);
    return 0;
}

static int staged_in_a_step(void) {
    f.staged = 0;
    fixture_check_batch(&f, 1, &expected, EXACT);
    return f.staged;
}

TEST(memory_is_unregistered_before_it_is_unmapped) {
    const fake_cuda_counts *counts = start_on_gpus(&f, "86,75", "", 0);
    assert_int_equal(staged_in_a_step(), ALWAYS_STAGED);
    fixture_replace_buffers(&f);
    assert_int_equal(staged_in_a_step(), ALWAYS_STAGED);
    fixture_close(&f);
    assert_int_equal(counts->registered_bytes, 0);
}

TEST(gpus_that_fail_the_test_on_known_numbers_use_staging) {
    static const char *const faults[] = {"register_stale", "register_unsupported",
                                         "register_bad_copies"};
    for (size_t i = 0; i < 2 * YK_COUNT(faults); i++) {
        const fake_cuda_counts *counts =
            start_on_gpus(&f, i % 2 == 0 ? "86" : "86,75", faults[i / 2], 0);
        assert_int_equal(staged_in_a_step(), ALL_STAGED);
        assert_int_equal(counts->registered_bytes, 0);
    }
}

TEST(each_tensor_is_copied_once_each_way_without_staging) {
    static const char *const hosts[][2] = {{"86", ""}, {"86,75", ""}, {"86,75", "nccl_refuses"}};
    for (size_t i = 0; i < YK_COUNT(hosts); i++) {
        fake_cuda_counts *counts = start_on_gpus(&f, hosts[i][0], hosts[i][1], 0);
        const size_t uploads = (i == 0 ? 1 : 2) * (size_t)(ENGINE_FIXTURE_FETCHES - 1);
        counts->registered_copies = 0;
        assert_int_equal(staged_in_a_step(), ALWAYS_STAGED);
        assert_int_equal(counts->registered_copies, uploads + ENGINE_FIXTURE_TENSORS - 1);
    }
}

/* The weights' buffer is registered first, which leaves too little of the limit for the
 * gradients'. */
TEST(a_buffer_that_is_refused_is_staged_and_the_other_is_not) {
    const yk_short_string fault = fault_at("register_limit", SCRATCH_BYTES);
    start_on_gpus(&f, "86", fault.text, 0);
    assert_int_equal(staged_in_a_step(), 1 + ENGINE_FIXTURE_TENSORS);
}

/* Fake CUDA aborts if memory is registered while a sum waits for another GPU. */
TEST(memory_that_is_pinned_during_a_task_is_registered_after_it) {
    start_on_gpus(&f, "86/8192/0.001,86,86", "", 0);
    fixture_unpin(&f);
    f.pins_in_task = true;
    assert_int_equal(staged_in_a_step(), ALL_STAGED);
    assert_int_equal(staged_in_a_step(), ALWAYS_STAGED);
}

TEST(staging_survives_withdrawn_tasks) {
    start_on_gpus(&f, "86,75", "register_unsupported", 0);
    fixture_check_divisions(&f, EXACT);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, begin, end)
TEST_MAIN(CASE(memory_is_unregistered_before_it_is_unmapped),
          CASE(gpus_that_fail_the_test_on_known_numbers_use_staging),
          CASE(each_tensor_is_copied_once_each_way_without_staging),
          CASE(a_buffer_that_is_refused_is_staged_and_the_other_is_not),
          CASE(memory_that_is_pinned_during_a_task_is_registered_after_it),
          CASE(staging_survives_withdrawn_tasks))
