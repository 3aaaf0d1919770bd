/* Reads the `folder` data format: one folder of photos for each class, as for torchvision's
 * ImageFolder. */
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/arithmetic.h"
#include "base/encoding.h"
#include "base/memory.h"
#include "worker/data/formats/source.h"
#include "worker/data/image/image_listing.h"
#include "worker/data/image/precheck.h"

enum { MAX_WARNINGS = 100 }; /* The most skipped photos that are named in warnings. */

typedef struct {
    size_t path; /* An index into the listing's paths. */
    int32_t label;
} sample;

typedef struct {
    yk_source source;
    yk_image_listing listing;
    sample *samples;
} folder;

/* Finds the label of a class. If the request lists class names, `name` must be one of them. */
static yk_status find_label(yk_source *source, const yk_source_request *request, const char *name,
                            size_t *label, yk_error *err) {
    if (request->names->count == 0) {
        *label = source->names.count;
        return yk_string_list_add(&source->names, err, "%s", name);
    }
    *label = yk_string_list_find(&source->names, name);
    if (*label < source->names.count) return YK_OK;
    yk_error_set(err, "name its folder exactly as one of ", "%s has the class \"%s\", and %s",
                 yk_request_paths(request)->path, name, "the model has not");
    for (size_t i = 0; i < YK_MIN(source->names.count, 10); i++)
        YK_APPEND(err->remedy, "\"%.30s\", ", yk_string_list_at(&source->names, i));
    YK_APPEND(err->remedy, "%sor remove it", source->names.count > 10 ? "and so on, " : "");
    return YK_BAD_INPUT;
}

static yk_status add_class(folder *f, const yk_source_request *request, size_t index,
                           yk_error *err) {
    yk_source *source = &f->source;
    const char *name = yk_string_list_at(&f->listing.classes, index);
    const yk_path path = yk_path_in(yk_request_paths(request)->path, name);
    char *utf8 = NULL; /* Decoding checks that the name is UTF-8. */
    size_t size = 0, label = 0;
    yk_status status =
        yk_text_decode((yk_bytes){(const uint8_t *)name, strlen(name)}, &utf8, &size, err);
    if (status != YK_OK) yk_error_set(err, "rename it", "%s: its name is not UTF-8", path.text);
    if (status == YK_OK) status = find_label(source, request, utf8, &label, err);
    yk_free(utf8);
    for (; status == YK_OK && source->count < f->listing.class_ends[index]; source->count++)
        f->samples[source->count] = (sample){source->count, (int32_t)label};
    return status;
}

static yk_status add_classes(folder *f, const yk_source_request *request, yk_error *err) {
    const char *path = yk_request_paths(request)->path;
    YK_TRY(yk_image_listing_add_classes(&f->listing, path, request->config->skip_bad, err));
    YK_TRY(YK_NEW(f->samples, f->listing.paths.count, err));
    for (size_t i = 0; i < f->listing.classes.count; i++) YK_TRY(add_class(f, request, i, err));
    return YK_OK;
}

static yk_status check_classes(const folder *f, const yk_source_request *request, yk_error *err) {
    static const char remedy[] = "name the folder that holds a folder of photos for each class, "
                                 "as in cat/1.jpg and dog/2.png";
    const char *path = yk_request_paths(request)->path;
    const yk_string_list *names = &f->source.names;
    const yk_string_list *unlabelled = &f->listing.unlabelled;
    if (f->source.count == 0 && unlabelled->count > 0)
        return yk_fail(err, YK_BAD_INPUT, remedy, "%s has %s, such as %s, and no class folders",
                       path, yk_count_string(unlabelled->count, "photo").text,
                       yk_string_list_at(unlabelled, 0));
    if (f->source.count == 0)
        return yk_fail(err, YK_BAD_INPUT, remedy, "%s has no folder with photos", path);
    if (request->is_validation) return YK_OK;
    if (names->count == 1)
        return yk_fail(err, YK_BAD_INPUT, remedy, "%s has only one class, \"%s\"", path,
                       yk_string_list_at(names, 0));
    if (names->count <= 3 && yk_string_list_find(names, "train") < names->count) {
        static const char *const splits[] = {"val", "valid", "validation", "test"};
        for (size_t i = 0; i < YK_COUNT(splits); i++)
            if (yk_string_list_find(names, splits[i]) < names->count)
                return yk_fail(err, YK_BAD_INPUT, "add /train to the path",
                               "the classes of %s would be \"train\" and \"%s\"", path, splits[i]);
    }
    return YK_OK;
}

static yk_status warn_of_unlabelled(folder *f, yk_error *err) {
    const yk_string_list *unlabelled = &f->listing.unlabelled;
    if (unlabelled->count == 0) return YK_OK;
    return yk_string_list_add(
        &f->source.notices, err, "warning: skipping %s outside any class folder, such as %s",
        yk_count_string(unlabelled->count, "photo").text, yk_string_list_at(unlabelled, 0));
}

static yk_status reject_bad(const folder *f, const bool *is_bad, yk_error *err) {
    const yk_string_list *paths = &f->listing.paths;
    size_t first = 0, count = 0;
    for (size_t i = 0; i < paths->count; i++)
        if (is_bad[i] && count++ == 0) first = i;
    if (count == 0) return YK_OK;
    const yk_status status = yk_precheck_explain(yk_string_list_at(paths, first), err);
    if (count > 1) YK_APPEND(err->cause, " (one of %s)", yk_count_string(count, "bad file").text);
    YK_APPEND(err->remedy, YK_SKIP_BAD_REMEDY);
    return status;
}

