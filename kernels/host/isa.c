#include "kernels/host/isa.h"

#include <stdlib.h>
#include <strings.h>

const char *yk_isa_name(yk_isa isa) {
    static const char *const names[YK_ISA_COUNT] = {"sse2", "avx2", "avx512"};
    return names[isa];
}

static yk_isa best_present(void) {
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return YK_SSE2;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512dq") ||
        !__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512vl"))
        return YK_AVX2;
    return YK_AVX512;
}

yk_isa yk_isa_best(void) {
    const yk_isa best = best_present();
    const char *cap = getenv("YOKE_SIMD");
    for (yk_isa isa = YK_SSE2; cap != NULL && isa < best; isa++)
        if (strcasecmp(cap, yk_isa_name(isa)) == 0) return isa;
    return best;
}
