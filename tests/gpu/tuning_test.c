/* These tests have emulated GPUs choose their algorithms by timing. fake_cuda/convolution.cc has
 * the engines' speeds and faults. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels/select/open_backend.h"
#include "tests/conformance/case_runner.h"
#include "tests/conformance/operands.h"
#include "tests/gpu/emulation.h"
#include "tests/support/engine_fixture.h"

#define FIRST_GUESS "cuDNN engine 2 (guess 3)"
#define SECOND_FASTEST "cuDNN engine 4 (guess 5)"
#define FASTEST "cuDNN engine 7 (guess 6)"
#define IMAGES                                                                                     \
    {                                                                                              \
        ACTIVATION, YK_CHANNELS_LAST, {                                                            \
            4, { 2, 8, 6, 6 }                                                                      \
        }                                                                                          \
    }

enum { IMAGE_BYTES = 2 * 8 * 6 * 6 * 2 };

static const conformance_case conv = {"conv",
                                      YK_OP_CONV,
                                      {.window = {3, 1, 1}},
                                      .inputs = {IMAGES, {YK_F32, .shape = {4, {8, 8, 3, 3}}}}};

static char logged[8192];
static yk_tuning_config tuning;
static yk_algorithm_limits limits;
static yk_devices devices;
static yk_backend *backend;
static const fake_cuda_counts *counts;
static size_t launches; /* In the last `prepare`. */

static void log_line(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(logged + strlen(logged), sizeof logged - strlen(logged), format, arguments);
    va_end(arguments);
}

static int begin(void **state) {
    tuning = (yk_tuning_config){600000, test_scratch("algorithms"), log_line, YK_KERNELS_OPTIMIZED};
    limits = (yk_algorithm_limits){.workspace_bytes = YK_MIB, .trial_bytes = YK_GIB};
    yk_folder_remove(tuning.folder.text);
    unsetenv("FAKE_CUDA_CUDNN_SPEED");
    unsetenv("FAKE_CUDA_CUDNN");
    return 0;
}

static int end(void **state) {
    if (backend == NULL) return 0;
    yk_backend_destroy(backend);
    backend = NULL;
    assert_int_equal(counts->live_bytes + counts->live_descriptors, 0);
    return 0;
}

/* Opens the GPU as a new process would. */
static void start(const char *gpu, const char *fault) {
    end(NULL);
    logged[0] = '\0';
    counts = emulate(gpu, fault, 0);
    assert_ok(yk_devices_find("cuda:0", &devices, test_error));
    const yk_cuda_plugin *plugin = dlsym(dlopen(devices.cuda.build.text, RTLD_NOW), "yk_cuda");
    assert_ok(
        plugin->open(0, &(yk_device_config){.timeout_ms = 200000}, &tuning, &backend, test_error));
}

static yk_status prepare(const conformance_case *c, yk_precision precision, yk_kernel **out) {
    yk_kernel_desc desc = conformance_describe(c, precision);
    desc.limits = limits;
    const size_t before = counts->launches[0];
    const yk_status status = backend->call->prepare(backend, &desc, out, test_error);
    launches = counts->launches[0] - before;
    return status;
}

static void expect_in(yk_precision precision, const conformance_case *c, const char *algorithm) {
    yk_kernel *kernel = NULL;
    yk_kernel_timing timing;
    assert_ok(prepare(c, precision, &kernel));
    assert_ok(yk_device_time_kernel(&devices, backend, kernel, &timing, test_error));
    backend->call->discard(backend, kernel);
    assert_string_equal(timing.algorithm.text, algorithm);
}

static void expect(const conformance_case *c, const char *algorithm) {
    expect_in(YK_PRECISION_BF16, c, algorithm);
}

static bool has_logged(const char *words) { return strstr(logged, words) != NULL; }

TEST(the_fastest_is_timed_once_and_checked_once_in_each_process) {
    start("90", "");
    expect(&conv, FASTEST);
    assert_true(has_logged("timing algorithms") && !has_logged("warning"));
    const size_t to_time = launches;
    expect(&conv, FASTEST);
    assert_int_equal(launches, 0);
    start("90", "");
    expect(&conv, FASTEST);
    assert_true(launches > 0 && launches < to_time / 3);
    assert_string_equal(logged, "");
}

