/* Reads the `idx` and `npy` data formats: an array of samples and an array of their labels. Each
 * array is a file of its own, or a member of an .npz. */
#include <float.h>
#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "base/arithmetic.h"
#include "base/resource_limits.h"
#include "base/shape.h"
#include "base/wide_vectors.h"
#include "base/zip_archive.h"
#include "worker/data/formats/array.h"
#include "worker/data/formats/mapped_file.h"
#include "worker/data/formats/npz.h"
#include "worker/data/formats/source.h"

/* An array up to this size is checked for NaN on opening. In a larger one, NaN costs a step. */
#define SCANNED_BYTES YK_GIB

typedef struct {
    yk_source source;
    yk_mapped_file x_file, y_file;
    yk_array x, y;
    yk_short_string x_name, y_name; /* Empty, except for an array in an .npz. */
    size_t strides[YK_MAX_RANK];    /* In `x`: between samples, then along each axis of one. */
    bool is_contiguous, was_channels_last;
} array_source;

static yk_status read_array(yk_data_format format, yk_bytes file, yk_array *out, yk_error *err) {
    YK_TRY((format == YK_FORMAT_IDX ? yk_idx_parse : yk_npy_parse)(file, out, err));
    if (out->shape.rank > 0 && yk_shape_elements(&out->shape) > 0) return YK_OK;
    return yk_fail(err, YK_BAD_INPUT, "save an array with a row for each sample",
                   "its shape is %s, which holds no samples", yk_shape_string(&out->shape).text);
}

static size_t bytes_of(const yk_array *array) {
    return yk_shape_elements(&array->shape) * yk_dtype_bytes(array->elements.dtype);
}

static yk_npz_query npz_query(const yk_source_request *request, bool is_labels) {
    const yk_split_config *paths = yk_request_paths(request), *train = &request->config->train;
    const char *partner_name = is_labels ? paths->x_name : paths->y_name;
    return (yk_npz_query){
        .name = is_labels ? paths->y_name : paths->x_name,
        .is_labels = is_labels,
        .is_validation = request->is_validation,
        .partner_is_named = partner_name[0] != '\0' && strcmp(paths->x, paths->y) == 0,
        .holds_training =
            strcmp(is_labels ? paths->y : paths->x, is_labels ? train->y : train->x) == 0,
    };
}

static yk_status find_array(yk_data_format format, const yk_npz_query *query, yk_mapped_file *file,
                            yk_array *out, yk_short_string *name, yk_error *err) {
    if (format == YK_FORMAT_NPY && yk_is_zip(file->bytes)) {
        yk_bytes npy;
        YK_TRY(yk_npz_open_array(file, query, &npy, name, err));
        if (!yk_is_plain_text(name->text)) *name = (yk_short_string){"?"};
        return yk_error_wrap(err, read_array(format, npy, out, err), "array \"%s\"", name->text);
    }
    return read_array(format, file->bytes, out, err);
}

static yk_status open_array(array_source *p, const yk_source_request *request, bool is_labels,
                            yk_error *err) {
    const char *path = is_labels ? yk_request_paths(request)->y : yk_request_paths(request)->x;
    yk_mapped_file *file = is_labels ? &p->y_file : &p->x_file;
    const yk_npz_query query = npz_query(request, is_labels);
    YK_TRY(yk_mapped_file_open(file, path, err));
    const yk_status status =
        find_array(request->config->format, &query, file, is_labels ? &p->y : &p->x,
                   is_labels ? &p->y_name : &p->x_name, err);
    return yk_error_wrap(err, status, "%s", path);
}

/* Tells the user which arrays of an .npz were chosen, if the job has not named them. */
static yk_status report_chosen_arrays(array_source *p, const yk_source_request *request,
                                      yk_error *err) {
    const yk_split_config *paths = yk_request_paths(request);
    const char *key = yk_request_key(request), *x = p->x_name.text, *y = p->y_name.text;
    if (x[0] == '\0' || strcmp(paths->x, paths->y) != 0) return YK_OK;
    if (strcmp(x, y) == 0)
        return yk_fail(err, YK_BAD_INPUT, "save both arrays, as numpy.savez(path, x=x, y=y) does",
                       "%s: the array \"%s\" of %s would be both the samples and the labels", key,
                       x, paths->x);
    if (paths->x_name[0] != '\0') return YK_OK;
    return yk_string_list_add(&p->source.notices, err, "`%s` is the arrays \"%s\" and \"%s\" of %s",
                              key, x, y, paths->x);
}

