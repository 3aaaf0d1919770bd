/* Decodes JPEG through libjpeg-turbo, doing only the work that the crop needs. Rows below the crop
 * are not decoded, rows above it and columns beside it skip the inverse DCT, and a large photo is
 * scaled down by the inverse DCT itself. */
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

#include "base/arithmetic.h"
#include "worker/data/image/decoder.h"
#include "worker/data/image/exif.h"

enum { MAX_SCANS = 256 }; /* Encoders write about ten. Each costs a pass over the whole image. */

typedef struct {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf on_failure;
    yk_error *err;
    yk_bytes file;
    yk_photo *photo;     /* The result, when inspecting. */
    const yk_crop *crop; /* The crop, when decoding. */
    yk_resampler *resampler;
} decoder;

_Noreturn static void fail_damaged(decoder *d, const char *why) {
    longjmp(d->on_failure, yk_fail_photo(d->err, "it is a damaged JPEG: %s", why));
}

_Noreturn static void on_error(j_common_ptr jpeg) {
    decoder *d = (decoder *)jpeg;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    if (jpeg->err->msg_code != JERR_OUT_OF_MEMORY) fail_damaged(d, message);
    longjmp(d->on_failure, yk_fail_photo_memory(d->err));
}

/* These warnings mean that pixels are lost. The others are quirks of cameras and editors. */
static void on_message(j_common_ptr jpeg, int level) {
    const int code = jpeg->err->msg_code;
    if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
        code == JWRN_MUST_RESYNC)
        on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg) {
    decoder *d = (decoder *)jpeg;
    if (d->jpeg.input_scan_number > MAX_SCANS) fail_damaged(d, "it has hundreds of scans");
}

static int orientation_of(const struct jpeg_decompress_struct *jpeg) {
    static const char mark[] = "Exif\0";
    for (jpeg_saved_marker_ptr m = jpeg->marker_list; m != NULL; m = m->next)
        if (m->data_length >= sizeof mark && memcmp(m->data, mark, sizeof mark) == 0)
            return yk_exif_orientation(
                (yk_bytes){m->data + sizeof mark, m->data_length - sizeof mark});
    return 1;
}

/* Looks for the end marker, which need not be last: phones append data such as a video. */
static bool has_end_marker(const struct jpeg_source_mgr *rest) {
    const uint8_t *data = rest->next_input_byte;
    const size_t size = rest->bytes_in_buffer;
    return size >= 2 && (memcmp(data + size - 2, "\xff\xd9", 2) == 0 ||
                         memmem(data, size, "\xff\xd9", 2) != NULL);
}

/* Every image keeps a few rows of blocks. An image of several scans also keeps all of its
 * coefficients until the last scan. */
static size_t decoding_bytes(struct jpeg_decompress_struct *jpeg) {
    enum { FEW_ROWS = 4 };
    size_t blocks = 0;
    for (const jpeg_component_info *c = jpeg->comp_info; c < jpeg->comp_info + jpeg->num_components;
         c++)
        blocks += (size_t)c->width_in_blocks *
                  (FEW_ROWS + (jpeg_has_multiple_scans(jpeg) ? c->height_in_blocks : 0));
    return blocks * sizeof(JBLOCK);
}

static void inspect(decoder *d) {
    struct jpeg_decompress_struct *jpeg = &d->jpeg;
    jpeg_save_markers(jpeg, JPEG_APP0 + 1, UINT16_MAX);
    jpeg_read_header(jpeg, TRUE);
    if (!has_end_marker(jpeg->src)) fail_damaged(d, "it is truncated");
    *d->photo = (yk_photo){(int)jpeg->image_width, (int)jpeg->image_height, orientation_of(jpeg),
                           decoding_bytes(jpeg)};
}

/* How much the inverse DCT scales down. The resampler is left a factor of two or more, which hides
 * the difference between the two filters. */
static int reduction_for(const yk_crop *crop) {
    const int whole = YK_MIN(crop->x.count / crop->x.scaled, crop->y.count / crop->y.scaled);
    return whole >= 16 ? 8 : whole >= 8 ? 4 : whole >= 4 ? 2 : 1;
}

/* Converts CMYK in place. Each channel is stored inverted, as Photoshop writes it. */
static void cmyk_to_rgb(uint8_t *pixels, size_t count) {
    for (uint8_t *p = pixels; p < pixels + 4 * count; p += 4)
        for (int c = 0; c < 3; c++) p[c] = (uint8_t)((p[c] * p[3] + 127) / 255);
}

static void decode(decoder *d) {
    enum { MARGIN = 4 }; /* The colour of a pixel is interpolated from those beside it. */
    struct jpeg_decompress_struct *jpeg = &d->jpeg;
    const int reduction = reduction_for(d->crop);
    const yk_box box = yk_resampler_begin(d->resampler, d->crop, reduction);
    jpeg_read_header(jpeg, TRUE);
    jpeg->out_color_space = jpeg->num_components == 4 ? JCS_CMYK : JCS_EXT_RGBX;
    jpeg->scale_num = 1;
    jpeg->scale_denom = (unsigned)reduction;
    jpeg_start_decompress(jpeg);

    JDIMENSION left = (JDIMENSION)YK_MAX(box.left - MARGIN, 0);
    JDIMENSION width = YK_MIN((JDIMENSION)box.right + MARGIN, jpeg->output_width) - left;
    jpeg_crop_scanline(jpeg, &left, &width);
    jpeg_skip_scanlines(jpeg, (JDIMENSION)box.top);
    uint8_t *line = yk_resampler_line(d->resampler);
    for (int y = box.top; y < box.bottom; y++) {
        jpeg_read_scanlines(jpeg, &line, 1);
        if (jpeg->out_color_space == JCS_CMYK) cmyk_to_rgb(line, width);
        yk_resampler_add_row(d->resampler, y, line + 4 * ((size_t)box.left - left));
    }
}

static yk_status run_with_setjmp(decoder *d, void (*work)(decoder *)) {
    switch (setjmp(d->on_failure)) {
    case YK_OK: break;
    case YK_NO_MEMORY: return YK_NO_MEMORY;
    default: return YK_BAD_INPUT;
    }
    jpeg_create_decompress(&d->jpeg);
    d->jpeg.progress = &d->progress;
    jpeg_mem_src(&d->jpeg, d->file.data, d->file.size);
    work(d);
    return YK_OK;
}

static yk_status run(decoder *d, void (*work)(decoder *)) {
    d->jpeg.err = jpeg_std_error(&d->errors);
    d->errors.error_exit = on_error;
    d->errors.emit_message = on_message;
    d->progress.progress_monitor = on_progress;
    const yk_status status = run_with_setjmp(d, work);
    jpeg_destroy_decompress(&d->jpeg);
    return status;
}

static yk_status inspect_jpeg(yk_bytes file, yk_photo *out, yk_error *err) {
    return run(&(decoder){.err = err, .file = file, .photo = out}, inspect);
}

static yk_status decode_jpeg(yk_bytes file, const yk_crop *crop, yk_resampler *resampler,
                             yk_error *err) {
    return run(&(decoder){.err = err, .file = file, .crop = crop, .resampler = resampler}, decode);
}

const yk_photo_decoder yk_jpeg_decoder = {inspect_jpeg, decode_jpeg};
