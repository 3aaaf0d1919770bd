#include "worker/data/photo.h"

#include <string.h>

#include "base/arithmetic.h"
#include "base/text.h"

static bool has_at(yk_bytes file, size_t offset, const char *magic) {
    return file.size >= offset + strlen(magic) &&
           memcmp(file.data + offset, magic, strlen(magic)) == 0;
}

static bool is_jpeg(yk_bytes file) { return has_at(file, 0, "\xff\xd8\xff"); }
static bool is_png(yk_bytes file) { return has_at(file, 0, "\x89PNG"); }

static yk_status fail_format(yk_bytes file, yk_error *err) {
    static const char convert[] = "convert it to JPEG or PNG";
    static const struct {
        size_t offset;
        const char *magic, *what, *remedy;
    } kinds[] = {
        {0, "GIF8", "a GIF", convert},
        {0, "BM", "a BMP", convert},
        {8, "WEBP", "a WebP", convert},
        {4, "ftyp", "a HEIC, an AVIF or a video", convert},
        {0, "II*", "a TIFF", convert},
        {0, "MM", "a TIFF", convert},
        {0, "<", "a web page", "download the file again"},
        {0, "version https://git-lfs", "a Git LFS pointer", "run `git lfs pull`"},
    };
    if (file.size == 0) return yk_fail_photo(err, "it is empty");
    for (size_t i = 0; i < YK_COUNT(kinds); i++)
        if (has_at(file, kinds[i].offset, kinds[i].magic))
            return yk_fail(err, YK_BAD_INPUT, kinds[i].remedy, "it is %s, and not a JPEG or a PNG",
                           kinds[i].what);
    return yk_fail_photo(err, "it is not a JPEG or a PNG");
}

yk_status yk_photo_inspect(yk_bytes file, yk_photo *out, yk_error *err) {
    if (!is_jpeg(file) && !is_png(file)) return fail_format(file, err);
    YK_TRY((is_jpeg(file) ? yk_jpeg_inspect : yk_png_inspect)(file, out, err));
    out->decoding_bytes += file.size;
    if (YK_MAX(out->width, out->height) <= YK_PHOTO_MAX_SIDE &&
        out->width * out->height <= YK_PHOTO_MAX_PIXELS)
        return YK_OK;
    return yk_fail(err, YK_BAD_INPUT, "scale it down or remove it",
                   "it is too large: %d x %d pixels, where the limits are %s a side and %s in all",
                   out->width, out->height, yk_number_phrase(YK_PHOTO_MAX_SIDE).text,
                   yk_number_phrase(YK_PHOTO_MAX_PIXELS).text);
}

yk_status yk_photo_draw(yk_bytes file, const yk_view *view, yk_canvas *canvas, yk_error *err) {
    return (is_jpeg(file) ? yk_jpeg_draw : yk_png_draw)(file, view, canvas, err);
}
