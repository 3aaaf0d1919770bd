/* Reads the `cifar` data format. The binary and the Python downloads both store each image as three
 * planes of 32 x 32 bytes, at a fixed stride in a file. Opening finds the images' offsets and loads
 * the labels, and images are then read from the files on demand. */
#include <string.h>
#include <xxhash.h>

#include "base/arithmetic.h"
#include "base/encoding.h"
#include "base/memory.h"
#include "base/shape.h"
#include "worker/data/formats/cifar_variants.h"
#include "worker/data/formats/mapped_file.h"
#include "worker/data/formats/pickle.h"
#include "worker/data/formats/source.h"

enum { SIDE = 32, IMAGE_BYTES = 3 * SIDE * SIDE };

typedef struct {
    yk_mapped_file file;
    size_t count, offset, stride;
    uint8_t *labels;
} batch;

typedef struct {
    yk_source source;
    yk_cifar_files files;
    batch batches[YK_CIFAR_BATCHES];
} cifar;

#define fail_batch(err, ...) yk_fail(err, YK_BAD_INPUT, "download it again", __VA_ARGS__)

static yk_status set_label(batch *b, size_t index, double label, int classes, yk_error *err) {
    if (label < 0 || label >= classes)
        return fail_batch(err, "image %zu has the label %.15g, and there are %d classes", index,
                          label, classes);
    b->labels[index] = (uint8_t)label;
    return YK_OK;
}

static yk_status index_records(batch *b, const yk_cifar_variant *variant, yk_error *err) {
    const size_t size = b->file.bytes.size;
    b->offset = (size_t)variant->label_bytes;
    b->stride = b->offset + IMAGE_BYTES;
    b->count = size / b->stride;
    if (size == 0 || size % b->stride != 0)
        return fail_batch(err, "it is truncated, or not CIFAR: %s are not whole records of %s",
                          yk_count_string(size, "byte").text, yk_number_string(b->stride).text);
    YK_TRY(YK_NEW(b->labels, b->count, err));
    for (size_t i = 0; i < b->count; i++) {
        uint8_t label = 0;
        YK_TRY(yk_mapped_file_read(&b->file, i * b->stride + b->offset - 1, 1, &label, err));
        YK_TRY(set_label(b, i, label, variant->classes, err));
    }
    return YK_OK;
}

/* Finds the images in the file. A pickle that was saved again may hold them escaped or in Fortran
 * order, and they are then converted into memory. */
static yk_status locate_images(batch *b, const yk_array *images, yk_error *err) {
    const uint8_t *from = images->elements.bytes;
    const size_t size = b->count * IMAGE_BYTES;
    const uintptr_t offset = (uintptr_t)from - (uintptr_t)b->file.bytes.data;
    b->stride = IMAGE_BYTES;
    if (offset < b->file.bytes.size && !images->column_major) {
        b->offset = offset;
        return YK_OK;
    }
    void *pages = NULL;
    YK_TRY(yk_pages_map(size, &pages, err));
    uint8_t *to = pages;
    for (size_t i = 0; i < size; i++)
        to[i] = from[images->column_major ? i % IMAGE_BYTES * b->count + i / IMAGE_BYTES : i];
    yk_mapped_file_replace(&b->file, (yk_bytes){to, size});
    return YK_OK;
}

static yk_status index_dictionary(batch *b, yk_pickle *pickle, const yk_cifar_variant *variant,
                                  yk_error *err) {
    yk_array images, labels;
    YK_TRY(yk_pickle_array(pickle, variant->labels_key, &labels, err));
    b->count = yk_shape_elements(&labels.shape);
    YK_TRY(YK_NEW(b->labels, b->count, err));
    for (size_t i = 0; i < b->count; i++)
        YK_TRY(set_label(b, i, yk_elements_get(&labels.elements, i), variant->classes, err));
    YK_TRY(yk_pickle_array(pickle, "data", &images, err));
    if (b->count > 0 && images.elements.dtype == YK_U8 &&
        yk_shape_equal(&images.shape, &YK_SHAPE((int64_t)b->count, IMAGE_BYTES)))
        return locate_images(b, &images, err);
    return fail_batch(err, "its \"data\" is %s %s, and not U8 with a row of %d for each of %s",
                      yk_dtype_name(images.elements.dtype), yk_shape_string(&images.shape).text,
                      IMAGE_BYTES, yk_count_string(b->count, "label").text);
}

static yk_status index_pickle(batch *b, const yk_cifar_variant *variant, yk_error *err) {
    yk_pickle *pickle = NULL;
    YK_TRY(yk_pickle_parse(b->file.bytes, &pickle, err));
    const yk_status status = index_dictionary(b, pickle, variant, err);
    yk_pickle_destroy(pickle);
    yk_mapped_file_drop_pages(&b->file);
    return status;
}

