/* Turns stored values and photos into samples: crops, resizes and normalises them as the job's
 * `data` settings say. Pixels stay bytes until they are normalised, as they do in PIL. */
#pragma once

#include "base/tensor.h"
#include "worker/data/image/resampler.h"

/* A value in channel c becomes value * scales[c % count] + shifts[c % count]. */
typedef struct {
    size_t count;
    float scales[YK_JOB_MAX_LIST], shifts[YK_JOB_MAX_LIST];
} yk_normalization;

typedef struct {
    yk_shape sample;
    /* Zeroed if the stored values only need normalising. */
    yk_crop_config crop_config;
    int longest_side;
    yk_normalization normalization;
} yk_preprocessor;

static inline bool yk_preprocessor_resamples(const yk_preprocessor *preprocessor) {
    return preprocessor->crop_config.width > 0;
}

/* Sets up for values of shape `stored`, which run from 0 to 255 if `is_bytes`. */
yk_status yk_preprocessor_for_values(yk_preprocessor *preprocessor, const yk_data_config *config,
                                     yk_shape stored, bool is_bytes, yk_error *err);

/* Sets up for photos. `like` is the shape of the images that the job trains on, which the photos
 * are made to match. Its rank is 0 if the job trains on photos. */
yk_status yk_preprocessor_for_photos(yk_preprocessor *preprocessor, const yk_data_config *config,
                                     yk_shape like, yk_error *err);

/* Creates a resampler for the three calls below. Each thread needs its own. */
yk_status yk_preprocessor_resampler(const yk_preprocessor *preprocessor, yk_resampler **out,
                                    yk_error *err);

/* These crop and resize, and do not normalise. `key` is as for yk_crop_choose. The error names the
 * file. `scratch` is as large as the stored image. */
yk_status yk_preprocessor_photo(const yk_preprocessor *preprocessor, yk_resampler *resampler,
                                const char *path, const uint64_t *key, uint8_t *sample,
                                yk_error *err);
void yk_preprocessor_bytes(const yk_preprocessor *preprocessor, yk_resampler *resampler,
                           const uint8_t *planes, const yk_shape *stored, const uint64_t *key,
                           float *scratch, uint8_t *sample);
void yk_preprocessor_floats(const yk_preprocessor *preprocessor, yk_resampler *resampler,
                            const float *planes, const yk_shape *stored, const uint64_t *key,
                            float *sample);

bool yk_preprocessor_normalizes(const yk_preprocessor *preprocessor); /* Changes any value. */
void yk_preprocessor_normalize(const yk_preprocessor *preprocessor, float *sample); /* In place. */
void yk_preprocessor_normalize_bytes(const yk_preprocessor *preprocessor, const uint8_t *bytes,
                                     float *sample);
