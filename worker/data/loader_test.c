#include "worker/data/loader.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/random.h"
#include "job/sample_order.h"
#include "tests/support/fixtures.h"

enum { SAMPLES = 90, PIXELS = 36 };

static yk_task task_for(uint64_t key) {
    const uint64_t count = 1 + yk_random(key, 0) % 40;
    return (yk_task){yk_random(key, 1) % 4 == 0 ? YK_TASK_VALIDATE : YK_TASK_TRAIN, key, key,
                     yk_random(key, 2) % (SAMPLES - count), .count = count};
}

static float ring[32][PIXELS];

static void check_run(const yk_sample_run *run, const yk_sample_order *order, uint64_t position) {
    const float(*x)[PIXELS] = (const float(*)[PIXELS])run->samples;
    for (uint64_t i = 0; i < run->count; i++) {
        const uint64_t sample = yk_sample_order_sample(order, position + i);
        assert_near(x[i][0], (float)sample / 100, 0);
        assert_int_equal(run->labels[i], sample % 3);
    }
}

/* Keeps runs on loan for as long as it can, even past the task's end. */
static void take_and_check(yk_loader *loader, const yk_job *job, const yk_task *task,
                           uint64_t count) {
    const yk_sample_order order = yk_sample_order_of(job, SAMPLES, task);
    yk_sample_run run = {0};
    for (uint64_t done = 0; done < count; done += run.count) {
        const size_t most = YK_MIN(1 + done % 7, count - done);
        if (!yk_loader_has_room(loader, most)) yk_loader_release(loader);
        assert_ok(yk_loader_borrow(loader, most, &run, test_error));
        check_run(&run, &order, task->first + done);
    }
}

static yk_loader *open_loader(yk_job *job, yk_split *split, size_t capacity) {
    yk_loader *loader = NULL;
    TEST_JOB(job, "batch=16");
    test_give_data(job, SAMPLES);
    assert_ok(yk_split_open(split, &(yk_source_request){&job->data, .classes = 3}, test_error));
    assert_ok(yk_loader_create(job, split, split, (yk_loader_config){ring, capacity, .threads = 3},
                               &loader, test_error));
    return loader;
}

/* Uses a ring of six samples and three readers. Some tasks are abandoned half way, and some hints
 * of the next task are absent or wrong. */
TEST(a_task_gets_its_own_samples_whatever_was_read_ahead) {
    static yk_job job;
    yk_split split = {0};
    yk_loader *loader = open_loader(&job, &split, 6);
    for (uint64_t i = 1; i < 500; i++) {
        const uint64_t scenario = yk_random(7, i) % 8;
        const yk_task task = task_for(i), hint = task_for(scenario == 0 ? i + 2 : i + 1);
        yk_loader_begin(loader, &task, scenario == 1 ? NULL : &hint);
        take_and_check(loader, &job, &task, scenario == 2 ? task.count / 2 : task.count);
    }
    yk_loader_destroy(loader);
    yk_split_close(&split);
}

TEST(readers_fill_the_ring_and_leave_borrowed_samples_alone) {
    static yk_job job;
    const yk_task task = {YK_TASK_VALIDATE, .count = SAMPLES},
                  other = {YK_TASK_VALIDATE, .first = 50, .count = 16};
    yk_split split = {0};
    yk_sample_run first, second;
    yk_loader *loader = open_loader(&job, &split, 32);
    yk_loader_begin(loader, &task, NULL);
    assert_ok(yk_loader_borrow(loader, SAMPLES, &first, test_error));
    assert_ptr_equal(first.samples, ring);
    assert_int_equal(first.count, 16);
    assert_true(yk_loader_await(loader, 16, yk_now_ms() + job.cluster.step_timeout_ms));
    yk_loader_begin(loader, &other, &task);
    assert_ok(yk_loader_borrow(loader, 16, &second, test_error));
    check_run(&first, &(yk_sample_order){0}, task.first);
    check_run(&second, &(yk_sample_order){0}, other.first);
    yk_loader_begin(loader, &task, NULL);
    assert_false(yk_loader_has_room(loader, 1));
    take_and_check(loader, &job, &task, task.count);
    yk_loader_destroy(loader);
    yk_split_close(&split);
}

TEST(a_sample_that_cannot_be_read_fails_only_the_run_that_has_it) {
    enum { KEPT = 50 };
    static yk_job job;
    yk_split split = {0};
    yk_sample_run run;
    struct stat info;
    yk_loader *loader = open_loader(&job, &split, 32);
    assert_int_equal(stat(job.data.train.x, &info), 0);
    const off_t lost_bytes = (SAMPLES - KEPT) * sizeof *ring;
    assert_int_equal(truncate(job.data.train.x, info.st_size - lost_bytes), 0);
    for (int attempt = 0; attempt < 20; attempt++) {
        const yk_task task = {YK_TASK_VALIDATE, .count = SAMPLES};
        yk_loader_begin(loader, &task, NULL);
        take_and_check(loader, &job, &task, KEPT);
        yk_loader_release(loader);
        assert_fails(yk_loader_borrow(loader, 1, &run, test_error), YK_BAD_INPUT,
                     "x.npy has become shorter");
    }
    yk_loader_destroy(loader);
    yk_split_close(&split);
}

TEST_MAIN(RUN(a_task_gets_its_own_samples_whatever_was_read_ahead),
          RUN(readers_fill_the_ring_and_leave_borrowed_samples_alone),
          RUN(a_sample_that_cannot_be_read_fails_only_the_run_that_has_it))
