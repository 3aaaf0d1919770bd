/* Crops and resizes an image, with PIL's antialiased bilinear filter.
 *
 *     begin ─ add each row ─ finish
 *
 * Each input row is filtered along x as it arrives, and added to the few output rows that read it.
 * So the image is never held whole, and a decoder need only produce the box that `begin` returns.
 * The filter is linear: rows may come in any order, or in several parts with zeros between. */
#pragma once

#include "base/error.h"
#include "job/job.h"
#include "worker/data/image/crop.h"

enum { YK_RESAMPLER_CHANNELS = 4 };

typedef struct {
    int left, top, right, bottom; /* `right` and `bottom` are exclusive. */
} yk_box;

typedef struct yk_resampler yk_resampler;

/* Allocates for any crop that `crop_config` gives of an image whose sides are at most
 * `longest_side`. */
yk_status yk_resampler_create(const yk_crop_config *crop_config, int longest_side,
                              yk_resampler **out, yk_error *err);
void yk_resampler_destroy(yk_resampler *resampler); /* Accepts NULL. */
size_t yk_resampler_bytes(const yk_crop_config *crop_config, int longest_side);

/* Starts an image whose rows will arrive scaled down by `reduction`. Returns the part of that
 * reduced image which the crop needs. */
yk_box yk_resampler_begin(yk_resampler *resampler, const yk_crop *crop, int reduction);

/* A buffer for one row of four-byte pixels, for a decoder to use. */
uint8_t *yk_resampler_line(yk_resampler *resampler);

/* `pixels` are four bytes each, and start at the box's left edge. A row outside the box is
 * ignored. */
void yk_resampler_add_row(yk_resampler *resampler, int y, const uint8_t *pixels);

/* Adds a whole image of up to four planes. */
void yk_resampler_add_planes(yk_resampler *resampler, const float *planes, int count, int width,
                             int height);

/* Converts red, green and blue to grey, in the first channel. */
void yk_resampler_make_grey(yk_resampler *resampler);

/* Writes the result's first `count` channels as planes. */
void yk_resampler_finish(yk_resampler *resampler, int count, float *planes);

/* The same, rounded to bytes. Every value that was added must have been from 0 to 255. */
void yk_resampler_finish_bytes(yk_resampler *resampler, int count, uint8_t *planes);