static yk_status check_no_class_is_all_bad(const yk_image_listing *listing, const bool *is_bad,
                                           yk_error *err) {
    for (size_t i = 0, first = 0; i < listing->classes.count; first = listing->class_ends[i++]) {
        if (memchr(is_bad + first, false, listing->class_ends[i] - first) != NULL) continue;
        const yk_status status =
            yk_precheck_explain(yk_string_list_at(&listing->paths, first), err);
        return yk_error_wrap(err, status, "every photo of the class \"%s\" is bad",
                             yk_string_list_at(&listing->classes, i));
    }
    return YK_OK;
}

static yk_status skip_bad_photos(folder *f, const bool *is_bad, yk_error *err) {
    YK_TRY(check_no_class_is_all_bad(&f->listing, is_bad, err));
    yk_source *source = &f->source;
    const yk_string_list *paths = &f->listing.paths;
    size_t bad = 0;
    source->count = 0;
    for (size_t i = 0; i < paths->count; i++) {
        yk_error why;
        if (!is_bad[i]) f->samples[source->count++] = f->samples[i];
        if (!is_bad[i] || ++bad > MAX_WARNINGS) continue;
        yk_precheck_explain(yk_string_list_at(paths, i), &why);
        YK_TRY(yk_string_list_add(&source->notices, err, "warning: skipping %s", why.cause));
    }
    if (bad <= MAX_WARNINGS) return YK_OK;
    return yk_string_list_add(&source->notices, err, "warning: skipping %s",
                              yk_count_string(bad - MAX_WARNINGS, "more bad file").text);
}

/* Checks the photos. A skipped photo is removed from the list, so that every worker gives the
 * others the same indices. */
static yk_status check_photos(folder *f, bool skips_bad, yk_error *err) {
    bool *is_bad = NULL;
    YK_TRY(YK_NEW(is_bad, f->source.count, err));
    yk_status status =
        yk_precheck(&f->listing.paths, skips_bad, is_bad, &f->source.decoding_bytes, err);
    if (status == YK_OK)
        status = skips_bad ? skip_bad_photos(f, is_bad, err) : reject_bad(f, is_bad, err);
    yk_free(is_bad);
    return status;
}

static yk_status folder_init(folder *f, const yk_source_request *request, yk_error *err) {
    yk_source *source = &f->source;
    YK_TRY(yk_string_list_extend(&source->names, request->names, err));
    YK_TRY(add_classes(f, request, err));
    YK_TRY(check_classes(f, request, err));
    YK_TRY(warn_of_unlabelled(f, err));
    YK_TRY(check_photos(f, request->config->skip_bad, err));
    source->classes = (int64_t)source->names.count;
    source->label_count = 1;
    source->is_bytes = true;
    return YK_OK;
}

static yk_status open_folder(yk_source *source, const yk_source_request *request, yk_error *err) {
    return yk_error_wrap(err, folder_init((folder *)source, request, err), "%s",
                         yk_request_key(request));
}

static void close_folder(yk_source *source) {
    folder *f = (folder *)source;
    yk_image_listing_clear(&f->listing);
    yk_free(f->samples);
}

static const char *photo_path(const yk_source *source, size_t index) {
    const folder *f = (const folder *)source;
    return yk_string_list_at(&f->listing.paths, f->samples[index].path);
}

static yk_status read_label(const yk_source *source, size_t index, void *buffer, void *values,
                            int32_t *labels, yk_error *err) {
    *labels = ((const folder *)source)->samples[index].label;
    return YK_OK;
}

/* A photo's size in bytes serves as its fingerprint, which saves reading the file. */
static uint64_t hash_sizes(const yk_source *source, size_t most_photos, uint64_t seed) {
    for (size_t i = 0; i < source->count; i += yk_divide_up(source->count, most_photos)) {
        struct stat info = {0};
        stat(photo_path(source, i), &info);
        const int64_t fields[] = {((const folder *)source)->samples[i].label, info.st_size};
        seed = XXH3_64bits_withSeed(fields, sizeof fields, seed);
    }
    return seed;
}

static uint64_t hash_samples(const yk_source *source, uint64_t seed) {
    return hash_sizes(source, YK_DIGEST_SAMPLES, seed);
}

/* Two photos that change places between classes leave the sequence of labels as it was. So each
 * label is hashed with its photo's name, and in a folder of up to SIZED_PHOTOS with its size. */
static uint64_t hash_labels(const yk_source *source, uint64_t seed) {
    enum { SIZED_PHOTOS = 20000 };
    for (size_t i = 0; i < source->count; i++) {
        const char *name = strrchr(photo_path(source, i), '/');
        const int32_t label = ((const folder *)source)->samples[i].label;
        seed = XXH3_64bits_withSeed(name, strlen(name), seed + (uint64_t)label);
    }
    return hash_sizes(source, SIZED_PHOTOS, seed);
}

const yk_format yk_folder_format = {sizeof(folder), open_folder, close_folder, hash_samples,
                                    hash_labels,    read_label,  photo_path};
