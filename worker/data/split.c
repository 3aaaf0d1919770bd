#include "worker/data/split.h"

#include <float.h>
#include <math.h>
#include <xxhash.h>

#include "base/arithmetic.h"
#include "base/shape.h"
#include "worker/data/gzip.h"

static yk_status read_array(yk_data_format format, yk_bytes *file, yk_array *out, yk_error *err) {
    if (yk_is_gzip(*file)) {
        yk_bytes unpacked;
        YK_TRY(yk_gzip_unpack(*file, YK_GZIP_MAX_BYTES, &unpacked, err));
        yk_file_unmap(file);
        *file = unpacked;
    }
    YK_TRY((format == YK_FORMAT_IDX ? yk_idx_parse : yk_npy_parse)(*file, out, err));
    if (out->shape.rank > 0 && yk_shape_elements(&out->shape) > 0) return YK_OK;
    return yk_fail(err, YK_BAD_INPUT, "save an array with a row for each sample",
                   "its shape is %s, which holds no samples", yk_shape_phrase(&out->shape).text);
}

static yk_status open_array(yk_data_format format, const char *path, yk_bytes *file, yk_array *out,
                            yk_error *err) {
    YK_TRY(yk_file_map(path, file, err));
    return yk_error_wrap(err, read_array(format, file, out, err), "%s", path);
}

/* No image is a few pixels wide and many channels deep. */
static bool has_channels_last(const yk_shape *shape, yk_data_axes layout) {
    if (shape->rank != 4) return false;
    if (layout != YK_AXES_AUTO) return layout == YK_AXES_NHWC;
    return shape->dims[3] <= 4 && shape->dims[3] != 2 && shape->dims[1] > 4 && shape->dims[2] > 4;
}

static void find_axes(yk_split *split, yk_data_axes layout) {
    const yk_shape *shape = &split->x.shape;
    size_t strides[YK_MAX_RANK] = {0}, stride = 1;
    for (int i = 0; i < shape->rank; i++) {
        const int axis = split->x.column_major ? i : shape->rank - 1 - i;
        strides[axis] = stride;
        stride *= (size_t)shape->dims[axis];
    }
    split->was_channels_last = has_channels_last(shape, layout);
    split->is_contiguous = !split->x.column_major && !split->was_channels_last;
    split->count = (size_t)shape->dims[0];
    split->strides[0] = strides[0];

    /* (N) and (N, H, W) gain an axis of one: a feature, or a channel. */
    yk_shape *sample = &split->sample;
    if (shape->rank == 1 || shape->rank == 3) sample->dims[sample->rank++] = 1;
    for (int i = 1; i < shape->rank; i++) {
        const int axis = split->was_channels_last ? (i + 1) % 3 + 1 : i;
        sample->dims[sample->rank++] = shape->dims[axis];
        split->strides[sample->rank] = strides[axis];
    }
}

static yk_status find_scales(yk_split *split, const yk_data_config *config, yk_error *err) {
    const yk_numbers *mean = &config->mean, *std = &config->std;
    const size_t channels = (size_t)split->sample.dims[0];
    if ((mean->count != 1 && mean->count != channels) ||
        (std->count != 1 && std->count != channels))
        return yk_fail(err, YK_BAD_INPUT, "give each one number, or one for each channel",
                       "`data.mean` has %s and `data.std` %zu, for samples with %s",
                       yk_count_phrase(mean->count, "number").text, std->count,
                       yk_count_phrase(channels, "channel").text);
    const double unit = split->x.elements.dtype == YK_U8 ? 1.0 / 255 : 1;
    split->scale_count = YK_MAX(mean->count, std->count);
    for (size_t c = 0; c < split->scale_count; c++) {
        split->scales[c] = (float)(unit / std->at[c % std->count]);
        split->shifts[c] = (float)(-mean->at[c % mean->count] / std->at[c % std->count]);
    }
    return YK_OK;
}

static size_t sample_of(const yk_split *split, size_t element) {
    YK_ASSERT(split->count > 0 && split->strides[0] > 0);
    return element / split->strides[0] % split->count;
}

static yk_status check_finite(const yk_split *split, yk_error *err) {
    enum { BLOCK = 1024 };
    const size_t total = yk_shape_elements(&split->x.shape);
    if (!yk_dtype_is_float(split->x.elements.dtype) || split->files[0].size > YK_SCANNED_BYTES)
        return YK_OK;
    for (size_t first = 0; first < total; first += BLOCK) {
        float values[BLOCK];
        const size_t count = YK_MIN(BLOCK, total - first);
        yk_elements_read(&split->x.elements, first, 1, count, values);
        for (size_t i = 0; i < count; i++)
            if (!(fabsf(values[i]) <= FLT_MAX))
                return yk_fail(err, YK_BAD_INPUT, "remove such samples, or use numpy.nan_to_num",
                               "sample %zu holds NaN, or a value too large for float32",
                               sample_of(split, first + i));
    }
    return YK_OK;
}

