#include "base/streaming_copy.h"

#include <string.h>

#include "base/random.h"
#include "tests/support/check.h"

TEST(exactly_the_block_is_copied_at_every_alignment) {
    static const size_t sizes[] = {0, 1, 63, 64, 65, 127, 128, 2001};
    enum { BYTES = 2200 };
    _Alignas(64) uint8_t from[BYTES], to[BYTES], wanted[BYTES];
    for (size_t i = 0; i < BYTES; i++) from[i] = (uint8_t)(yk_random(1, i) | 1);
    for (size_t offset = 0; offset <= 64; offset++) {
        for (size_t i = 0; i < YK_COUNT(sizes); i++) {
            memset(to, 0, BYTES);
            memset(wanted, 0, BYTES);
            memcpy(wanted + offset, from + offset / 2, sizes[i]);
            yk_streaming_copy(to + offset, from + offset / 2, sizes[i]);
            assert_memory_equal(to, wanted, BYTES);
        }
    }
}

TEST_MAIN(RUN(exactly_the_block_is_copied_at_every_alignment))
