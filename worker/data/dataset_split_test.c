#include "worker/data/dataset_split.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/random.h"
#include "tests/support/fixtures.h"

/* A sample is large enough for the streaming copy, and not a whole number of cache lines. */
enum { SAMPLES = 7, VALUES = 111 * 101 * 3, HEADER_BYTES = 128 };

typedef struct {
    const char *type; /* "u1" or "f4". */
    const char *is_fortran;
    const char *setting;
} storage;

typedef struct {
    float samples[SAMPLES][VALUES];
    int32_t labels[SAMPLES];
} epoch;

static void write_npy(const char *path, const char *type, const char *is_fortran, const char *shape,
                      yk_bytes values) {
    char header[HEADER_BYTES] = "\x93NUMPY\1\0\x76\0";
    memset(header + 10, ' ', sizeof header - 10);
    const int length = snprintf(header + 10, sizeof header - 10,
                                "{'descr': '<%s', 'fortran_order': %s, 'shape': (%d,%s)}", type,
                                is_fortran, SAMPLES, shape);
    header[10 + length] = ' ';
    const yk_bytes pieces[] = {{(const uint8_t *)header, sizeof header}, values};
    assert_ok(yk_file_replace(path, pieces, YK_COUNT(pieces), test_error));
}

/* Writes images with their channels last, and opens them. */
static yk_split open_split(yk_job *job, storage stored) {
    static float x[SAMPLES * VALUES];
    uint8_t y[SAMPLES];
    for (size_t i = 0; i < YK_COUNT(x); i++) x[i] = yk_random_unit(1, i);
    for (size_t i = 0; i < SAMPLES; i++) y[i] = i % 3;
    TEST_JOB(job, stored.setting);
    job->data.format = YK_FORMAT_NPY;
    YK_COPY_TEXT(job->data.train.x, test_scratch("x.npy").text);
    YK_COPY_TEXT(job->data.train.y, test_scratch("y.npy").text);
    const size_t size = strcmp(stored.type, "u1") == 0 ? YK_COUNT(x) : sizeof x;
    write_npy(job->data.train.x, stored.type, stored.is_fortran, " 111, 101, 3",
              (yk_bytes){(const uint8_t *)x, size});
    write_npy(job->data.train.y, "u1", "False", "", (yk_bytes){y, sizeof y});
    yk_split split = {0};
    assert_ok(yk_split_open(&split, &(yk_source_request){&job->data, .classes = 3}, test_error));
    return split;
}

static yk_status read_epoch(const yk_split *split, epoch *out) {
    yk_read_buffers buffers = {0};
    memset(out, 0, sizeof *out);
    assert_true(yk_split_sample_bytes(split) <= sizeof *out->samples);
    yk_status status = yk_read_buffers_open(&buffers, split, test_error);
    for (uint64_t i = 0; status == YK_OK && i < SAMPLES; i++)
        status =
            yk_read_buffers_read(&buffers, i, &i, out->samples[i], &out->labels[i], test_error);
    yk_read_buffers_close(&buffers);
    return status;
}

/* numpy.save truncates a file that it saves again. */
TEST(truncating_the_labels_or_an_array_in_fortran_order_changes_nothing) {
    static yk_job job;
    static epoch before, after;
    yk_split split = open_split(&job, (storage){"f4", "True", "data.mean=0"});
    assert_ok(read_epoch(&split, &before));
    assert_int_equal(truncate(job.data.train.x, 0), 0);
    assert_int_equal(truncate(job.data.train.y, 0), 0);
    assert_ok(read_epoch(&split, &after));
    assert_memory_equal(&before, &after, sizeof before);
    yk_split_close(&split);
}

TEST(truncating_both_files_is_an_error_that_names_the_samples) {
    static yk_job job;
    static epoch read;
    yk_split split = open_split(&job, (storage){"f4", "False", "data.mean=0"});
    const uint64_t digest = yk_split_digest(&split, &(yk_split){0});
    assert_int_equal(truncate(job.data.train.x, 0), 0);
    assert_int_equal(truncate(job.data.train.y, 0), 0);
    assert_int_not_equal(yk_split_digest(&split, &(yk_split){0}), digest);
    assert_fails(read_epoch(&split, &read), YK_BAD_INPUT, "x.npy has become shorter");
    assert_fails(yk_split_preload(&split, YK_GIB, test_error), YK_BAD_INPUT,
                 "x.npy has become shorter");
    yk_split_close(&split);
}

TEST(a_preloaded_split_gives_the_same_samples_without_its_files) {
    static const storage cases[] = {
        {"u1", "False", "data.mean=0.5"},     {"u1", "False", "data.augment=[crop, flip]"},
        {"u1", "True", "data.uint8=numbers"}, {"f4", "False", "data.layout=nchw"},
        {"f4", "False", "data.size=8"},
    };
    static yk_job job;
    static epoch before, after;
    for (size_t i = 0; i < 2 * YK_COUNT(cases); i++) {
        yk_split split = open_split(&job, cases[i / 2]);
        split.gives_bytes = split.source->is_bytes && i % 2 == 1;
        assert_ok(read_epoch(&split, &before));
        assert_ok(yk_split_preload(&split, YK_GIB, test_error));
        assert_int_equal(truncate(job.data.train.x, 0), 0);
        assert_ok(read_epoch(&split, &after));
        assert_memory_equal(&before, &after, sizeof before);
        yk_split_close(&split);
    }
}

TEST(a_split_is_preloaded_only_into_a_sixteenth_of_the_memory) {
    static yk_job job;
    const size_t size = yk_round_up(SAMPLES * (VALUES + sizeof(int32_t)), sizeof(int32_t));
    yk_split split = open_split(&job, (storage){"u1", "False", "data.mean=0"});
    assert_ok(yk_split_preload(&split, 16 * size - 1, test_error));
    assert_null(split.preloaded);
    assert_ok(yk_split_preload(&split, 16 * size, test_error));
    assert_int_equal(split.preloaded_bytes, size);
    yk_split_close(&split);
}

TEST_MAIN(RUN(a_preloaded_split_gives_the_same_samples_without_its_files),
          RUN(a_split_is_preloaded_only_into_a_sixteenth_of_the_memory),
          RUN(truncating_the_labels_or_an_array_in_fortran_order_changes_nothing),
          RUN(truncating_both_files_is_an_error_that_names_the_samples))
