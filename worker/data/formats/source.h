/* The interface that every data format implements. A source is one split as its format stores it,
 * before preprocessing. Each format's state struct starts with a yk_source, and
 * worker/data/dataset_split.c turns a source's samples into the model's input. */
#pragma once

#include "base/string_list.h"
#include "base/tensor.h"
#include "job/job.h"

typedef struct {
    const yk_data_config *config;
    bool is_validation; /* False for the training split. */
    int64_t classes;    /* Labels must be below this, unless it is 0. */
    /* The class names that fix the labels' order. If empty, the data's own are used. */
    const yk_string_list *names;
} yk_source_request;

static inline const yk_split_config *yk_request_paths(const yk_source_request *request) {
    return request->is_validation ? &request->config->valid : &request->config->train;
}

static inline const char *yk_request_key(const yk_source_request *request) {
    return request->is_validation ? "data.valid" : "data.train";
}

typedef struct yk_source yk_source;

typedef struct {
    size_t state_bytes;
    /* `source` points at `state_bytes` of zeros. `close` is called even if `open` fails. Only
     * `open` may read a mapped file, since only it runs under a yk_mapping_guard. */
    yk_status (*open)(yk_source *source, const yk_source_request *request, yk_error *err);
    void (*close)(yk_source *source);
    /* These hash a few hundred evenly spaced samples, and every label. Checkpoints store both
     * hashes, so their values must never change. */
    uint64_t (*hash_samples)(const yk_source *source, uint64_t seed);
    uint64_t (*hash_labels)(const yk_source *source, uint64_t seed);
    /* Reads one sample, from any thread: as bytes if the source `is_bytes`, and otherwise as
     * floats. `buffer` is scratch space of `buffer_bytes`. For a photo, only the labels are read.
     */
    yk_status (*read)(const yk_source *source, size_t index, void *buffer, void *values,
                      int32_t *labels, yk_error *err);
    /* Returns the path of a sample's photo. NULL in a format that has no photos. */
    const char *(*photo)(const yk_source *source, size_t index);
} yk_format;

enum { YK_DIGEST_SAMPLES = 256 };

struct yk_source {
    size_t count;
    /* A sample's shape: (C, H, W) for an image, whatever its order in the file. Of rank 0 for
     * photos. */
    yk_shape shape;
    size_t label_count;
    int64_t classes;      /* One more than the largest possible label. */
    yk_string_list names; /* The class names, if the data has them. */
    bool is_bytes;        /* Values run from 0 to 255, and are to be divided by 255. */

    size_t buffer_bytes;
    size_t decoding_bytes; /* The peak memory of decoding one photo. */

    yk_string_list notices; /* Messages to log, on what was guessed or skipped. */
};

extern const yk_format yk_arrays_format, yk_cifar_format, yk_folder_format, yk_text_file_format;
