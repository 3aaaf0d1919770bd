#include "worker/data/image/photo_file.h"

#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "tests/support/check.h"

TEST(a_photo_that_is_truncated_once_it_has_been_read_is_still_decoded) {
    static const char grey[] = "P5 1 1 255 \x7b";
    const yk_path path = test_scratch("grey.pgm");
    const yk_crop_config config = {.width = 1, .height = 1};
    const yk_crop crop = yk_crop_choose(&config, 1, 1, NULL);
    yk_bytes file = {(const uint8_t *)grey, strlen(grey)};
    yk_resampler *resampler = NULL;
    yk_photo photo;
    uint8_t pixel = 0;
    assert_ok(yk_file_replace(path.text, &file, 1, test_error));
    assert_ok(yk_resampler_create(&config, 1, &resampler, test_error));
    assert_ok(yk_photo_file_read(path.text, &file, &photo, test_error));
    assert_int_equal(truncate(path.text, 0), 0);
    assert_ok(yk_photo_decode(file, &crop, resampler, test_error));
    yk_resampler_finish_bytes(resampler, 1, &pixel);
    assert_int_equal(pixel, 0x7b);
    yk_resampler_destroy(resampler);
    yk_free(file.data);
    assert_fails(yk_photo_file_read(path.text, &file, &photo, test_error), YK_BAD_INPUT,
                 "grey.pgm");
}

TEST(a_huge_file_that_is_no_photo_is_refused_without_a_copy) {
    const yk_path path = test_scratch("video.jpg");
    yk_bytes file = {0};
    yk_photo photo;
    assert_ok(yk_file_replace(path.text, &file, 1, test_error));
    assert_int_equal(truncate(path.text, 1 << 30), 0);
    const uint64_t allocations = yk_allocation_count();
    assert_fails(yk_photo_file_read(path.text, &file, &photo, test_error), YK_BAD_INPUT,
                 "video.jpg");
    assert_int_equal(yk_allocation_count(), allocations);
}

TEST_MAIN(RUN(a_photo_that_is_truncated_once_it_has_been_read_is_still_decoded),
          RUN(a_huge_file_that_is_no_photo_is_refused_without_a_copy))