TEST(another_card_library_or_precision_is_timed_again) {
    for (int i = 0; i < 4; i++) {
        if (i == 2) setenv("FAKE_CUDA_CUDNN", "91900", 1);
        start(i == 0 ? "90" : "86", "");
        expect_in(i == 3 ? YK_PRECISION_FP16 : YK_PRECISION_BF16, &conv, FASTEST);
        assert_true(has_logged("timing algorithms"));
    }
}

TEST(a_gain_within_the_noise_keeps_the_first_guess) {
    start("86", "");
    expect_in(YK_PRECISION_FP32, &conv, "cuDNN engine 5 (guess 1)");
    assert_true(launches > 0 && counts->tensor_core_launches == 0);
}

TEST(a_reproducible_job_neither_times_nor_reads_the_cache) {
    start("90", "");
    expect(&conv, FASTEST);
    limits.deterministic = true;
    expect(&conv, FIRST_GUESS);
    assert_int_equal(launches, 0);
}

TEST(the_choice_follows_the_memory) {
    for (int i = 0; i < 4; i++) {
        start("90", "");
        limits.workspace_bytes = (size_t)(1 + i % 2) * IMAGE_BYTES;
        expect(&conv, i % 2 == 0 ? SECOND_FASTEST : FASTEST);
        assert_int_equal(has_logged("timing algorithms"), i < 2);
    }
    limits.trial_bytes = 3 * (size_t)IMAGE_BYTES;
    expect(&conv, SECOND_FASTEST);
    assert_int_equal(launches, 0);
}

TEST(a_trial_that_gets_no_memory_is_tried_at_the_next_start) {
    yk_kernel *kernel = NULL;
    start("90", "memory:1000");
    assert_ok(prepare(&conv, YK_PRECISION_BF16, &kernel));
    backend->call->discard(backend, kernel);
    assert_true(has_logged("warning") && has_logged("out of memory"));
    start("90", "");
    expect(&conv, FASTEST);
}

/* Many shapes are prepared, since the first few may take less than the millisecond. */
TEST(timing_stops_when_its_time_is_spent) {
    tuning.limit_ms = 1;
    start("90", "");
    conformance_case wider = conv;
    for (; !has_logged("is spent"); wider.inputs[0].shape.dims[3]++) expect(&wider, FASTEST);
    expect(&wider, FIRST_GUESS);
    assert_int_equal(launches, 0);
    expect(&conv, FASTEST);
}

TEST(a_broken_engine_is_left_out_aloud_even_if_it_was_cached) {
    static const char *const faults[][2] = {{"engine_wrong", "its result is off by 0."},
                                            {"engine_idle", "its result is off by inf"},
                                            {"engine_refuses", "cudnnBackendExecute"}};
    for (size_t i = 0; i < 2 * YK_COUNT(faults); i++) {
        yk_folder_remove(tuning.folder.text);
        start("90", "");
        if (i % 2 == 1) expect(&conv, FASTEST);
        start("90", faults[i / 2][0]);
        expect(&conv, SECOND_FASTEST);
        assert_true(has_logged("warning: cuda:0: not using " FASTEST) &&
                    has_logged(faults[i / 2][1]));
    }
}

TEST(an_engine_that_faults_the_card_is_not_tried_again) {
    yk_kernel *kernel = NULL;
    start("90", "engine_faults");
    assert_fails(prepare(&conv, YK_PRECISION_BF16, &kernel), YK_SYSTEM, "start the worker again");
    yk_backend_destroy(backend);
    backend = NULL;
    start("90", "engine_faults");
    expect(&conv, FIRST_GUESS);
    expect_in(YK_PRECISION_FP16, &conv, FIRST_GUESS);
    assert_true(has_logged("using default algorithms"));
}

