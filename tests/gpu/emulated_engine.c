#include "tests/gpu/emulated_engine.h"

fake_cuda_counts *start_on_gpus(fixture *f, const char *gpus, const char *fault, int seed) {
    fixture_close(f);
    fake_cuda_counts *counts = emulate(gpus, fault, seed);
    assert_ok(fixture_start(f, "cuda"));
    return counts;
}

yk_short_string fault_at(const char *name, size_t number) {
    yk_short_string fault = {""};
    YK_APPEND(fault.text, "%s:%zu", name, number);
    return fault;
}

fake_cuda_counts count_a_step(fixture *f, const char *gpus, const char *fault, double tolerance) {
    const fixture_sums first = fixture_expect(f, 1), second = fixture_expect(f, 2);
    fake_cuda_counts *counts = start_on_gpus(f, gpus, fault, 0);
    fixture_check_batch(f, 1, &first, tolerance);
    *counts = (fake_cuda_counts){.live_bytes = counts->live_bytes,
                                 .registered_bytes = counts->registered_bytes};
    fixture_check_batch(f, 2, &second, tolerance);
    return *counts;
}