static yk_status read_lines(yk_bytes file, yk_string_list *names, yk_error *err) {
    char *text = NULL, *lines = NULL, *rest = NULL;
    size_t size = 0;
    YK_TRY(yk_text_decode(file, &text, &size, err));
    yk_status status = YK_NEW(lines, size + 1, err);
    if (status == YK_OK) rest = memcpy(lines, text, size);
    for (const char *line; status == YK_OK && (line = strsep(&rest, "\r\n")) != NULL;)
        if (line[0] != '\0') status = yk_string_list_add(names, err, "%s", line);
    yk_free(lines);
    yk_free(text);
    return status;
}

static yk_status read_names(cifar *c, yk_error *err) {
    const yk_cifar_variant *variant = c->files.variant;
    yk_pickle *pickle = NULL;
    yk_bytes file;
    YK_TRY(yk_file_map(c->files.meta.text, &file, err));
    yk_status status = variant->label_bytes > 0 ? read_lines(file, &c->source.names, err)
                                                : yk_pickle_parse(file, &pickle, err);
    if (pickle != NULL)
        status = yk_pickle_strings(pickle, variant->names_key, &c->source.names, err);
    yk_pickle_destroy(pickle);
    yk_file_unmap(&file);
    return yk_error_wrap(err, status, "%s", c->files.meta.text);
}

static yk_status open_batch(cifar *c, batch *b, const char *path, yk_error *err) {
    const yk_cifar_variant *variant = c->files.variant;
    YK_TRY(yk_mapped_file_open(&b->file, path, err));
    const yk_status status =
        (variant->label_bytes > 0 ? index_records : index_pickle)(b, variant, err);
    YK_TRY(yk_error_wrap(err, status, "%s", path));
    c->source.count += b->count;
    for (size_t i = 0; i < b->count; i++)
        c->source.classes = YK_MAX(c->source.classes, b->labels[i] + 1);
    return YK_OK;
}

static yk_status cifar_init(cifar *c, const yk_source_request *request, yk_error *err) {
    yk_source *source = &c->source;
    const char *path = yk_request_paths(request)->path;
    YK_TRY(yk_cifar_find(path, request->is_validation, &c->files, err));
    for (size_t i = 0; i < c->files.batches.count; i++)
        YK_TRY(open_batch(c, &c->batches[i], yk_string_list_at(&c->files.batches, i), err));
    if (c->files.meta.text[0] != '\0') YK_TRY(read_names(c, err));
    if (request->classes == 0)
        source->classes = YK_MAX(source->classes, (int64_t)source->names.count);
    source->shape = YK_SHAPE(3, SIDE, SIDE);
    source->label_count = 1;
    source->is_bytes = true;
    return YK_OK;
}

static yk_status open_cifar(yk_source *source, const yk_source_request *request, yk_error *err) {
    return yk_error_wrap(err, cifar_init((cifar *)source, request, err), "%s",
                         yk_request_key(request));
}

static void close_cifar(yk_source *source) {
    cifar *c = (cifar *)source;
    for (batch *b = c->batches; b < c->batches + YK_CIFAR_BATCHES; b++) {
        yk_mapped_file_close(&b->file);
        yk_free(b->labels);
    }
    yk_string_list_clear(&c->files.batches);
}

static yk_status read_image(const yk_source *source, size_t index, void *buffer, void *values,
                            int32_t *labels, yk_error *err) {
    const batch *b = ((const cifar *)source)->batches;
    YK_ASSERT(index < source->count);
    for (; index >= b->count; b++) index -= b->count;
    *labels = b->labels[index];
    return yk_mapped_file_read(&b->file, b->offset + index * b->stride, IMAGE_BYTES, values, err);
}

/* The binary and the Python downloads give the same hash. */
static uint64_t hash_samples(const yk_source *source, uint64_t seed) {
    for (size_t i = 0; i < source->count; i += yk_divide_up(source->count, YK_DIGEST_SAMPLES)) {
        uint8_t image[IMAGE_BYTES];
        int32_t label = 0;
        if (read_image(source, i, NULL, image, &label, &(yk_error){0}) == YK_OK)
            seed = XXH3_64bits_withSeed(image, sizeof image, seed + (uint64_t)label);
    }
    return seed;
}

static uint64_t hash_labels(const yk_source *source, uint64_t seed) {
    const cifar *c = (const cifar *)source;
    for (const batch *b = c->batches; b < c->batches + YK_CIFAR_BATCHES; b++)
        for (size_t i = 0; i < b->count; i++) seed = XXH3_64bits_withSeed(&b->labels[i], 1, seed);
    return seed;
}

const yk_format yk_cifar_format = {sizeof(cifar), open_cifar,  close_cifar,
                                   hash_samples,  hash_labels, .read = read_image};
