#include "kernels/host/math.h"

extern const yk_host_math YK_EACH_ISA(yk_host_math);

const yk_host_math *yk_host_math_for(yk_isa isa) {
    static const yk_host_math *const tables[YK_ISA_COUNT] = {YK_EACH_ISA(&yk_host_math)};
    return tables[isa];
}
