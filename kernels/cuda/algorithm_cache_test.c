#include "kernels/cuda/algorithm_cache.h"

#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "tests/support/check.h"

static yk_status add(const yk_path *path, const char *problem, size_t index) {
    const yk_algorithm_choice choice = {index, {"engine 7", 100}, SIZE_MAX};
    return yk_algorithm_cache_add(path->text, problem, &choice, "a remark", test_error);
}

/* Returns the index that is chosen, or -1. */
static int find(const yk_path *path, const char *problem, size_t limit_bytes) {
    yk_algorithm_choice choice;
    if (!yk_algorithm_cache_find(path->text, problem, limit_bytes, &choice)) return -1;
    assert_string_equal(choice.algorithm.name, "engine 7");
    return (int)choice.index;
}

TEST(the_last_choice_that_holds_under_the_limit_counts) {
    const yk_path path = test_scratch("new/folder/limits");
    assert_int_equal(find(&path, "conv", 100), -1);
    assert_ok(add(&path, "conv", 1));
    assert_ok(add(&path, "conv", 2));
    assert_ok(add(&path, "conv 2", 3));
    assert_int_equal(find(&path, "conv", SIZE_MAX), 2);
    assert_int_equal(find(&path, "con", 100), -1);
    assert_int_equal(find(&path, "conv", 99), -1);
    const yk_algorithm_choice frugal = {4, {"engine 7", 10}, 100};
    assert_ok(yk_algorithm_cache_add(path.text, "conv", &frugal, "", test_error));
    assert_int_equal(find(&path, "conv", 99), 4);
    assert_int_equal(find(&path, "conv", 100), 2);
}

TEST(damage_anywhere_in_a_line_loses_that_line_alone) {
    const yk_path whole = test_scratch("whole"), path = test_scratch("damaged");
    yk_bytes line;
    assert_ok(add(&whole, "first", 1));
    assert_ok(yk_file_map(whole.text, &line, test_error));
    for (size_t at = 1; at < line.size; at++) {
        for (int is_cut = 0; is_cut < 2; is_cut++) {
            FILE *file = fopen(path.text, "we");
            fwrite(line.data, 1, at, file);
            if (!is_cut) fputc(line.data[at] ^ 1, file);
            if (!is_cut) fwrite(line.data + at + 1, 1, line.size - at - 1, file);
            fclose(file);
            assert_ok(add(&path, "second", 2));
            assert_int_equal(find(&path, "first", 100), -1);
            assert_int_equal(find(&path, "second", 100), 2);
        }
    }
    yk_file_unmap(&line);
}

TEST(a_file_of_zeros_is_used_until_it_is_too_large) {
    const yk_path path = test_scratch("zeros");
    assert_ok(add(&path, "first", 1));
    assert_int_equal(truncate(path.text, 5000), 0);
    assert_ok(add(&path, "second", 2));
    assert_true(find(&path, "first", 100) == 1 && find(&path, "second", 100) == 2);
    assert_int_equal(truncate(path.text, YK_ALGORITHM_CACHE_MAX_BYTES), 0);
    assert_ok(add(&path, "third", 3));
    assert_true(find(&path, "first", 100) == -1 && find(&path, "third", 100) == 3);
}

TEST(what_is_no_file_has_no_choices_and_takes_none) {
    const yk_path pipe = test_scratch("pipe"), folder = test_scratch("folder");
    assert_true(mkfifo(pipe.text, 0600) == 0 && mkdir(folder.text, 0700) == 0);
    const yk_path paths[] = {pipe, folder, test_scratch("pipe/inside")};
    for (size_t i = 0; i < YK_COUNT(paths); i++) {
        assert_fails(add(&paths[i], "conv", 1), YK_SYSTEM, "XDG_CACHE_HOME");
        assert_int_equal(find(&paths[i], "conv", 100), -1);
    }
}

TEST(processes_add_at_once) {
    enum { WRITERS = 4, EACH = 100 };
    const yk_path path = test_scratch("shared/by/all");
    for (size_t writer = 0; writer < WRITERS; writer++) {
        if (fork() != 0) continue;
        for (size_t i = writer * EACH; i < (writer + 1) * EACH; i++)
            if (add(&path, yk_number_string(i).text, i) != YK_OK) _exit(1);
        _exit(0);
    }
    for (int writer = 0, status = 0; writer < WRITERS; writer++)
        assert_true(wait(&status) > 0 && status == 0);
    for (int i = 0; i < WRITERS * EACH; i++)
        assert_int_equal(find(&path, yk_number_string((uint64_t)i).text, 100), i);
}

TEST_MAIN(RUN(the_last_choice_that_holds_under_the_limit_counts),
          RUN(damage_anywhere_in_a_line_loses_that_line_alone),
          RUN(a_file_of_zeros_is_used_until_it_is_too_large),
          RUN(what_is_no_file_has_no_choices_and_takes_none), RUN(processes_add_at_once))
