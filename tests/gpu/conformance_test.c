/* This test runs every conformance case on the CUDA backend, against fake CUDA. */
#include <stdlib.h>

#include "kernels/select/open_backend.h"
#include "tests/conformance/case_runner.h"
#include "tests/gpu/emulation.h"
#include "tests/support/check.h"

static const fake_cuda_counts *check_once(const char *gpu, yk_precision precision,
                                          const char *kernels, int seed) {
    yk_devices devices;
    yk_backend *backend = NULL;
    const fake_cuda_counts *counts = emulate(gpu, "", seed);
    setenv("YOKE_CUDA_KERNELS", kernels, 1);
    assert_ok(yk_devices_find("cuda:0", &devices, test_error));
    assert_ok(yk_device_open(&devices, 0, &(yk_device_config){.timeout_ms = 200000}, &backend,
                             test_error));
    assert_int_equal(yk_backend_precision(backend, precision), precision);
    assert_ok(conformance_check(backend, precision, test_error));
    yk_backend_destroy(backend);
    assert_int_equal(counts->live_bytes + counts->live_descriptors, 0);
    return counts;
}

/* Runs the cases twice, with kernels' threads in forward and in reverse order. Returns the number
 * of launches on tensor cores. */
static size_t check(const char *gpu, yk_precision precision) {
    check_once(gpu, precision, "optimized", 0);
    return check_once(gpu, precision, "optimized", 1)->tensor_core_launches;
}

TEST(fp32_uses_no_tensor_cores) { assert_int_equal(check("86", YK_PRECISION_FP32), 0); }
TEST(tf32) { assert_true(check("80", YK_PRECISION_TF32) > 0); }
TEST(bf16) { assert_true(check("90", YK_PRECISION_BF16) > 0); }
TEST(fp16) { assert_true(check("70", YK_PRECISION_FP16) > 0); }
TEST(fp16_without_tensor_cores) { assert_int_equal(check("61", YK_PRECISION_FP16), 0); }

TEST(plain_kernels) {
    check_once("86", YK_PRECISION_FP32, "plain", 0);
    check_once("90", YK_PRECISION_BF16, "plain", 1);
    check_once("70", YK_PRECISION_FP16, "plain", 0);
}

TEST_MAIN(RUN(fp32_uses_no_tensor_cores), RUN(tf32), RUN(bf16), RUN(fp16),
          RUN(fp16_without_tensor_cores), RUN(plain_kernels))
