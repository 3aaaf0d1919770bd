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
