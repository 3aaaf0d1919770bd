/* This test runs the conformance cases on the CPU and reference backends. tests/gpu/ runs the same
 * cases on the CUDA backend. */
#include "kernels/cpu/cpu.h"
#include "kernels/reference/reference.h"
#include "tests/conformance/case_runner.h"
#include "tests/conformance/cases.h"
#include "tests/support/check.h"
#include "worker/graph/registry.h"

static void check_backend(yk_backend *backend) {
    assert_ok(conformance_check(backend, YK_PRECISION_FP32, test_error));
    yk_backend_destroy(backend);
}

static void check_cpu(yk_isa isa) {
    if (isa > yk_isa_best()) skip();
    for (int threads = 1; threads <= 3; threads += 2) {
        yk_backend *backend = NULL;
        assert_ok(yk_cpu_create(isa, threads, &backend, test_error));
        check_backend(backend);
    }
}

TEST(cpu_with_sse2) { check_cpu(YK_SSE2); }
TEST(cpu_with_avx2) { check_cpu(YK_AVX2); }
TEST(cpu_with_avx512) { check_cpu(YK_AVX512); }

TEST(reference_in_place) {
    yk_backend *backend = NULL;
    assert_ok(yk_reference_create(1, &backend, test_error));
    check_backend(backend);
}

TEST(every_operator_has_a_definition_and_a_case) {
    for (yk_op op = 0; op < YK_OP_COUNT; op++) {
        require(yk_op_defs[op] != NULL, "operator %d has no row in registry.c", op);
        size_t i = 0;
        while (i < conformance_case_count && conformance_cases[i].op != op) i++;
        require(i < conformance_case_count, "%s has no case in cases.c", yk_op_name(op));
    }
}

TEST_MAIN(RUN(every_operator_has_a_definition_and_a_case), RUN(reference_in_place),
          RUN(cpu_with_sse2), RUN(cpu_with_avx2), RUN(cpu_with_avx512))
