#include "base/mapping_guard.h"

#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/thread.h"
#include "tests/support/check.h"

enum { FILE_BYTES = 200000 };

typedef struct {
    yk_bytes file;
    uint8_t last_byte;
    yk_status status;
    yk_error error;
} reading;

static reading map_and_truncate(off_t size) {
    static uint8_t ones[FILE_BYTES];
    const yk_path path = test_scratch("ones");
    reading r = {0};
    memset(ones, 1, sizeof ones);
    assert_ok(yk_file_replace(path.text, &(yk_bytes){ones, sizeof ones}, 1, test_error));
    assert_ok(yk_file_map(path.text, &r.file, test_error));
    assert_int_equal(truncate(path.text, size), 0);
    return r;
}

static void *read_last_byte(void *argument) {
    reading *r = argument;
    const yk_mapping_guard guard = yk_mapping_guard_begin();
    r->last_byte = r->file.data[FILE_BYTES - 1];
    r->status = yk_mapping_guard_end(&guard, YK_OK, "ones", &r->error);
    yk_file_unmap(&r->file);
    return NULL;
}

TEST(a_lost_page_is_an_error_only_for_the_thread_that_reads_it) {
    reading all[] = {map_and_truncate(0), map_and_truncate(FILE_BYTES), map_and_truncate(1)};
    yk_thread threads[3];
    for (int i = 0; i < 3; i++)
        assert_ok(yk_thread_start(&threads[i], "reader", read_last_byte, &all[i], test_error));
    for (int i = 0; i < 3; i++) {
        yk_thread_join(&threads[i]);
        assert_int_equal(all[i].last_byte, i == 1);
        assert_int_equal(all[i].status, i == 1 ? YK_OK : YK_BAD_INPUT);
    }
    assert_non_null(strstr(all[0].error.cause, "ones became shorter"));
}

TEST(only_the_innermost_guard_fails_and_the_last_restores_the_handler) {
    struct sigaction before, after;
    reading r = map_and_truncate(0);
    sigaction(SIGBUS, NULL, &before);
    const yk_mapping_guard outer = yk_mapping_guard_begin();
    read_last_byte(&r);
    assert_int_equal(r.status, YK_BAD_INPUT);
    assert_ok(yk_mapping_guard_end(&outer, YK_OK, "outer", test_error));
    sigaction(SIGBUS, NULL, &after);
    assert_true(before.sa_handler == after.sa_handler);
}

TEST_MAIN(RUN(a_lost_page_is_an_error_only_for_the_thread_that_reads_it),
          RUN(only_the_innermost_guard_fails_and_the_last_restores_the_handler))
