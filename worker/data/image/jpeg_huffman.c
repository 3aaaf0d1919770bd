#include "worker/data/image/jpeg_huffman.h"

#include <endian.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include <jerror.h>

#include "base/arithmetic.h"
#include "base/file.h"

/* The first members of libjpeg's own struct, which are the same in libjpeg-turbo 2 and 3. Some
 * packages leave out jpegint.h, which declares it. */
struct jpeg_entropy_decoder {
    void (*start_pass)(j_decompress_ptr jpeg);
    boolean (*decode_mcu)(j_decompress_ptr jpeg, JBLOCKROW *blocks);
};
enum { IS_LAYOUT_KNOWN = LIBJPEG_TURBO_VERSION_NUMBER < 4000000 };

#define INLINE static inline __attribute__((always_inline))

enum {
    LOOKUP_BITS = 11,
    LONGEST_CODE = 16,
    END_OF_BLOCK = 2 * DCTSIZE2,
    /* A coefficient takes under 4 bytes, and the bit reader loads up to 16 bytes further. */
    MAX_BLOCK_BYTES = 4 * DCTSIZE2 + 16,
    WINDOW_BYTES = 4096,
};

/* The position in a block of each coefficient, in the zigzag order of the file. */
static const uint8_t positions[DCTSIZE2] = {
    0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
    41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
    30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63};

typedef struct {
    uint8_t length;  /* In bits, of the code and the value together. */
    uint8_t advance; /* From the previous coefficient in zigzag order, or END_OF_BLOCK. */
    int16_t value;
} coefficient;

typedef struct {
    /* By the next bits of input. A coefficient that they do not hold whole has a `length` of 0, and
     * its `value` is the least length that its code can have. */
    coefficient lookup[1 << LOOKUP_BITS];
    /* By a code's length: the end of such codes, and what to add to one to index `symbols`. */
    int ends[LONGEST_CODE + 1], offsets[LONGEST_CODE + 1];
    const uint8_t *symbols;
} table;

/* The top `count` of `bits` are the input that comes before the byte at `next`. */
typedef struct {
    uint64_t bits;
    unsigned count;
    const uint8_t *next;
} bit_reader;

typedef struct {
    table *dc[NUM_HUFF_TBLS], *ac[NUM_HUFF_TBLS];
    int last_dc[MAX_COMPS_IN_SCAN];
    unsigned mcus, restarts; /* `mcus` counts from the last restart. */
    yk_bytes rest;           /* The part of the file that has not entered the window. */
    bool is_at_marker;       /* Or at the end of the file. */
    bit_reader reader;
    uint8_t *window_end; /* At least MAX_BLOCK_BYTES of zeros follow. */
    uint8_t window[WINDOW_BYTES + MAX_BLOCK_BYTES];
} decoder;

static void give_up(j_decompress_ptr jpeg) { ERREXIT(jpeg, JERR_NOTIMPL); }

/* A symbol's upper four bits count the zeros before a coefficient, and its lower four count the
 * bits of the value. Those bits are at the top of `bits`. */
INLINE coefficient interpret(int symbol, int code_length, uint64_t bits) {
    const int zeros = symbol >> 4, size = symbol & 15;
    const int stored = (int)(bits >> 32 >> (32 - size));
    return (coefficient){(uint8_t)(code_length + size),
                         (uint8_t)(size == 0 && zeros < 15 ? END_OF_BLOCK : zeros + 1),
                         (int16_t)(bits >> 63 ? stored : stored + 1 - (1 << size))};
}

/* Fills the entries of the lookup that start with one code, and returns the next entry. */
static coefficient *add_code(coefficient *entry, int symbol, int length) {
    const int spare = LOOKUP_BITS - length;
    for (uint64_t bits = 0; bits < 1u << spare; bits++)
        *entry++ = (symbol & 15) <= spare ? interpret(symbol, length, bits << 32 << (32 - spare))
                                          : (coefficient){.value = (int16_t)length};
    return entry;
}