TEST(a_cache_that_cannot_be_written_costs_only_time) {
    tuning.folder = (yk_path){"/dev/null/algorithms"};
    start("90", "");
    expect(&conv, FASTEST);
    assert_true(has_logged("every start will time algorithms again"));
}

TEST(depthwise_goes_to_cudnn_if_that_is_faster_and_right) {
    static const char *const hosts[][3] = {
        {"0.001", "", "Yoke"}, {"1000", "groups_wrong", "Yoke"}, {"1000", "", FASTEST}};
    const yk_type x = {ACTIVATION, YK_CHANNELS_LAST, YK_SHAPE(48, 8, 24, 2)};
    const yk_type w = {YK_F32, YK_ROW_MAJOR, YK_SHAPE(8, 1, 3, 3)};
    const yk_attributes attributes = {.to = x, .window = {3, 1, 1}};
    const conformance_case directions[] = {
        {"", YK_OP_DEPTHWISE, attributes, .inputs = {x, w}},
        {"", YK_OP_DEPTHWISE_BACKWARD_DATA, attributes, .inputs = {x, w}},
        {"", YK_OP_DEPTHWISE_BACKWARD_WEIGHT, attributes, .inputs = {x, x}}};
    for (size_t i = 0; i < YK_COUNT(hosts); i++) {
        yk_folder_remove(tuning.folder.text);
        setenv("FAKE_CUDA_CUDNN_SPEED", hosts[i][0], 1);
        start("90", hosts[i][1]);
        for (size_t d = 0; d < YK_COUNT(directions); d++) expect(&directions[d], hosts[i][2]);
        assert_int_equal(has_logged("not using cuDNN for depthwise"), i == 1);
    }
}

TEST(both_operators_of_an_lstm_go_to_cudnn_if_that_is_faster_and_right) {
    static const struct {
        yk_precision precision;
        const char *speed, *fault, *algorithm;
    } hosts[] = {{YK_PRECISION_FP32, "1", "", "Yoke"},
                 {YK_PRECISION_FP32, "20", "", "cuDNN's RNN"},
                 {YK_PRECISION_BF16, "20", "", "cuDNN's RNN"},
                 {YK_PRECISION_FP16, "20", "rnn_wrong", "Yoke"}};
    const yk_type h = {ACTIVATION, .shape = YK_SHAPE(15, 24)},
                  gates = {ACTIVATION, .shape = YK_SHAPE(15, 96)},
                  w = {YK_F32, .shape = YK_SHAPE(96, 24)}, bias = {YK_F32, .shape = YK_SHAPE(96)},
                  cells = {YK_F32, .shape = h.shape};
    const conformance_case operators[] = {
        {"", YK_OP_LSTM, {.steps = 5}, .inputs = {gates, w, bias}},
        {"", YK_OP_LSTM_BACKWARD, {.steps = 5}, .inputs = {h, gates, cells, w, h}}};
    for (size_t i = 0; i < YK_COUNT(hosts); i++) {
        yk_folder_remove(tuning.folder.text);
        setenv("FAKE_CUDA_CUDNN_SPEED", hosts[i].speed, 1);
        start("90", hosts[i].fault);
        for (int o = 0; o < 2; o++)
            expect_in(hosts[i].precision, &operators[o], hosts[i].algorithm);
        assert_int_equal(launches, 0);
        assert_int_equal(has_logged("warning"), hosts[i].fault[0] != '\0');
    }
}

static const yk_backend_vtable *plain;
static bool has_used_cudnn[YK_OP_COUNT];

static yk_status prepare_timed(yk_backend *b, const yk_kernel_desc *desc, yk_kernel **out,
                               yk_error *err) {
    yk_kernel_desc timed = *desc;
    yk_kernel_timing timing;
    if (desc->op < YK_OP_DEPTHWISE || desc->op > YK_OP_DEPTHWISE_BACKWARD_WEIGHT)
        return plain->prepare(b, desc, out, err);
    timed.limits = limits;
    YK_TRY(plain->prepare(b, &timed, out, err));
    YK_TRY(yk_device_time_kernel(&devices, b, *out, &timing, err));
    has_used_cudnn[desc->op] |= strstr(timing.algorithm.text, "cuDNN") != NULL;
    return YK_OK;
}

