/* Every C test includes this. It brings in cmocka, and adds assertions for calls that return a
 * yk_status. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

/* cmocka 2 deprecates assertions that have no replacement in cmocka 1. Its first releases
 * misspell the option. It also takes the name `stop`. */
#define CMOCKA_DISABLE_DEPRECTATION_WARNINGS
#define CMOCKA_DISABLE_DEPRECATION_WARNINGS
#include <cmocka.h>
#undef stop

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"

/* The error that a test's own thread passes to every call. */
extern yk_error *const test_error;

#define TEST(name) static void name(void **state)
#define RUN(name) cmocka_unit_test(name)
#define TEST_MAIN(...)                                                                             \
    int main(void) {                                                                               \
        const struct CMUnitTest tests[] = {__VA_ARGS__};                                           \
        return cmocka_run_group_tests(tests, NULL, NULL);                                          \
    }

_Noreturn void test_fail(const char *file, int line, const char *format, ...) YK_PRINTF(3);

/* As assert_true, with a message to print. The rest of a test may rely on the condition. */
#define require(condition, ...) ((condition) ? (void)0 : test_fail(__FILE__, __LINE__, __VA_ARGS__))

#define assert_ok(call) require((call) == YK_OK, "%s: %s", #call, test_error->cause)

/* The call must fail with this status, and with `text` in its cause or its remedy. */
#define assert_fails(call, status, text) test_check_failure(call, status, text, __FILE__, __LINE__)
void test_check_failure(yk_status got, yk_status wanted, const char *text, const char *file,
                        int line);

/* Fails on NaN too. */
#define assert_near(got, wanted, tolerance)                                                        \
    test_check_near(got, wanted, tolerance, __FILE__, __LINE__)
void test_check_near(double got, double wanted, double tolerance, const char *file, int line);

yk_path test_scratch(const char *name); /* In the test's own temporary folder. */
