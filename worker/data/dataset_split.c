#include "worker/data/dataset_split.h"

#include <string.h>

#include "base/arithmetic.h"
#include "base/catalog.h"
#include "base/mapping_guard.h"
#include "base/memory.h"
#include "base/shape.h"
#include "base/streaming_copy.h"
#include "worker/data/image/image_listing.h"

/* The first two limits keep preloading to a few seconds. */
#define MAX_PRELOADED_BYTES YK_GIB
enum { MAX_PRELOADED_SAMPLES = 1 << 21, PRELOAD_MEMORY_DIVISOR = 16 };
/* Two batches of smaller samples are likely to stay in the cache, where memcpy is faster. */
#define MIN_STREAMED_BYTES (32 * YK_KIB)

static const yk_format *const formats[] = {
    [YK_FORMAT_IDX] = &yk_arrays_format,     [YK_FORMAT_NPY] = &yk_arrays_format,
    [YK_FORMAT_CIFAR] = &yk_cifar_format,    [YK_FORMAT_FOLDER] = &yk_folder_format,
    [YK_FORMAT_TEXT] = &yk_text_file_format,
};

static bool has_photos(const yk_split *split) { return split->format->photo != NULL; }

static yk_status open_source(yk_split *split, const yk_source_request *request, yk_error *err) {
    const char *subject =
        request->is_validation ? "a file of `data.valid`" : "a file of `data.train`";
    const yk_mapping_guard guard = yk_mapping_guard_begin();
    const yk_status status = split->format->open(split->source, request, err);
    return yk_mapping_guard_end(&guard, status, subject, err);
}

yk_status yk_split_open(yk_split *split, const yk_source_request *request, yk_error *err) {
    const yk_data_config *config = request->config;
    const yk_format *format = split->format = formats[config->format];
    yk_source *source = split->source = yk_calloc(1, format->state_bytes);
    if (source == NULL) return yk_fail_no_memory(err, format->state_bytes);
    YK_TRY(open_source(split, request, err));
    if (request->classes > 0 && source->classes > request->classes)
        return yk_fail(err, YK_BAD_INPUT, "leave `model.classes` out, or raise it",
                       "%s: %s has %lld classes, and `model.classes` is %lld",
                       yk_request_key(request), yk_request_paths(request)->path,
                       (long long)source->classes, (long long)request->classes);
    yk_preprocessor *preprocessor = &split->preprocessor;
    if (has_photos(split))
        YK_TRY(yk_preprocessor_for_photos(preprocessor, config, source->shape, err));
    else
        YK_TRY(
            yk_preprocessor_for_values(preprocessor, config, source->shape, source->is_bytes, err));
    split->count = source->count;
    split->sample = preprocessor->sample;
    return YK_OK;
}

void yk_split_close(yk_split *split) {
    if (split->source == NULL) return;
    split->format->close(split->source);
    yk_string_list_clear(&split->source->names);
    yk_string_list_clear(&split->source->notices);
    yk_free(split->source);
    yk_pages_unmap(split->preloaded, split->preloaded_bytes);
    *split = (yk_split){0};
}

static size_t label_bytes(const yk_source *source) { return source->label_count * sizeof(int32_t); }

static size_t value_bytes(const yk_source *source) {
    return yk_shape_elements(&source->shape) * (source->is_bytes ? 1 : sizeof(float));
}

/* The values come first so that they are aligned, as the loader's ring is. On AMD's Zen 3, memcpy
 * is several times slower if its destination lies a few bytes further into a page than its source.
 */
static char *preloaded_values(const yk_split *split, size_t index) {
    return (char *)split->preloaded + index * value_bytes(split->source);
}

static int32_t *preloaded_labels(const yk_split *split, size_t index) {
    const size_t first = yk_divide_up(split->count * value_bytes(split->source), sizeof(int32_t));
    return (int32_t *)split->preloaded + first + index * split->source->label_count;
}

yk_status yk_split_preload(yk_split *split, size_t memory_bytes, yk_error *err) {
    YK_ASSERT(split->count > 0 && split->preloaded == NULL);
    const yk_source *source = split->source;
    if (has_photos(split) || split->count > MAX_PRELOADED_SAMPLES) return YK_OK;
    const size_t size =
        yk_round_up(split->count * (value_bytes(source) + label_bytes(source)), sizeof(int32_t));
    if (size > YK_MIN(MAX_PRELOADED_BYTES, memory_bytes / PRELOAD_MEMORY_DIVISOR)) return YK_OK;
    YK_TRY(yk_pages_map(size, &split->preloaded, err));
    split->preloaded_bytes = size;
    char *buffer = NULL;
    yk_status status = YK_NEW(buffer, source->buffer_bytes, err);
    for (size_t i = 0; status == YK_OK && i < split->count; i++)
        status = split->format->read(source, i, buffer, preloaded_values(split, i),
                                     preloaded_labels(split, i), err);
    yk_free(buffer);
    return status;
}

uint64_t yk_split_digest(const yk_split *train, const yk_split *valid) {
    const yk_split *const splits[] = {train, valid};
    uint64_t samples = 0, labels = 0;
    for (size_t i = 0; i < YK_COUNT(splits); i++) {
        if (splits[i]->count == 0) continue;
        samples = splits[i]->format->hash_samples(splits[i]->source, samples);
        labels = splits[i]->format->hash_labels(splits[i]->source, labels);
    }
    return yk_digest_join(samples, labels);
}

size_t yk_split_decoding_bytes(const yk_split *split) {
    return split->count > 0 ? split->source->decoding_bytes : 0;
}

size_t yk_split_sample_bytes(const yk_split *split) {
    return yk_shape_elements(&split->sample) * (split->gives_bytes ? 1 : sizeof(float));
}

