/* Turns images into samples: frames, scales and normalises them as a job's `data` says. */
#pragma once

#include "base/tensor.h"
#include "worker/data/canvas.h"

typedef struct {
    yk_shape sample;
    yk_framing framing; /* Zeroed if what is stored is a sample already, but for the tint. */
    int longest_side;
    yk_tint tint;
} yk_studio;

static inline bool yk_studio_frames(const yk_studio *studio) { return studio->framing.width > 0; }

/* For values of shape `stored`, which are from 0 to 255 if `is_bytes`. */
yk_status yk_studio_for_values(yk_studio *studio, const yk_data_config *config, yk_shape stored,
                               bool is_bytes, yk_error *err);

/* For photos that are to look like the images, of shape `like`, that the job trains on. That has no
 * dimensions if those are photos too. */
yk_status yk_studio_for_photos(yk_studio *studio, const yk_data_config *config, yk_shape like,
                               yk_error *err);

/* A thread's own, for the two calls below. */
yk_status yk_studio_canvas(const yk_studio *studio, yk_canvas **out, yk_error *err);

/* `key` is as for yk_view_choose. The error names the file. */
yk_status yk_studio_photo(const yk_studio *studio, yk_canvas *canvas, const char *path,
                          const uint64_t *key, float *sample, yk_error *err);
void yk_studio_planes(const yk_studio *studio, yk_canvas *canvas, const float *planes,
                      const yk_shape *stored, const uint64_t *key, float *sample);

void yk_studio_tint(const yk_studio *studio, float *sample); /* For a studio that does not frame. */
