/* Coding floats in fewer bytes, without losing what rounding takes off: it is sent the next time.
 * Every instruction set gives the same bits. A value that is not finite decodes as one that is not.
 */
#pragma once

#include "base/codec.h"
#include "kernels/host/isa.h"

/* `code` has yk_codec_bytes, at any alignment. The codec is not YK_CODEC_NONE. */
typedef struct {
    /* Codes `values` plus `carry`, and leaves in `carry` what the code falls short by. */
    void (*encode)(yk_codec codec, uint8_t *code, float *carry, const float *values, size_t count);
    /* Codes the way from `from` to `target`. `to` is where decoding it on top of `from` ends up. */
    void (*chase)(yk_codec codec, uint8_t *code, float *to, const float *from, const float *target,
                  size_t count);
    /* On top of `from`, which may be `to` itself, or NULL for zeros. */
    void (*decode)(yk_codec codec, const uint8_t *code, float *to, const float *from, size_t count);
} yk_host_codecs;

const yk_host_codecs *yk_host_codecs_for(yk_isa isa);