/* jpeg_start_decompress has checked that the codes fit in their lengths. */
static table *build_table(j_decompress_ptr jpeg, const JHUFF_TBL *stored) {
    table *t = jpeg->mem->alloc_large((j_common_ptr)jpeg, JPOOL_IMAGE, sizeof *t);
    coefficient *entry = t->lookup;
    t->symbols = stored->huffval;
    for (int length = 1, code = 0, index = 0; length <= LONGEST_CODE; length++, code *= 2) {
        t->offsets[length] = index - code;
        t->ends[length] = code += stored->bits[length];
        YK_ASSERT(code <= 1 << length);
        for (int i = 0; i < stored->bits[length]; i++, index++)
            if (length <= LOOKUP_BITS) entry = add_code(entry, t->symbols[index], length);
    }
    while (entry < t->lookup + YK_COUNT(t->lookup))
        *entry++ = (coefficient){.value = LOOKUP_BITS + 1};
    return t;
}

/* Moves the unread bytes to the start of the window, and adds the file's up to the next marker. In
 * the file, a zero follows each 0xff that does not start a marker. */
static void fill_window(decoder *d) {
    const size_t kept = (size_t)(d->window_end - d->reader.next);
    d->reader.next = memmove(d->window, d->reader.next, kept);
    d->window_end = d->window + kept;
    while (!d->is_at_marker && d->window_end < d->window + WINDOW_BYTES) {
        const uint8_t *from = d->rest.data;
        const size_t most =
            YK_MIN(d->rest.size, (size_t)(d->window + WINDOW_BYTES - d->window_end));
        const uint8_t *escape = memchr(from, 0xff, most);
        const size_t plain = escape != NULL ? (size_t)(escape - from) : most;
        const size_t stuffed = escape != NULL && plain + 1 < d->rest.size && escape[1] == 0;
        d->window_end = mempcpy(d->window_end, from, plain + stuffed);
        d->rest = (yk_bytes){from + plain + 2 * stuffed, d->rest.size - plain - 2 * stuffed};
        d->is_at_marker = d->rest.size == 0 || (escape != NULL && !stuffed);
    }
    memset(d->window_end, 0, MAX_BLOCK_BYTES);
}

/* Negative if the reader has run into the zeros after the window. */
static ptrdiff_t unread_bits(const decoder *d) {
    return 8 * (d->window_end - d->reader.next) + d->reader.count;
}

static void start_interval(decoder *d) {
    memset(d->last_dc, 0, sizeof d->last_dc);
    d->mcus = 0;
    d->is_at_marker = false;
    d->reader = (bit_reader){.next = d->window_end = d->window};
}

static void restart(j_decompress_ptr jpeg, decoder *d) {
    const uint8_t marker[] = {0xff, JPEG_RST0 + d->restarts++ % 8};
    if (unread_bits(d) >= 8 || d->rest.size < sizeof marker ||
        memcmp(d->rest.data, marker, sizeof marker) != 0)
        give_up(jpeg);
    d->rest = (yk_bytes){d->rest.data + sizeof marker, d->rest.size - sizeof marker};
    start_interval(d);
}

enum { REFILLED_BITS = 56 }; /* The fewest that `refill` leaves. */

INLINE void refill(bit_reader *r) {
    uint64_t word;
    memcpy(&word, r->next, sizeof word);
    r->bits |= be64toh(word) >> r->count;
    r->next += (63 - r->count) / 8;
    r->count |= REFILLED_BITS;
}

INLINE void consume(bit_reader *r, unsigned count) {
    r->bits <<= count;
    r->count -= count;
}

INLINE coefficient search(j_decompress_ptr jpeg, const table *t, int length, uint64_t bits) {
    for (; length <= LONGEST_CODE; length++) {
        const int code = (int)(bits >> (64 - length));
        if (code < t->ends[length])
            return interpret(t->symbols[code + t->offsets[length]], length, bits << length);
    }
    give_up(jpeg);
    return (coefficient){0};
}