static yk_status fail_label(size_t index, double label, int64_t classes, yk_error *err) {
    if (label != floor(label))
        return yk_fail(err, YK_BAD_INPUT, "number the classes 0, 1, 2 and so on",
                       "sample %zu has the label %g, which is not a whole number", index, label);
    yk_error_set(err, "number the classes from 0, as numpy.unique(y, return_inverse=True)[1] does",
                 "sample %zu has the label %.15g, which is out of range", index, label);
    if (classes == YK_MAX_CLASSES || label < 0) return YK_BAD_INPUT;
    YK_APPEND(err->cause, " for %lld classes", (long long)classes);
    YK_APPEND(err->remedy, ", or raise `model.classes`");
    return YK_BAD_INPUT;
}

static yk_status check_labels(yk_split *split, int64_t classes, yk_error *err) {
    const yk_shape *shape = &split->y.shape;
    if (yk_shape_elements(shape) != (size_t)shape->dims[0])
        return yk_fail(err, YK_BAD_INPUT,
                       "give one class number for each sample (.argmax(1) undoes one-hot), and "
                       "check that x and y are not swapped",
                       "the labels have shape %s", yk_shape_phrase(shape).text);
    for (size_t i = 0; i < (size_t)shape->dims[0]; i++) {
        const double label = yk_elements_get(&split->y.elements, i);
        if (label != floor(label) || label < 0 || label >= (double)classes)
            return fail_label(i, label, classes, err);
        split->largest_label = YK_MAX(split->largest_label, (int64_t)label);
    }
    return YK_OK;
}

yk_status yk_split_open(yk_split *split, const yk_data_config *config, const yk_split_config *paths,
                        const char *key, int64_t classes, yk_error *err) {
    yk_status status = open_array(config->format, paths->x, &split->files[0], &split->x, err);
    YK_TRY(yk_error_wrap(err, status, "%s.x", key));
    status = open_array(config->format, paths->y, &split->files[1], &split->y, err);
    YK_TRY(yk_error_wrap(err, status, "%s.y", key));
    status = check_labels(split, classes > 0 ? classes : YK_MAX_CLASSES, err);
    YK_TRY(yk_error_wrap(err, status, "%s.y: %s", key, paths->y));

    find_axes(split, config->layout);
    if (split->y.shape.dims[0] != split->x.shape.dims[0])
        return yk_fail(err, YK_BAD_INPUT, "pair the samples with their own labels",
                       "%s: %s has %s, and %s has %s", key, paths->x,
                       yk_count_phrase(split->count, "sample").text, paths->y,
                       yk_count_phrase((uint64_t)split->y.shape.dims[0], "label").text);
    YK_TRY(yk_error_wrap(err, check_finite(split, err), "%s.x: %s", key, paths->x));
    return find_scales(split, config, err);
}

void yk_split_close(yk_split *split) {
    yk_file_unmap(&split->files[0]);
    yk_file_unmap(&split->files[1]);
}

/* Where in `x` an element of a sample is. */
static size_t place_of(const yk_split *split, size_t index, size_t element) {
    size_t at = index * split->strides[0];
    for (int axis = split->sample.rank - 1; axis >= 0; axis--) {
        at += element % (size_t)split->sample.dims[axis] * split->strides[axis + 1];
        element /= (size_t)split->sample.dims[axis];
    }
    return at;
}

/* A row at a time, for a sample whose elements are scattered through the file. */
static void gather(const yk_split *split, size_t index, float *out) {
    const yk_shape *sample = &split->sample;
    const size_t width = (size_t)sample->dims[sample->rank - 1], size = yk_shape_elements(sample);
    for (size_t first = 0; first < size; first += width)
        yk_elements_read(&split->x.elements, place_of(split, index, first),
                         split->strides[sample->rank], width, out + first);
}

void yk_split_sample(const yk_split *split, size_t index, float *out) {
    const size_t size = yk_shape_elements(&split->sample), first = index * split->strides[0];
    if (split->is_contiguous) yk_elements_read(&split->x.elements, first, 1, size, out);
    else gather(split, index, out);
    const size_t run = size / split->scale_count;
    for (size_t c = 0; c < split->scale_count; c++, out += run) {
        const float scale = split->scales[c], shift = split->shifts[c];
        if (scale == 1 && shift == 0) continue;
        for (size_t i = 0; i < run; i++) out[i] = out[i] * scale + shift;
    }
}

int32_t yk_split_label(const yk_split *split, size_t index) {
    return (int32_t)yk_elements_get(&split->y.elements, index);
}

uint64_t yk_split_digest(const yk_split *split, uint64_t seed) {
    enum { MOST_SAMPLES = 256, MOST_ELEMENTS = 64 };
    const size_t size = yk_shape_elements(&split->sample);
    for (size_t i = 0; i < split->count; i += yk_divide_up(split->count, MOST_SAMPLES)) {
        float values[1 + MOST_ELEMENTS] = {(float)yk_split_label(split, i)};
        for (size_t e = 0; e < MOST_ELEMENTS; e++)
            values[1 + e] = (float)yk_elements_get(
                &split->x.elements, place_of(split, i, (i + e * size / MOST_ELEMENTS) % size));
        seed = XXH3_64bits_withSeed(values, sizeof values, seed);
    }
    return seed;
}
