#include "worker/data/image/jpeg_huffman.h"

#include <setjmp.h>
#include <stdlib.h>
#include <string.h>

#include <jerror.h>

#include "base/file.h"
#include "base/random.h"
#include "tests/support/check.h"

enum { WIDTH = 83, HEIGHT = 70, ROW_BYTES = 4 * WIDTH, VARIANTS = 3 * 3 * 4 * 3 * 2 };

typedef struct {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    jmp_buf on_failure;
    bool has_lost_pixels, was_installed;
    uint8_t pixels[HEIGHT][ROW_BYTES];
} decoding;

/* Encodes noise that grows from nothing at the left edge. `variant` chooses the settings. */
static yk_bytes encode(unsigned variant) {
    static const J_COLOR_SPACE spaces[] = {JCS_GRAYSCALE, JCS_RGB, JCS_CMYK};
    static const int channels[] = {1, 3, 4}, qualities[] = {20, 90, 100};
    static const unsigned intervals[] = {0, 1, 7};
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
    uint8_t *data = NULL, row[ROW_BYTES];
    unsigned long size = 0;
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &data, &size);
    jpeg.image_width = WIDTH;
    jpeg.image_height = HEIGHT;
    jpeg.in_color_space = spaces[variant % 3];
    jpeg.input_components = channels[variant % 3];
    jpeg_set_defaults(&jpeg);
    jpeg_set_quality(&jpeg, qualities[variant / 3 % 3], TRUE);
    jpeg.comp_info[0].h_samp_factor = 1 + (int)(variant / 9 % 2);
    jpeg.comp_info[0].v_samp_factor = 1 + (int)(variant / 18 % 2);
    jpeg.restart_interval = intervals[variant / 36 % 3];
    jpeg.optimize_coding = variant / 108 % 2 == 1;
    jpeg_start_compress(&jpeg, TRUE);
    for (uint64_t y = 0; y < HEIGHT; y++) {
        for (uint64_t x = 0; x < ROW_BYTES; x++)
            row[x] = (uint8_t)(yk_random(variant, y * ROW_BYTES + x) % (1 + x * x / 16));
        jpeg_write_scanlines(&jpeg, &(JSAMPROW){row}, 1);
    }
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    return (yk_bytes){data, size};
}

static void on_error(j_common_ptr jpeg) { longjmp(((decoding *)jpeg)->on_failure, 1); }

static void on_message(j_common_ptr jpeg, int level) {
    if (level < 0 && jpeg->err->msg_code != JWRN_EXTRANEOUS_DATA)
        ((decoding *)jpeg)->has_lost_pixels = true;
}

static bool read_rows(decoding *d, bool installs, unsigned first_row) {
    if (setjmp(d->on_failure) != 0) return false;
    jpeg_read_header(&d->jpeg, TRUE);
    jpeg_start_decompress(&d->jpeg);
    if (installs) yk_jpeg_huffman_install(&d->jpeg);
    d->was_installed = d->jpeg.client_data != NULL;
    jpeg_skip_scanlines(&d->jpeg, first_row);
    for (unsigned y = first_row; y < HEIGHT; y++)
        jpeg_read_scanlines(&d->jpeg, &(JSAMPROW){d->pixels[y]}, 1);
    return !d->has_lost_pixels;
}

static bool decode(decoding *d, yk_bytes file, bool installs, unsigned first_row) {
    memset(d, 0, sizeof *d);
    d->jpeg.err = jpeg_std_error(&d->errors);
    d->errors.error_exit = on_error;
    d->errors.emit_message = on_message;
    jpeg_create_decompress(&d->jpeg);
    jpeg_mem_src(&d->jpeg, file.data, file.size);
    const bool is_decoded = read_rows(d, installs, first_row);
    jpeg_destroy_decompress(&d->jpeg);
    return is_decoded;
}

/* Returns whether the replacement accepted the file. libjpeg must then agree with it. */
static bool compare(yk_bytes file, unsigned first_row) {
    static decoding ours, theirs;
    if (!decode(&ours, file, true, first_row) || !ours.was_installed) return false;
    assert_true(decode(&theirs, file, false, first_row));
    assert_memory_equal(ours.pixels, theirs.pixels, sizeof ours.pixels);
    return true;
}

TEST(every_kind_of_sequential_jpeg_gives_the_pixels_that_libjpeg_gives) {
    for (unsigned variant = 0; variant < VARIANTS; variant++) {
        const yk_bytes file = encode(variant);
        require(compare(file, 0) && compare(file, HEIGHT - 10), "variant %u", variant);
        free((void *)file.data);
    }
}

TEST(a_changed_byte_is_refused_or_decoded_as_libjpeg_decodes_it) {
    enum { CHANGES = 16 };
    size_t accepted = 0;
    for (unsigned variant = 0; variant < VARIANTS; variant++) {
        const yk_bytes file = encode(variant);
        uint8_t *data = (uint8_t *)file.data;
        const uint8_t *tables = memmem(data, file.size, "\xff\xc4", 2);
        for (uint64_t i = 0; i < CHANGES; i++) {
            const size_t span = (size_t)(data + file.size - tables);
            uint8_t *byte = data + file.size - 1 - yk_random(variant, i) % span;
            const uint8_t before = *byte;
            *byte = i % 4 == 0 ? 0xff : (uint8_t)yk_random(i, variant);
            accepted += compare(file, 0);
            *byte = before;
        }
        assert_false(compare((yk_bytes){data, file.size - 4}, 0));
        free(data);
    }
    assert_in_range(accepted, VARIANTS, VARIANTS * (CHANGES - 1));
}

TEST_MAIN(RUN(every_kind_of_sequential_jpeg_gives_the_pixels_that_libjpeg_gives),
          RUN(a_changed_byte_is_refused_or_decoded_as_libjpeg_decodes_it))