/* A table of uint8 may be counts or categories as well as flattened pixels, so the job must say. */
static yk_status find_scale(array_source *p, const yk_data_config *config, yk_error *err) {
    p->source.is_bytes = p->x.elements.dtype == YK_U8 && config->uint8 != YK_UINT8_NUMBERS;
    if (!p->source.is_bytes || config->uint8 == YK_UINT8_PIXELS) return YK_OK;
    if (p->x.shape.rank <= 2)
        return yk_fail(err, YK_BAD_INPUT,
                       "set `data.uint8: numbers` to use the values as they are, or "
                       "`data.uint8: pixels` to divide them by 255",
                       "it is a table of uint8, of shape %s, which may or may not hold pixels",
                       yk_shape_string(&p->x.shape).text);
    if (config->format == YK_FORMAT_IDX) return YK_OK; /* MNIST's format is made for pixels. */
    return yk_string_list_add(
        &p->source.notices, err,
        "reading uint8 as pixels, divided by 255; set `data.uint8: numbers` if "
        "that is wrong");
}

/* Unless `data.layout` says, a last axis of 1, 3 or 4 after two longer axes is taken for the
 * channels. */
static bool has_channels_last(const yk_shape *shape, yk_data_axes layout) {
    if (shape->rank != 4) return false;
    if (layout != YK_AXES_AUTO) return layout == YK_AXES_NHWC;
    return shape->dims[3] <= 4 && shape->dims[3] != 2 && shape->dims[1] > 4 && shape->dims[2] > 4;
}

static void find_axes(array_source *p, yk_data_axes layout) {
    const yk_shape *shape = &p->x.shape;
    size_t strides[YK_MAX_RANK] = {0}, stride = 1;
    for (int i = 0; i < shape->rank; i++) {
        const int axis = p->x.column_major ? i : shape->rank - 1 - i;
        strides[axis] = stride;
        stride *= (size_t)shape->dims[axis];
    }
    p->was_channels_last = has_channels_last(shape, layout);
    p->is_contiguous = !p->x.column_major && (!p->was_channels_last || shape->dims[3] == 1);
    p->source.count = (size_t)shape->dims[0];
    p->strides[0] = strides[0];

    /* (N) and (N, H, W) gain an axis of one: a feature, or a channel. */
    yk_shape *sample = &p->source.shape;
    if (shape->rank == 1 || shape->rank == 3) sample->dims[sample->rank++] = 1;
    for (int i = 1; i < shape->rank; i++) {
        const int axis = p->was_channels_last ? (i + 1) % 3 + 1 : i;
        sample->dims[sample->rank++] = shape->dims[axis];
        p->strides[sample->rank] = strides[axis];
    }
}

static size_t sample_of(const array_source *p, size_t element) {
    YK_ASSERT(p->source.count > 0 && p->strides[0] > 0);
    return element / p->strides[0] % p->source.count;
}