/* Needs LOOKUP_BITS in the reader, and leaves it with at most that many fewer. */
INLINE coefficient read_coefficient(j_decompress_ptr jpeg, const table *t, bit_reader *r) {
    coefficient c = t->lookup[r->bits >> (64 - LOOKUP_BITS)];
    if (__builtin_expect(c.length > 0, true)) {
        consume(r, c.length);
        return c;
    }
    refill(r);
    c = search(jpeg, t, c.value, r->bits);
    consume(r, c.length);
    refill(r);
    return c;
}

/* `value` is the DC coefficient. Each value is stored after the next lookup, because with
 * speculative store bypass disabled, a load waits for the address of every store before it. */
INLINE void fill_block(j_decompress_ptr jpeg, const table *t, bit_reader *r, JCOEF value,
                       JCOEF *block) {
    for (size_t k = 0;;) {
        refill(r);
        for (int i = 0; i < REFILLED_BITS / LOOKUP_BITS; i++) {
            const coefficient c = read_coefficient(jpeg, t, r);
            block[positions[k]] = value;
            k += c.advance;
            value = c.value;
            if (k < DCTSIZE2 - 1) continue;
            if (k == DCTSIZE2 - 1) block[k] = value;
            else if (k < END_OF_BLOCK) give_up(jpeg);
            return;
        }
    }
}

static void read_block(j_decompress_ptr jpeg, decoder *d, int component, JCOEF *block) {
    const jpeg_component_info *info = jpeg->cur_comp_info[component];
    if (!d->is_at_marker && d->window_end - d->reader.next < MAX_BLOCK_BYTES) fill_window(d);
    bit_reader reader = d->reader; /* A local copy stays in registers. */
    refill(&reader);
    const int dc = d->last_dc[component] +=
        read_coefficient(jpeg, d->dc[info->dc_tbl_no], &reader).value;
    fill_block(jpeg, d->ac[info->ac_tbl_no], &reader, (JCOEF)dc, block);
    d->reader = reader;
    if (unread_bits(d) < 0 || block[0] != dc) give_up(jpeg);
}

/* libjpeg has zeroed the blocks. It passes NULL for rows that are skipped. */
static boolean decode_mcu(j_decompress_ptr jpeg, JBLOCKROW *blocks) {
    decoder *d = jpeg->client_data;
    JBLOCK skipped;
    if (jpeg->restart_interval > 0 && d->mcus == jpeg->restart_interval) restart(jpeg, d);
    d->mcus++;
    for (int i = 0; i < jpeg->blocks_in_MCU; i++)
        read_block(jpeg, d, jpeg->MCU_membership[i], blocks != NULL ? *blocks[i] : skipped);
    return TRUE;
}

void yk_jpeg_huffman_install(j_decompress_ptr jpeg) {
    const bool is_lossless = jpeg->Ss > 0;
    if (!IS_LAYOUT_KNOWN || jpeg_has_multiple_scans(jpeg) || jpeg->arith_code || is_lossless)
        return;
    decoder *d = jpeg->mem->alloc_large((j_common_ptr)jpeg, JPOOL_IMAGE, sizeof *d);
    *d = (decoder){.rest = {jpeg->src->next_input_byte, jpeg->src->bytes_in_buffer}};
    for (int i = 0; i < jpeg->comps_in_scan; i++) {
        const int dc = jpeg->cur_comp_info[i]->dc_tbl_no, ac = jpeg->cur_comp_info[i]->ac_tbl_no;
        if (d->dc[dc] == NULL) d->dc[dc] = build_table(jpeg, jpeg->dc_huff_tbl_ptrs[dc]);
        if (d->ac[ac] == NULL) d->ac[ac] = build_table(jpeg, jpeg->ac_huff_tbl_ptrs[ac]);
    }
    start_interval(d);
    jpeg->client_data = d;
    jpeg->entropy->decode_mcu = decode_mcu;
}
