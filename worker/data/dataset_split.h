/* A split is the training set or the validation set. This module opens a split in any data format,
 * and reads its samples and labels as the model takes them. */
#pragma once

#include "worker/data/formats/source.h"
#include "worker/data/image/preprocess.h"

/* A zeroed split is empty. */
typedef struct {
    size_t count;
    yk_shape sample; /* The shape of a sample after preprocessing. */
    const yk_format *format;
    yk_source *source;
    yk_preprocessor preprocessor;
    /* Samples are read as bytes, which the model normalises, and not as normalised floats. It may
     * be set once the split is open, if the source `is_bytes`. */
    bool gives_bytes;
    /* If the split is preloaded: every sample as its format reads it, followed by the labels. */
    void *preloaded;
    size_t preloaded_bytes;
} yk_split;

size_t yk_split_sample_bytes(const yk_split *split);

/* `split` must start zeroed, and must be closed even if this fails. */
yk_status yk_split_open(yk_split *split, const yk_source_request *request, yk_error *err);
void yk_split_close(yk_split *split);

/* Reads the whole split into memory, after which reading a sample needs no system call and no
 * conversion. It does nothing for photos, or for a split that would take long to read or more than
 * a small part of `memory_bytes`. No other thread may be reading the split. If this fails, the
 * split can only be closed. */
yk_status yk_split_preload(yk_split *split, size_t memory_bytes, yk_error *err);

/* Computes a catalog's `data_digest`: a hash of every label, and of a few hundred samples of each
 * split. */
uint64_t yk_split_digest(const yk_split *train, const yk_split *valid);

/* The peak memory of decoding one photo, besides the read buffers. */
size_t yk_split_decoding_bytes(const yk_split *split);

/* The buffers that one thread needs to read one split. */
typedef struct {
    const yk_split *split;
    yk_resampler *resampler;
    void *buffer;
    uint8_t *stored_bytes, *sample_bytes;
    float *stored_floats;
} yk_read_buffers;

/* `buffers` must start zeroed, and must be closed even if this fails. The split may be empty. */
yk_status yk_read_buffers_open(yk_read_buffers *buffers, const yk_split *split, yk_error *err);
void yk_read_buffers_close(yk_read_buffers *buffers);
size_t yk_read_buffers_bytes(const yk_split *split);

/* Reads one preprocessed sample and its labels. `key` seeds the augmentation; NULL means none. */
yk_status yk_read_buffers_read(yk_read_buffers *buffers, size_t index, const uint64_t *key,
                               void *sample, int32_t *labels, yk_error *err);