TEST(depthwise_through_cudnn_conforms) {
    static yk_backend_vtable timed;
    setenv("FAKE_CUDA_CUDNN_SPEED", "1000", 1);
    start("90", "");
    timed = *(plain = backend->call);
    timed.prepare = prepare_timed;
    backend->call = &timed;
    assert_ok(conformance_check(backend, YK_PRECISION_FP32, test_error));
    for (yk_op op = YK_OP_DEPTHWISE; op <= YK_OP_DEPTHWISE_BACKWARD_WEIGHT; op++)
        assert_true(has_used_cudnn[op]);
    assert_false(has_logged("warning"));
}

TEST(the_self_test_passes_every_operator_of_a_healthy_gpu) {
    tuning.kernels = YK_KERNELS_TESTED;
    limits = (yk_algorithm_limits){.workspace_bytes = YK_MIB};
    start("90", "");
    for (size_t i = 0; i < conformance_case_count; i++) {
        static const yk_precision precisions[] = {YK_PRECISION_FP32, YK_PRECISION_BF16,
                                                  YK_PRECISION_FP16};
        yk_kernel *kernel = NULL;
        assert_ok(prepare(&conformance_cases[i], precisions[i / 4 % 3], &kernel));
        backend->call->discard(backend, kernel);
        assert_ok(prepare(&conformance_cases[i], precisions[i / 4 % 3], &kernel));
        backend->call->discard(backend, kernel);
        assert_int_equal(launches, 0);
    }
    assert_true(counts->launches[0] > conformance_case_count / 2);
    assert_string_equal(logged, "");
}

TEST(a_worker_times_its_passes_unless_the_job_is_reproducible) {
    static fixture f;
    const yk_path cache = test_scratch("cache/yoke/algorithms");
    for (int is_reproducible = 1; is_reproducible >= 0; is_reproducible--) {
        fixture_init(&f);
        f.job.precision = YK_PRECISION_BF16;
        f.job.reproducible = is_reproducible;
        counts = emulate("86", "", 0);
        setenv("YOKE_TUNING_TIME", "soon", 1);
        assert_fails(fixture_start(&f, "cuda"), YK_BAD_INPUT, "YOKE_TUNING_TIME is \"soon\"");
        fixture_close(&f);
        unsetenv("YOKE_TUNING_TIME");
        assert_ok(fixture_start(&f, "cuda"));
        assert_int_equal(access(cache.text, F_OK) != 0, is_reproducible);
        if (!is_reproducible) {
            const fixture_sums expected = fixture_expect(&f, 1);
            fixture_check_batch(&f, 1, &expected, 0.05);
        }
        fixture_close(&f);
        assert_int_equal(counts->live_bytes + counts->live_descriptors, 0);
    }
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, begin, end)
TEST_MAIN(CASE(the_fastest_is_timed_once_and_checked_once_in_each_process),
          CASE(another_card_library_or_precision_is_timed_again),
          CASE(a_gain_within_the_noise_keeps_the_first_guess),
          CASE(a_reproducible_job_neither_times_nor_reads_the_cache),
          CASE(the_choice_follows_the_memory),
          CASE(a_trial_that_gets_no_memory_is_tried_at_the_next_start),
          CASE(timing_stops_when_its_time_is_spent),
          CASE(a_broken_engine_is_left_out_aloud_even_if_it_was_cached),
          CASE(an_engine_that_faults_the_card_is_not_tried_again),
          CASE(a_cache_that_cannot_be_written_costs_only_time),
          CASE(depthwise_goes_to_cudnn_if_that_is_faster_and_right),
          CASE(both_operators_of_an_lstm_go_to_cudnn_if_that_is_faster_and_right),
          CASE(depthwise_through_cudnn_conforms),
          CASE(the_self_test_passes_every_operator_of_a_healthy_gpu),
          CASE(a_worker_times_its_passes_unless_the_job_is_reproducible))
