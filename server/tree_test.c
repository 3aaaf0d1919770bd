#include "server/tree.h"

#include "base/random.h"
#include "tests/support/check.h"

/* Of very different sizes, so that any other grouping rounds differently. */
static float value_of(uint64_t slice) {
    return (yk_random_unit(1, slice) - 0.5f) * (float)(1 << yk_random(2, slice) % 16);
}

static float sum_of(uint64_t first, uint64_t width, uint64_t slices) {
    if (first >= slices) return 0;
    if (width == 1) return value_of(first);
    return sum_of(first, width / 2, slices) + sum_of(first + width / 2, width / 2, slices);
}

TEST(every_order_gives_the_same_bits) {
    yk_tree tree = {0};
    for (uint64_t seed = 0; seed < 500; seed++, tree.count = 0) {
        uint64_t slices = 1 + seed % 50, order[50];
        for (uint64_t i = 0; i < slices; i++) {
            const uint64_t place = yk_random(seed, i) % (i + 1);
            if (place != i) order[i] = order[place];
            order[place] = i;
        }
        for (uint64_t i = 0; i < slices; i++) {
            const float value = value_of(order[i]);
            assert_ok(yk_tree_add(&tree, yk_host_math_for(YK_SSE2), order[i], slices,
                                  (yk_bytes){(const uint8_t *)&value, sizeof value}, 2,
                                  test_error));
        }
        assert_true(tree.count == 1 && tree.nodes->weight == 2 * (double)slices);
        assert_true(*(float *)tree.nodes->sum->bytes == sum_of(0, 64, slices));
    }
    yk_tree_free(&tree);
}

TEST_MAIN(RUN(every_order_gives_the_same_bits))
