#include "worker/data/image/resampler.h"

#include "base/random.h"
#include "tests/support/check.h"

enum { SIDE = 9, AREA = SIDE * SIDE, LONGEST = 70 };

static void resample(const yk_crop_config *crop_config, const yk_crop *crop, const float *plane,
                     int width, int height, float *sample) {
    yk_resampler *resampler = NULL;
    assert_ok(yk_resampler_create(crop_config, YK_MAX(width, height), &resampler, test_error));
    const yk_box box = yk_resampler_begin(resampler, crop, 1);
    require(box.left >= 0 && box.left < box.right && box.right <= width, "%d columns", width);
    require(box.top >= 0 && box.top < box.bottom && box.bottom <= height, "%d rows", height);
    yk_resampler_add_planes(resampler, plane, 1, width, height);
    yk_resampler_finish(resampler, 1, sample);
    yk_resampler_destroy(resampler);
}

TEST(any_crop_of_a_flat_image_is_flat_except_for_its_padding) {
    static const unsigned augments[] = {0, YK_CROP, YK_RESIZED_CROP};
    static float plane[LONGEST * LONGEST];
    for (size_t i = 0; i < YK_COUNT(plane); i++) plane[i] = 1;
    for (uint64_t key = 0; key < 3 * YK_COUNT(plane); key++) {
        const int width = 1 + (int)(key / 3 % LONGEST), height = 1 + (int)(key / 3 / LONGEST);
        const yk_crop_config crop_config = {SIDE, SIDE, key % 2 == 0, augments[key % 3]};
        const yk_crop crop = yk_crop_upright(&crop_config, width, height, 1 + (int)(key % 8), &key);
        float sample[AREA];
        resample(&crop_config, &crop, plane, width, height, sample);
        assert_near(sample[AREA / 2], 1, 1e-6);
        for (int i = 0; i < AREA; i++)
            if (crop_config.augment != YK_CROP || sample[i] != 0) assert_near(sample[i], 1, 1e-6);
    }
}

/* Orientation 6 is what a phone writes when it is held upright. */
TEST(a_rotated_image_gives_the_same_sample_as_the_upright_one) {
    enum { WIDTH = 23, HEIGHT = 40 };
    const yk_crop_config crop_config = {SIDE, SIDE, true, YK_FLIP | YK_RESIZED_CROP};
    float upright[HEIGHT][WIDTH], rotated[WIDTH][HEIGHT];
    for (int y = 0; y < HEIGHT; y++)
        for (int x = 0; x < WIDTH; x++)
            upright[y][x] = rotated[WIDTH - 1 - x][y] = yk_random_unit((uint64_t)y, (uint64_t)x);
    for (uint64_t key = 0; key < 100; key++) {
        const yk_crop one = yk_crop_choose(&crop_config, WIDTH, HEIGHT, &key);
        const yk_crop other = yk_crop_upright(&crop_config, HEIGHT, WIDTH, 6, &key);
        float wanted[AREA], got[AREA];
        resample(&crop_config, &one, (const float *)upright, WIDTH, HEIGHT, wanted);
        resample(&crop_config, &other, (const float *)rotated, HEIGHT, WIDTH, got);
        for (int i = 0; i < AREA; i++) assert_near(got[i], wanted[i], 1e-6);
    }
}

TEST_MAIN(RUN(any_crop_of_a_flat_image_is_flat_except_for_its_padding),
          RUN(a_rotated_image_gives_the_same_sample_as_the_upright_one))
