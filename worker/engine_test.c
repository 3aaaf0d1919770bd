#include "worker/engine.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "tests/support/fixtures.h"

enum { MOST_TENSORS = 12, MOST_FLOATS = 300 };

static yk_job job;
static yk_workload *workload;
static yk_engine *engine;
static float sums[MOST_TENSORS][MOST_FLOATS];
static int fetches_before_abort;

static yk_status fetch(void *context, size_t tensor, void *into, yk_error *err) {
    if (--fetches_before_abort == 0) return yk_fail(err, YK_ABORTED, "", "withdrawn");
    yk_weights_get(workload->weights, tensor, into);
    return YK_OK;
}

static yk_status deliver(void *context, size_t tensor, const void *values, yk_error *err) {
    const yk_tensor *about = &workload->catalog.tensors[tensor];
    for (size_t i = 0; about->dtype == YK_F32 && i < yk_shape_elements(&about->shape); i++)
        sums[tensor][i] += ((const float *)values)[i];
    return YK_OK;
}

static yk_status run_slices(yk_range slices) {
    yk_task task;
    yk_totals totals;
    assert_true(yk_timeline_task(&workload->timeline, &(yk_assignment){YK_TASK_TRAIN, 1, 1, slices},
                                 &task));
    return yk_engine_run(engine, &task, NULL, &(yk_exchange){NULL, fetch, deliver}, &totals,
                         test_error);
}

/* The batch is seven slices of 4 and three of 3, so most shares take several passes. */
static void start(const char *device) {
    TEST_JOB(&job, "batch=37", "slice=4", "model.dropout=0.25");
    test_give_data(&job, 100);
    assert_ok(yk_workload_open(&job, NULL, &workload, test_error));
    assert_ok(
        yk_engine_create(workload, &(yk_engine_config){device, .threads = 2}, &engine, test_error));
}

static int stop(void **state) {
    yk_engine_destroy(engine);
    yk_workload_destroy(workload);
    return 0;
}

static void check_any_division_gives_the_same_sums(void) {
    static float expected[MOST_TENSORS][MOST_FLOATS];
    const uint64_t slices = yk_timeline_batch(&workload->timeline, 1).slices,
                   allocations = yk_allocation_count();
    memset(sums, 0, sizeof sums);
    for (uint64_t i = 0; i < slices; i++) assert_ok(run_slices((yk_range){i, 1}));
    memcpy(expected, sums, sizeof sums);
    for (uint64_t cut = 1; cut <= slices; cut++) {
        fetches_before_abort = 1 + (int)cut % 5;
        assert_int_equal(run_slices((yk_range){0, slices}), YK_ABORTED);
        memset(sums, 0, sizeof sums);
        assert_ok(run_slices((yk_range){0, cut}));
        if (cut < slices) assert_ok(run_slices((yk_range){cut, slices - cut}));
        for (size_t t = 0; t < MOST_TENSORS; t++)
            for (size_t i = 0; i < MOST_FLOATS; i++) assert_near(sums[t][i], expected[t][i], 1e-5);
    }
    assert_true(fabsf(expected[0][0]) > 1e-3);
    assert_int_equal(yk_allocation_count(), allocations);
}

TEST(on_the_reference_backend) {
    start("reference");
    check_any_division_gives_the_same_sums();
}

TEST(on_the_cpu_backend) {
    start("cpu");
    check_any_division_gives_the_same_sums();
}

TEST_MAIN(cmocka_unit_test_teardown(on_the_reference_backend, stop),
          cmocka_unit_test_teardown(on_the_cpu_backend, stop))
