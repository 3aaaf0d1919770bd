/* JPEG and PNG files, told apart by their contents, and read as PIL's convert("RGB") reads them. */
#pragma once

#include "base/file.h"
#include "worker/data/canvas.h"

/* The second is where PIL, too, takes an image for a decompression bomb. */
enum { YK_PHOTO_MAX_SIDE = 32768, YK_PHOTO_MAX_PIXELS = 178956970 };

typedef struct {
    int width, height; /* As stored. */
    int orientation;   /* EXIF's. */
    size_t decoding_bytes;
} yk_photo;

/* Reads the header, and checks the size and that the file has its end. */
yk_status yk_photo_inspect(yk_bytes file, yk_photo *out, yk_error *err);

/* Begins the canvas, and adds red, green and blue to it. It decodes little more than the view. */
yk_status yk_photo_draw(yk_bytes file, const yk_view *view, yk_canvas *canvas, yk_error *err);

/* The same for each format, but for the check of the size. */
yk_status yk_jpeg_inspect(yk_bytes file, yk_photo *out, yk_error *err);
yk_status yk_jpeg_draw(yk_bytes file, const yk_view *view, yk_canvas *canvas, yk_error *err);
yk_status yk_png_inspect(yk_bytes file, yk_photo *out, yk_error *err);
yk_status yk_png_draw(yk_bytes file, const yk_view *view, yk_canvas *canvas, yk_error *err);

#define yk_fail_photo(err, ...)                                                                    \
    yk_fail(err, YK_BAD_INPUT, "replace or remove the file", __VA_ARGS__)
