#include "worker/client/bulk_copy.h"

#include <string.h>

#include "base/arithmetic.h"
#include "base/random.h"
#include "base/streaming_copy.h"
#include "base/wide_vectors.h"

enum { PIECE_BYTES = 4096, MIN_STREAMED_BYTES = 256 << 10 };

/* Each half of a word is added by itself, so that two changes of sign cannot cancel. */
static inline uint64_t halves_of(uint64_t word) { return word + (word >> 32); }

static uint64_t tail_of(const char *bytes, size_t size) {
    uint64_t word = 0;
    memcpy(&word, bytes + size - size % sizeof word, size % sizeof word);
    return halves_of(word);
}

YK_WIDE_VECTORS static uint64_t sum_piece(const char *bytes, size_t size) {
    uint64_t sum = 0, word;
    for (size_t i = 0; i < size / sizeof word; i++) {
        memcpy(&word, bytes + i * sizeof word, sizeof word);
        sum += halves_of(word);
    }
    return sum + tail_of(bytes, size);
}

YK_WIDE_VECTORS static void replace_piece(char *restrict to, const char *restrict from, size_t size,
                                          uint64_t sums[2]) {
    uint64_t before = tail_of(to, size), after = tail_of(from, size), word;
    const size_t words = size / sizeof word;
    for (size_t i = 0; i < words; i++) {
        memcpy(&word, to + i * sizeof word, sizeof word);
        before += halves_of(word);
        memcpy(&word, from + i * sizeof word, sizeof word);
        after += halves_of(word);
        memcpy(to + i * sizeof word, &word, sizeof word);
    }
    memcpy(to + words * sizeof word, from + words * sizeof word, size % sizeof word);
    sums[0] = yk_random(sums[0], before);
    sums[1] = yk_random(sums[1], after);
}

uint64_t yk_bulk_checksum(const void *const *blocks, const size_t *sizes, size_t count) {
    uint64_t checksum = 0;
    for (size_t i = 0; i < count; i++)
        for (size_t at = 0; at < sizes[i]; at += PIECE_BYTES)
            checksum = yk_random(checksum, sum_piece((const char *)blocks[i] + at,
                                                     YK_MIN(sizes[i] - at, PIECE_BYTES)));
    return checksum;
}

void yk_bulk_replace(void *const *to, const void *const *from, const size_t *sizes, size_t count,
                     uint64_t checksums[2]) {
    checksums[0] = checksums[1] = 0;
    for (size_t i = 0; i < count; i++)
        for (size_t at = 0; at < sizes[i]; at += PIECE_BYTES)
            replace_piece((char *)to[i] + at, (const char *)from[i] + at,
                          YK_MIN(sizes[i] - at, PIECE_BYTES), checksums);
}

void yk_bulk_stream(void *const *to, const void *const *from, const size_t *sizes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (sizes[i] < MIN_STREAMED_BYTES) memcpy(to[i], from[i], sizes[i]);
        else yk_streaming_copy(to[i], from[i], sizes[i]);
    }
}
