#include "base/streaming_copy.h"

#include <emmintrin.h>
#include <string.h>

#include "base/arithmetic.h"

enum { LINE_BYTES = 64, PREFETCH_BYTES = 1024 };

static inline void stream_line(char *to, const char *from) {
    for (size_t i = 0; i < LINE_BYTES / sizeof(__m128i); i++)
        _mm_stream_si128((__m128i *)to + i, _mm_loadu_si128((const __m128i *)from + i));
}

void yk_streaming_copy(void *to, const void *from, size_t size_bytes) {
    char *out = to;
    const char *in = from;
    size_t at = YK_MIN(-(uintptr_t)to % LINE_BYTES, size_bytes);
    memcpy(out, in, at);
    for (; at + LINE_BYTES <= size_bytes; at += LINE_BYTES) {
        if (at + PREFETCH_BYTES < size_bytes) _mm_prefetch(in + at + PREFETCH_BYTES, _MM_HINT_NTA);
        stream_line(out + at, in + at);
    }
    memcpy(out + at, in + at, size_bytes - at);
    _mm_sfence();
}