/* How many values each of the read buffers holds. */
typedef struct {
    size_t stored_bytes, stored_floats; /* An image of an array, before it is cropped. */
    size_t sample_bytes;                /* Pixels, before the host normalises them. */
} buffer_counts;

static buffer_counts count_buffers(const yk_split *split) {
    const bool is_bytes = split->source->is_bytes;
    const bool has_planes = yk_preprocessor_resamples(&split->preprocessor) && !has_photos(split);
    const size_t stored = has_planes ? yk_shape_elements(&split->source->shape) : 0;
    return (buffer_counts){is_bytes ? stored : 0, stored,
                           is_bytes && !split->gives_bytes ? yk_shape_elements(&split->sample) : 0};
}

yk_status yk_read_buffers_open(yk_read_buffers *buffers, const yk_split *split, yk_error *err) {
    buffers->split = split;
    if (split->count == 0) return YK_OK;
    YK_ASSERT(split->source->is_bytes || !split->gives_bytes);
    const buffer_counts counts = count_buffers(split);
    buffers->buffer = yk_calloc(1, split->source->buffer_bytes);
    if (buffers->buffer == NULL) return yk_fail_no_memory(err, split->source->buffer_bytes);
    YK_TRY(YK_NEW(buffers->stored_bytes, counts.stored_bytes, err));
    YK_TRY(YK_NEW(buffers->stored_floats, counts.stored_floats, err));
    YK_TRY(YK_NEW(buffers->sample_bytes, counts.sample_bytes, err));
    if (!yk_preprocessor_resamples(&split->preprocessor)) return YK_OK;
    return yk_preprocessor_resampler(&split->preprocessor, &buffers->resampler, err);
}

void yk_read_buffers_close(yk_read_buffers *buffers) {
    yk_resampler_destroy(buffers->resampler);
    yk_free(buffers->buffer);
    yk_free(buffers->stored_bytes);
    yk_free(buffers->stored_floats);
    yk_free(buffers->sample_bytes);
}

size_t yk_read_buffers_bytes(const yk_split *split) {
    if (split->count == 0) return 0;
    const yk_preprocessor *preprocessor = &split->preprocessor;
    const buffer_counts counts = count_buffers(split);
    return split->source->buffer_bytes + counts.stored_bytes + counts.sample_bytes +
           counts.stored_floats * sizeof(float) +
           yk_resampler_bytes(&preprocessor->crop_config, preprocessor->longest_side);
}

static bool is_preprocessed(const yk_split *split) {
    return yk_preprocessor_resamples(&split->preprocessor) ||
           (!split->gives_bytes &&
            (split->source->is_bytes || yk_preprocessor_normalizes(&split->preprocessor)));
}

/* Reads a sample as its format gives it, before preprocessing. */
static yk_status read_stored(const yk_read_buffers *buffers, size_t index, void *values,
                             int32_t *labels, yk_error *err) {
    const yk_split *split = buffers->split;
    YK_ASSERT(index < split->count);
    if (split->preloaded == NULL)
        return split->format->read(split->source, index, buffers->buffer, values, labels, err);
    memcpy(labels, preloaded_labels(split, index), label_bytes(split->source));
    const size_t size = value_bytes(split->source);
    const char *from = preloaded_values(split, index);
    if (size < MIN_STREAMED_BYTES || is_preprocessed(split)) memcpy(values, from, size);
    else yk_streaming_copy(values, from, size); /* A GPU reads it next. */
    return YK_OK;
}

static yk_status read_pixels(yk_read_buffers *buffers, size_t index, const uint64_t *key,
                             uint8_t *sample, int32_t *labels, yk_error *err) {
    const yk_split *split = buffers->split;
    const yk_source *source = split->source;
    const yk_preprocessor *preprocessor = &split->preprocessor;
    uint8_t *stored = yk_preprocessor_resamples(preprocessor) ? buffers->stored_bytes : sample;
    YK_TRY(read_stored(buffers, index, stored, labels, err));
    if (has_photos(split)) {
        const char *path = split->format->photo(source, index);
        const yk_status status =
            yk_preprocessor_photo(preprocessor, buffers->resampler, path, key, sample, err);
        if (status == YK_BAD_INPUT) YK_APPEND(err->remedy, YK_SKIP_BAD_REMEDY);
        return status;
    }
    if (stored != sample)
        yk_preprocessor_bytes(preprocessor, buffers->resampler, stored, &source->shape, key,
                              buffers->stored_floats, sample);
    return YK_OK;
}

static yk_status read_floats(yk_read_buffers *buffers, size_t index, const uint64_t *key,
                             float *sample, int32_t *labels, yk_error *err) {
    const yk_split *split = buffers->split;
    const yk_preprocessor *preprocessor = &split->preprocessor;
    float *stored = yk_preprocessor_resamples(preprocessor) ? buffers->stored_floats : sample;
    YK_TRY(read_stored(buffers, index, stored, labels, err));
    if (stored != sample)
        yk_preprocessor_floats(preprocessor, buffers->resampler, stored, &split->source->shape, key,
                               sample);
    yk_preprocessor_normalize(preprocessor, sample);
    return YK_OK;
}

yk_status yk_read_buffers_read(yk_read_buffers *buffers, size_t index, const uint64_t *key,
                               void *sample, int32_t *labels, yk_error *err) {
    const yk_split *split = buffers->split;
    if (split->gives_bytes) return read_pixels(buffers, index, key, sample, labels, err);
    if (!split->source->is_bytes) return read_floats(buffers, index, key, sample, labels, err);
    YK_TRY(read_pixels(buffers, index, key, buffers->sample_bytes, labels, err));
    yk_preprocessor_normalize_bytes(&split->preprocessor, buffers->sample_bytes, sample);
    return YK_OK;
}
