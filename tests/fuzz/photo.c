/* Fuzzes every photo decoder, the EXIF reader, and the resampler at whatever size a file claims. */
#include "worker/data/image/decoder.h"

#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    enum { SIDE = 5, MAX_PIXELS = 1 << 14 }; /* Larger ones only take longer. */
    static const unsigned augments[] = {0, YK_CROP, YK_FLIP | YK_RESIZED_CROP};
    const yk_crop_config crop_config = {SIDE, SIDE, size % 2 == 0, augments[size % 3]};
    const uint64_t key = size;
    const yk_bytes file = {data, size};
    yk_photo photo;
    yk_error err;
    if (yk_photo_inspect(file, &photo, &err) != YK_OK || photo.width * photo.height > MAX_PIXELS)
        return 0;
    yk_resampler *resampler = NULL;
    const int longest_side = photo.width > photo.height ? photo.width : photo.height;
    YK_ASSERT(yk_resampler_create(&crop_config, longest_side, &resampler, &err) == YK_OK);
    const yk_crop crop =
        yk_crop_upright(&crop_config, photo.width, photo.height, photo.orientation, &key);
    float sample[3 * SIDE * SIDE];
    if (yk_photo_decode(file, &crop, resampler, &err) == YK_OK) {
        yk_resampler_finish(resampler, 3, sample);
        for (int i = 0; i < 3 * SIDE * SIDE; i++) YK_ASSERT(sample[i] >= 0 && sample[i] < 256);
    }
    yk_resampler_destroy(resampler);
    return 0;
}