static yk_status check_finite(const array_source *p, yk_error *err) {
    enum { BLOCK = 1024, RESIDENT = 1024 * BLOCK };
    const size_t total = yk_shape_elements(&p->x.shape);
    if (!yk_dtype_is_float(p->x.elements.dtype) || bytes_of(&p->x) > SCANNED_BYTES) return YK_OK;
    for (size_t first = 0; first < total; first += BLOCK) {
        float values[BLOCK];
        const size_t count = YK_MIN(BLOCK, total - first);
        if (first % RESIDENT == 0) yk_mapped_file_drop_pages(&p->x_file);
        yk_elements_read(&p->x.elements, first, 1, count, values);
        for (size_t i = 0; i < count; i++)
            if (!(fabsf(values[i]) <= FLT_MAX))
                return yk_fail(err, YK_BAD_INPUT, "remove such samples, or use numpy.nan_to_num",
                               "sample %zu holds NaN, or a value too large for float32",
                               sample_of(p, first + i));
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

static yk_status keep_in_memory(yk_mapped_file *file, yk_array *array, yk_error *err) {
    if (!file->is_on_disk) return YK_OK;
    YK_TRY(yk_mapped_file_keep(file, (yk_bytes){array->elements.bytes, bytes_of(array)}, err));
    array->elements.bytes = file->bytes.data;
    return YK_OK;
}

/* A label is too small to be worth a read of the file, so the labels are kept in memory. */
static yk_status load_labels(array_source *p, int64_t classes, yk_error *err) {
    const yk_shape *shape = &p->y.shape;
    if (yk_shape_elements(shape) != (size_t)shape->dims[0])
        return yk_fail(err, YK_BAD_INPUT,
                       "give one class number for each sample (.argmax(1) undoes one-hot), and "
                       "check that x and y are not swapped",
                       "the labels have shape %s", yk_shape_string(shape).text);
    YK_TRY(keep_in_memory(&p->y_file, &p->y, err));
    for (size_t i = 0; i < (size_t)shape->dims[0]; i++) {
        const double label = yk_elements_get(&p->y.elements, i);
        if (label != floor(label) || label < 0 || label >= (double)classes)
            return fail_label(i, label, classes, err);
        p->source.classes = YK_MAX(p->source.classes, (int64_t)label + 1);
    }
    return YK_OK;
}

static size_t stored_sample_bytes(const array_source *p) {
    return yk_shape_elements(&p->source.shape) * yk_dtype_bytes(p->x.elements.dtype);
}

/* Whether a sample's bytes in the file need no conversion. */
static bool is_stored_as_read(const array_source *p) {
    const yk_elements *x = &p->x.elements;
    return p->is_contiguous && (p->source.is_bytes || (x->dtype == YK_F32 && !x->big_endian));
}

/* In Fortran order a sample is scattered over the whole file, so the array is kept in memory. */
static yk_status prepare_reading(array_source *p, yk_error *err) {
    yk_mapped_file_drop_pages(&p->x_file);
    if (!p->x.column_major) {
        p->source.buffer_bytes = is_stored_as_read(p) ? 0 : stored_sample_bytes(p);
        return YK_OK;
    }
    const size_t available = yk_memory_available_bytes();
    if (p->x_file.is_on_disk && bytes_of(&p->x) > available)
        return yk_fail(
            err, YK_NO_MEMORY, "save numpy.ascontiguousarray(x), which is read from disk as needed",
            "%s is in Fortran order, so it needs %s of memory, and %s is free", p->x_file.path,
            yk_size_string(bytes_of(&p->x)).text, yk_size_string(available).text);
    return keep_in_memory(&p->x_file, &p->x, err);
}

static yk_status open_arrays(yk_source *source, const yk_source_request *request, yk_error *err) {
    array_source *p = (array_source *)source;
    const yk_data_config *config = request->config;
    const yk_split_config *paths = yk_request_paths(request);
    const char *key = yk_request_key(request);
    YK_TRY(yk_error_wrap(err, open_array(p, request, false, err), "%s.x", key));
    YK_TRY(yk_error_wrap(err, open_array(p, request, true, err), "%s.y", key));
    YK_TRY(report_chosen_arrays(p, request, err));
    const yk_status status =
        load_labels(p, request->classes > 0 ? request->classes : YK_MAX_CLASSES, err);
    YK_TRY(yk_error_wrap(err, status, "%s.y: %s", key, paths->y));

    find_axes(p, config->layout);
    if (p->y.shape.dims[0] != p->x.shape.dims[0])
        return yk_fail(err, YK_BAD_INPUT, "pair the samples with their own labels",
                       "%s: %s has %s, and %s has %s", key, paths->x,
                       yk_count_string(source->count, "sample").text, paths->y,
                       yk_count_string((uint64_t)p->y.shape.dims[0], "label").text);
    YK_TRY(yk_error_wrap(err, check_finite(p, err), "%s.x: %s", key, paths->x));
    YK_TRY(yk_error_wrap(err, find_scale(p, config, err), "%s.x: %s", key, paths->x));
    source->label_count = 1;
    YK_TRY(yk_error_wrap(err, prepare_reading(p, err), "%s", key));
    if (!p->was_channels_last || config->layout != YK_AXES_AUTO) return YK_OK;
    return yk_string_list_add(
        &source->notices, err,
        "reading images of shape %s as (N, H, W, C); set `data.layout: nchw` if that is wrong",
        yk_shape_string(&p->x.shape).text);
}

static void close_arrays(yk_source *source) {
    array_source *p = (array_source *)source;
    yk_mapped_file_close(&p->x_file);
    yk_mapped_file_close(&p->y_file);
}

/* The index in `x` of one element of a sample. */
static size_t element_index(const array_source *p, size_t index, size_t element) {
    const yk_shape *sample = &p->source.shape;
    size_t at = index * p->strides[0];
    for (int axis = sample->rank - 1; axis >= 0; axis--) {
        at += element % (size_t)sample->dims[axis] * p->strides[axis + 1];
        element /= (size_t)sample->dims[axis];
    }
    return at;
}

YK_WIDE_VECTORS static void split_rgb(const uint8_t *restrict pixels, size_t count,
                                      uint8_t *restrict red, uint8_t *restrict green,
                                      uint8_t *restrict blue) {
    for (size_t i = 0; i < count; i++) {
        red[i] = pixels[3 * i];
        green[i] = pixels[3 * i + 1];
        blue[i] = pixels[3 * i + 2];
    }
}

static void copy_strided(const uint8_t *from, size_t stride, size_t count, uint8_t *to) {
    for (size_t i = 0; i < count; i++) to[i] = from[i * stride];
}

/* Puts one sample in order, in runs whose elements are evenly spaced in `x`: the whole sample if it
 * is contiguous, a plane if its channels came last, and otherwise a row. */
static void gather(const array_source *p, const yk_elements *x, size_t index, void *out) {
    const yk_shape *sample = &p->source.shape;
    const size_t size = yk_shape_elements(sample);
    const size_t run = p->is_contiguous    ? size
                       : p->x.column_major ? (size_t)sample->dims[sample->rank - 1]
                                           : size / (size_t)sample->dims[0];
    const size_t stride = p->is_contiguous ? 1 : p->strides[sample->rank];
    const uint8_t *stored = x->bytes;
    uint8_t *bytes = out;
    if (p->source.is_bytes && !p->x.column_major && stride == 3) {
        split_rgb(stored + element_index(p, index, 0), run, bytes, bytes + run, bytes + 2 * run);
        return;
    }
    for (size_t first = 0; first < size; first += run) {
        const size_t at = element_index(p, index, first);
        if (p->source.is_bytes) copy_strided(stored + at, stride, run, bytes + first);
        else yk_elements_read(x, at, stride, run, (float *)out + first);
    }
}

static size_t offset_of_x(const array_source *p) {
    return (size_t)((const uint8_t *)p->x.elements.bytes - p->x_file.bytes.data);
}

static yk_status read_sample(const yk_source *source, size_t index, void *buffer, void *values,
                             int32_t *labels, yk_error *err) {
    const array_source *p = (const array_source *)source;
    yk_elements x = p->x.elements;
    *labels = (int32_t)yk_elements_get(&p->y.elements, index);
    if (!p->x.column_major) {
        const size_t size = stored_sample_bytes(p);
        const size_t at = offset_of_x(p) + index * size;
        if (is_stored_as_read(p)) return yk_mapped_file_read(&p->x_file, at, size, values, err);
        YK_TRY(yk_mapped_file_read(&p->x_file, at, size, buffer, err));
        x.bytes = buffer;
        index = 0;
    }
    gather(p, &x, index, values);
    return YK_OK;
}

/* Gives 0 if the file has become shorter, which reading the sample will report. */
static float read_element(const array_source *p, size_t element) {
    uint64_t stored = 0;
    yk_elements one = p->x.elements;
    const size_t size = yk_dtype_bytes(one.dtype);
    YK_ASSERT(size <= sizeof stored);
    yk_mapped_file_read(&p->x_file, offset_of_x(p) + element * size, size, &stored, &(yk_error){0});
    one.bytes = &stored;
    return (float)yk_elements_get(&one, 0);
}

/* Hashes the values and not their bytes, so the same data in another type or order has the same
 * hash. */
static uint64_t hash_samples(const yk_source *source, uint64_t seed) {
    enum { MAX_ELEMENTS = 64 };
    const array_source *p = (const array_source *)source;
    const size_t size = yk_shape_elements(&source->shape);
    for (size_t i = 0; i < source->count; i += yk_divide_up(source->count, YK_DIGEST_SAMPLES)) {
        float values[1 + MAX_ELEMENTS] = {(float)yk_elements_get(&p->y.elements, i)};
        for (size_t e = 0; e < MAX_ELEMENTS; e++)
            values[1 + e] =
                read_element(p, element_index(p, i, (i + e * size / MAX_ELEMENTS) % size));
        seed = XXH3_64bits_withSeed(values, sizeof values, seed);
    }
    return seed;
}

static uint64_t hash_labels(const yk_source *source, uint64_t seed) {
    const array_source *p = (const array_source *)source;
    for (size_t i = 0; i < source->count; i++) {
        const int32_t label = (int32_t)yk_elements_get(&p->y.elements, i);
        seed = XXH3_64bits_withSeed(&label, sizeof label, seed);
    }
    return seed;
}

const yk_format yk_arrays_format = {sizeof(array_source), open_arrays, close_arrays,
                                    hash_samples,         hash_labels, .read = read_sample};
