#include "worker/data/image/precheck.h"

#include "base/arithmetic.h"
#include "base/memory.h"
#include "base/resource_limits.h"
#include "base/thread.h"
#include "worker/data/image/photo_file.h"

enum { MAX_THREADS = 16, PHOTOS_PER_THREAD = 64 };

static const yk_crop_config one_pixel = {.width = 1, .height = 1};

typedef struct {
    const yk_string_list *paths;
    bool is_thorough;
    bool *is_bad;
    size_t stride;
    atomic_size_t *next;

    yk_thread thread;
    size_t decoding_bytes;
    yk_status status;
    yk_error error;
} checker;

/* Reads a photo's header. Given a resampler, it also decodes the whole photo, into one pixel
 * because that is cheapest. */
static yk_status check_photo(const char *path, yk_resampler *resampler, yk_photo *photo,
                             yk_error *err) {
    if (resampler == NULL) return yk_photo_file_inspect(path, photo, err);
    yk_bytes file;
    YK_TRY(yk_photo_file_read(path, &file, photo, err));
    const yk_crop whole = {.x = {0, photo->width, 1, .size = 1},
                           .y = {0, photo->height, 1, .size = 1}};
    const yk_status status = yk_photo_decode(file, &whole, resampler, err);
    yk_free(file.data);
    return yk_error_wrap(err, status, "%s", path);
}

static void *checker_main(void *argument) {
    checker *s = argument;
    yk_resampler *resampler = NULL;
    if (s->is_thorough)
        s->status = yk_resampler_create(&one_pixel, YK_PHOTO_MAX_SIDE, &resampler, &s->error);
    for (size_t i; s->status == YK_OK && (i = (*s->next)++ * s->stride) < s->paths->count;) {
        yk_photo photo;
        const yk_status status =
            check_photo(yk_string_list_at(s->paths, i), resampler, &photo, &s->error);
        if (status == YK_OK) s->decoding_bytes = YK_MAX(s->decoding_bytes, photo.decoding_bytes);
        else if (status == YK_BAD_INPUT) s->is_bad[i] = true;
        else s->status = status;
    }
    yk_resampler_destroy(resampler);
    return NULL;
}

yk_status yk_precheck(const yk_string_list *paths, bool is_thorough, bool *is_bad,
                      size_t *decoding_bytes, yk_error *err) {
    const size_t cores = (size_t)yk_core_count();
    const size_t count = YK_MIN(YK_MIN(cores, MAX_THREADS), paths->count / PHOTOS_PER_THREAD + 1);
    const size_t stride = is_thorough ? 1 : yk_divide_up(paths->count, YK_PRECHECK_QUICK_PHOTOS);
    atomic_size_t next = 0;
    checker all[MAX_THREADS];
    for (checker *s = all; s < all + count; s++) {
        *s = (checker){paths, is_thorough, is_bad, stride, .next = &next};
        if (yk_thread_start(&s->thread, "precheck", checker_main, s, err) != YK_OK) checker_main(s);
    }
    yk_status status = YK_OK;
    *decoding_bytes = 0;
    for (checker *s = all; s < all + count; s++) {
        yk_thread_join(&s->thread);
        *decoding_bytes = YK_MAX(*decoding_bytes, s->decoding_bytes);
        if (s->status == YK_OK) continue;
        status = s->status;
        *err = s->error;
    }
    return status;
}

yk_status yk_precheck_explain(const char *path, yk_error *err) {
    yk_resampler *resampler = NULL;
    yk_photo photo;
    YK_TRY(yk_resampler_create(&one_pixel, YK_PHOTO_MAX_SIDE, &resampler, err));
    const yk_status status = check_photo(path, resampler, &photo, err);
    yk_resampler_destroy(resampler);
    if (status != YK_OK) return status;
    return yk_fail(err, YK_BAD_INPUT, "wait until the data is all there",
                   "%s: it changed while it was being read", path);
}
