#include "worker/data/image/cut.h"

#include "base/random.h"
#include "base/shape.h"
#include "tests/support/check.h"
#include "worker/data/image/resampler.h"

enum { SIDE = 37, CHANNELS = 2, LONGEST = SIDE + 3, VALUES = CHANNELS * SIDE * SIDE };

TEST(a_cut_and_the_resampler_give_the_same_bytes_and_floats) {
    static uint8_t bytes[CHANNELS * SIDE * LONGEST], cut_bytes[VALUES], wanted_bytes[VALUES];
    static float floats[YK_COUNT(bytes)], cut_floats[VALUES], wanted_floats[VALUES];
    for (size_t i = 0; i < YK_COUNT(bytes); i++) floats[i] = bytes[i] = (uint8_t)yk_random(1, i);
    const yk_crop_config crop_config = {SIDE, SIDE, .augment = YK_CROP | YK_FLIP};
    yk_resampler *resampler = NULL;
    assert_ok(yk_resampler_create(&crop_config, LONGEST, &resampler, test_error));
    for (uint64_t key = 0; key < 300; key++) {
        const int width = key % 3 == 0 ? LONGEST : SIDE, height = key % 3 == 1 ? LONGEST : SIDE;
        const yk_shape stored = YK_SHAPE(CHANNELS, height, width);
        const yk_crop crop = yk_crop_choose(&crop_config, width, height, key < 3 ? NULL : &key);
        yk_cut(&crop, bytes, &stored, sizeof *bytes, cut_bytes);
        yk_cut(&crop, floats, &stored, sizeof *floats, cut_floats);
        yk_resampler_begin(resampler, &crop, 1);
        yk_resampler_add_planes(resampler, floats, CHANNELS, width, height);
        yk_resampler_finish_bytes(resampler, CHANNELS, wanted_bytes);
        yk_resampler_finish(resampler, CHANNELS, wanted_floats);
        for (size_t i = 0; i < VALUES; i++) {
            assert_int_equal(cut_bytes[i], wanted_bytes[i]);
            assert_near(cut_floats[i], wanted_floats[i], 0);
        }
    }
    yk_resampler_destroy(resampler);
}

TEST_MAIN(RUN(a_cut_and_the_resampler_give_the_same_bytes_and_floats))
