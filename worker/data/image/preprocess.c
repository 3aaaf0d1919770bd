#include "worker/data/image/preprocess.h"

#include "base/arithmetic.h"
#include "base/memory.h"
#include "base/shape.h"
#include "worker/data/image/cut.h"
#include "worker/data/image/photo_file.h"

enum { PHOTO_SIZE = 224 }; /* The default of `data.size`. */

static yk_status find_normalization(yk_preprocessor *preprocessor, const yk_data_config *config,
                                    bool is_bytes, yk_error *err) {
    const yk_numbers *mean = &config->mean, *std = &config->std;
    const size_t channels = (size_t)preprocessor->sample.dims[0];
    if ((mean->count != 1 && mean->count != channels) ||
        (std->count != 1 && std->count != channels))
        return yk_fail(err, YK_BAD_INPUT, "give each one number, or one for each channel",
                       "`data.mean` has %s and `data.std` %zu, for samples with %s",
                       yk_count_string(mean->count, "number").text, std->count,
                       yk_count_string(channels, "channel").text);
    const double unit = is_bytes ? 1.0 / 255 : 1;
    yk_normalization *normalization = &preprocessor->normalization;
    normalization->count = YK_MAX(mean->count, std->count);
    for (size_t c = 0; c < normalization->count; c++) {
        normalization->scales[c] = (float)(unit / std->at[c % std->count]);
        normalization->shifts[c] = (float)(-mean->at[c % mean->count] / std->at[c % std->count]);
    }
    return YK_OK;
}

static bool is_image(const yk_shape *shape) {
    return shape->rank == 3 && YK_MAX(shape->dims[1], shape->dims[2]) <= YK_PHOTO_MAX_SIDE;
}

static void set_crop_config(yk_preprocessor *preprocessor, const yk_data_config *config,
                            yk_shape image) {
    if (config->size > 0) image.dims[1] = image.dims[2] = config->size;
    preprocessor->sample = image;
    preprocessor->crop_config =
        (yk_crop_config){(int)image.dims[2], (int)image.dims[1], config->format == YK_FORMAT_FOLDER,
                         config->augment};
}

yk_status yk_preprocessor_for_values(yk_preprocessor *preprocessor, const yk_data_config *config,
                                     yk_shape stored, bool is_bytes, yk_error *err) {
    *preprocessor = (yk_preprocessor){.sample = stored, .normalization = {1, .scales = {1}}};
    if (config->format == YK_FORMAT_TEXT) return YK_OK;
    if (config->size == 0 && config->augment == 0)
        return find_normalization(preprocessor, config, is_bytes, err);
    if (!is_image(&stored))
        return yk_fail(err, YK_BAD_INPUT, "remove it, or save the samples as (N, C, H, W)",
                       "`%s` is for images, and a sample has shape %s",
                       config->size > 0 ? "data.size" : "data.augment",
                       yk_shape_string(&stored).text);
    set_crop_config(preprocessor, config, stored);
    preprocessor->longest_side = (int)YK_MAX(stored.dims[1], stored.dims[2]);
    if (config->augment == 0 && yk_shape_equal(&stored, &preprocessor->sample))
        preprocessor->crop_config = (yk_crop_config){0};
    return find_normalization(preprocessor, config, is_bytes, err);
}

yk_status yk_preprocessor_for_photos(yk_preprocessor *preprocessor, const yk_data_config *config,
                                     yk_shape like, yk_error *err) {
    *preprocessor = (yk_preprocessor){.longest_side = YK_PHOTO_MAX_SIDE};
    if (like.rank == 0) like = YK_SHAPE(3, PHOTO_SIZE, PHOTO_SIZE);
    if (!is_image(&like) || (like.dims[0] != 1 && like.dims[0] != 3))
        return yk_fail(err, YK_BAD_INPUT, "score such samples with `yoke eval`",
                       "the job's samples have shape %s, which is not that of a picture",
                       yk_shape_string(&like).text);
    set_crop_config(preprocessor, config, like);
    const bool has_arrays = config->format == YK_FORMAT_IDX || config->format == YK_FORMAT_NPY;
    return find_normalization(preprocessor, config,
                              !has_arrays || config->uint8 != YK_UINT8_NUMBERS, err);
}

yk_status yk_preprocessor_resampler(const yk_preprocessor *preprocessor, yk_resampler **out,
                                    yk_error *err) {
    return yk_resampler_create(&preprocessor->crop_config, preprocessor->longest_side, out, err);
}

