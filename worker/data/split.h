/* The training set or the validation set: samples and labels, checked and ready to read. */
#pragma once

#include "job/job.h"
#include "worker/data/array.h"

typedef struct {
    yk_bytes files[2];
    yk_array x, y;
    size_t count;
    yk_shape sample;             /* Images are (C, H, W), however the file has them. */
    size_t strides[YK_MAX_RANK]; /* In `x`: between samples, then along each axis of one. */
    bool is_contiguous, was_channels_last;
    int64_t largest_label;
    float scales[YK_JOB_MAX_LIST], shifts[YK_JOB_MAX_LIST]; /* One for all, or one a channel. */
    size_t scale_count;
} yk_split;

/* A file up to this size is checked for NaN on opening. In a larger one, NaN costs a step. */
#define YK_SCANNED_BYTES ((size_t)1 << 30)

/* `key` names the split in errors. Labels must be below `classes`, unless that is 0. Close a zeroed
 * split whether or not this succeeds. */
yk_status yk_split_open(yk_split *split, const yk_data_config *config, const yk_split_config *paths,
                        const char *key, int64_t classes, yk_error *err);
void yk_split_close(yk_split *split);

/* A hash of a few hundred samples and labels, spread over the split. It is of their values, so it
 * is the same for the same data in another format. */
uint64_t yk_split_digest(const yk_split *split, uint64_t seed);

/* Scaled and normalised. Safe from any thread. */
void yk_split_sample(const yk_split *split, size_t index, float *out);
int32_t yk_split_label(const yk_split *split, size_t index);
