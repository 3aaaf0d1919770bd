#include "kernels/host/codec.h"

extern const yk_host_codecs YK_EACH_ISA(yk_host_codecs);

const yk_host_codecs *yk_host_codecs_for(yk_isa isa) {
    static const yk_host_codecs *const tables[YK_ISA_COUNT] = {YK_EACH_ISA(&yk_host_codecs)};
    return tables[isa];
}