yk_status yk_preprocessor_photo(const yk_preprocessor *preprocessor, yk_resampler *resampler,
                                const char *path, const uint64_t *key, uint8_t *sample,
                                yk_error *err) {
    const int channels = (int)preprocessor->sample.dims[0];
    yk_bytes file;
    yk_photo photo;
    YK_TRY(yk_photo_file_read(path, &file, &photo, err));
    const yk_crop crop = yk_crop_upright(&preprocessor->crop_config, photo.width, photo.height,
                                         photo.orientation, key);
    const yk_status status = yk_photo_decode(file, &crop, resampler, err);
    yk_free(file.data);
    YK_TRY(yk_error_wrap(err, status, "%s", path));
    if (channels == 1) yk_resampler_make_grey(resampler);
    yk_resampler_finish_bytes(resampler, channels, sample);
    return YK_OK;
}

static yk_crop crop_of(const yk_preprocessor *preprocessor, const yk_shape *stored,
                       const uint64_t *key) {
    return yk_crop_choose(&preprocessor->crop_config, (int)stored->dims[2], (int)stored->dims[1],
                          key);
}

/* `sample` is bytes or floats. */
static void resample(yk_resampler *resampler, const yk_crop *crop, const float *planes,
                     const yk_shape *stored, bool to_bytes, void *sample) {
    const int channels = (int)stored->dims[0];
    const int height = (int)stored->dims[1], width = (int)stored->dims[2];
    for (int first = 0; first < channels; first += YK_RESAMPLER_CHANNELS) {
        const int count = YK_MIN(channels - first, YK_RESAMPLER_CHANNELS);
        const ptrdiff_t at = (ptrdiff_t)first * crop->x.size * crop->y.size;
        yk_resampler_begin(resampler, crop, 1);
        yk_resampler_add_planes(resampler, planes + (ptrdiff_t)first * height * width, count, width,
                                height);
        if (to_bytes) yk_resampler_finish_bytes(resampler, count, (uint8_t *)sample + at);
        else yk_resampler_finish(resampler, count, (float *)sample + at);
    }
}

static void widen(const uint8_t *restrict bytes, size_t count, float *restrict floats) {
    for (size_t i = 0; i < count; i++) floats[i] = bytes[i];
}

void yk_preprocessor_bytes(const yk_preprocessor *preprocessor, yk_resampler *resampler,
                           const uint8_t *planes, const yk_shape *stored, const uint64_t *key,
                           float *scratch, uint8_t *sample) {
    const yk_crop crop = crop_of(preprocessor, stored, key);
    if (yk_can_cut(&crop)) {
        yk_cut(&crop, planes, stored, sizeof *sample, sample);
        return;
    }
    widen(planes, yk_shape_elements(stored), scratch);
    resample(resampler, &crop, scratch, stored, true, sample);
}

void yk_preprocessor_floats(const yk_preprocessor *preprocessor, yk_resampler *resampler,
                            const float *planes, const yk_shape *stored, const uint64_t *key,
                            float *sample) {
    const yk_crop crop = crop_of(preprocessor, stored, key);
    if (yk_can_cut(&crop)) yk_cut(&crop, planes, stored, sizeof *sample, sample);
    else resample(resampler, &crop, planes, stored, false, sample);
}

void yk_preprocessor_normalize_bytes(const yk_preprocessor *preprocessor, const uint8_t *bytes,
                                     float *sample) {
    widen(bytes, yk_shape_elements(&preprocessor->sample), sample);
    yk_preprocessor_normalize(preprocessor, sample);
}

bool yk_preprocessor_normalizes(const yk_preprocessor *preprocessor) {
    const yk_normalization *normalization = &preprocessor->normalization;
    for (size_t c = 0; c < normalization->count; c++)
        if (normalization->scales[c] != 1 || normalization->shifts[c] != 0) return true;
    return false;
}

void yk_preprocessor_normalize(const yk_preprocessor *preprocessor, float *sample) {
    const yk_normalization *normalization = &preprocessor->normalization;
    const size_t run = yk_shape_elements(&preprocessor->sample) / normalization->count;
    for (size_t c = 0; c < normalization->count; c++, sample += run) {
        const float scale = normalization->scales[c], shift = normalization->shifts[c];
        if (scale == 1 && shift == 0) continue;
        for (size_t i = 0; i < run; i++) sample[i] = sample[i] * scale + shift;
    }
}
