/* Reads the `text` data format: one UTF-8 file, cut into windows of characters that do not overlap.
 * A window's labels are its characters shifted by one.
 *
 * Characters differ in length, so opening scans the file and marks the byte offset of every 1,024th
 * character. A window is read starting from the mark before it, so the text need not fit in
 * memory. */
#include <string.h>
#include <xxhash.h>

#include "base/arithmetic.h"
#include "base/encoding.h"
#include "base/memory.h"
#include "base/shape.h"
#include "base/utf8.h"
#include "worker/data/formats/mapped_file.h"
#include "worker/data/formats/source.h"

enum { MARK_SPACING = 1024, BUFFER_BYTES = 4096, BYTE_ORDER_MARK = 0xfeff, END = YK_CODE_POINTS };

typedef struct {
    yk_source source;
    yk_mapped_file file;
    int32_t *ids; /* By code point: 1 + its index in the vocabulary, or 0 if it is not there. */
    size_t *marks;
    size_t mark_count, mark_capacity;
    uint64_t characters, hash;
    uint64_t unknown_count; /* Characters that the vocabulary lacks, and that are left out. */
    uint32_t first_unknown;
} text_file;

/* A buffered reader. `buffer` holds the file's bytes from `start` to `end`. */
typedef struct {
    const yk_mapped_file *file;
    uint8_t *buffer;
    size_t at, start, end;
} cursor;

static yk_status refill(cursor *c, yk_error *err) {
    c->start = c->at;
    c->end = YK_MIN(c->at + BUFFER_BYTES, c->file->bytes.size);
    return yk_mapped_file_read(c->file, c->start, c->end - c->start, c->buffer, err);
}

/* Sets `code` to END at the end of the file. As in Python, \r\n and \r are read as \n. */
static inline yk_status next_character(cursor *c, uint32_t *code, yk_error *err) {
    *code = END;
    if (c->at == c->file->bytes.size) return YK_OK;
    if (c->at + YK_UTF8_MAX_BYTES > c->end && c->end < c->file->bytes.size) YK_TRY(refill(c, err));
    const uint8_t *bytes = c->buffer + (c->at - c->start);
    const size_t left = c->end - c->at, length = yk_utf8_read(bytes, left, code);
    if (length == 0 || *code == 0)
        return yk_fail(err, YK_BAD_INPUT,
                       "save it as UTF-8, for example with `iconv -f WINDOWS-1252 -t UTF-8`",
                       "the byte 0x%02x is not UTF-8 text", bytes[0]);
    c->at += length + (*code == '\r' && left > 1 && bytes[1] == '\n');
    if (*code == '\r') *code = '\n';
    return YK_OK;
}

static yk_status index_character(text_file *c, uint32_t code, size_t offset, yk_error *err) {
    if (c->ids[code] == 0) {
        if (c->unknown_count++ == 0) c->first_unknown = code;
        return YK_OK;
    }
    /* This hash is part of the checkpoint format: `data_digest` is derived from it, so with another
     * function no saved text job could resume. */
    c->hash = (c->hash + code) * 0x9e3779b97f4a7c15;
    if (c->characters++ % MARK_SPACING != 0) return YK_OK;
    YK_TRY(yk_grow(&c->marks, sizeof *c->marks, c->mark_count, &c->mark_capacity, err));
    c->marks[c->mark_count++] = offset;
    return YK_OK;
}

/* Scans the whole file. With `builds_vocabulary`, every character joins the vocabulary, and
 * sort_vocabulary numbers them afterwards. */
static yk_status scan_file(text_file *c, bool builds_vocabulary, yk_error *err) {
    uint8_t buffer[BUFFER_BYTES];
    cursor reader = {&c->file, .buffer = buffer};
    for (size_t line = 1;;) {
        const size_t offset = reader.at;
        uint32_t code = 0;
        const yk_status status = next_character(&reader, &code, err);
        if (status != YK_OK) return yk_error_wrap(err, status, "%s:%zu", c->file.path, line);
        if (code == END) return YK_OK;
        if (code == BYTE_ORDER_MARK && offset == 0) continue;
        if (builds_vocabulary) c->ids[code] = 1;
        line += code == '\n';
        YK_TRY(index_character(c, code, offset, err));
    }
}

static yk_status set_vocabulary(text_file *c, const yk_string_list *names, yk_error *err) {
    for (size_t i = 0; i < names->count; i++) {
        const char *name = yk_string_list_at(names, i);
        uint32_t code = 0;
        if (name[0] == '\0' || yk_utf8_read(name, strlen(name), &code) != strlen(name))
            return yk_fail(err, YK_BAD_INPUT, "use the weights of an `lstm`",
                           "the weights' vocabulary has \"%.100s\", which is not one character",
                           name);
        c->ids[code] = (int32_t)i + 1;
    }
    return yk_string_list_extend(&c->source.names, names, err);
}

static yk_status sort_vocabulary(text_file *c, yk_error *err) {
    yk_string_list *names = &c->source.names;
    for (uint32_t code = 0; code < YK_CODE_POINTS; code++) {
        if (c->ids[code] == 0) continue;
        YK_TRY(yk_string_list_add(names, err, "%s", yk_utf8_write(code).text));
        c->ids[code] = (int32_t)names->count;
    }
    return YK_OK;
}

/* Converts a UTF-16 file, which Windows calls Unicode, to UTF-8 in memory. */
static yk_status convert_if_utf16(yk_mapped_file *file, yk_error *err) {
    const yk_bytes bytes = file->bytes;
    if (bytes.size <= 2 ||
        (memcmp(bytes.data, "\xff\xfe", 2) != 0 && memcmp(bytes.data, "\xfe\xff", 2) != 0))
        return YK_OK;
    char *utf8 = NULL;
    void *pages = NULL;
    size_t size = 0;
    yk_status status = yk_text_decode(bytes, &utf8, &size, err);
    if (status == YK_OK) status = yk_pages_map(size, &pages, err);
    if (status == YK_OK) yk_mapped_file_replace(file, (yk_bytes){memcpy(pages, utf8, size), size});
    yk_free(utf8);
    return yk_error_wrap(err, status, "%s", file->path);
}

static yk_status count_windows(text_file *c, int64_t length, yk_error *err) {
    yk_source *source = &c->source;
    if (c->characters <= (uint64_t)length)
        return yk_fail(err, YK_BAD_INPUT, "use a longer text, or lower `data.length`",
                       "%s has %s%s, and one window takes %lld", c->file.path,
                       yk_count_string(c->characters, "character").text,
                       c->unknown_count > 0 ? " of the vocabulary" : "", (long long)length + 1);
    source->count = (c->characters - 1) / (uint64_t)length;
    source->shape = YK_SHAPE(length);
    source->label_count = (size_t)length;
    source->classes = (int64_t)source->names.count;
    source->buffer_bytes = BUFFER_BYTES;
    if (c->unknown_count == 0) return YK_OK;
    return yk_string_list_add(
        &source->notices, err,
        "warning: leaving out %s of %s that the vocabulary lacks, such as \"%s\" (U+%04X)",
        yk_count_string(c->unknown_count, "character").text, c->file.path,
        yk_utf8_write(c->first_unknown).text, c->first_unknown);
}

static yk_status text_file_init(text_file *c, const yk_source_request *request, yk_error *err) {
    const bool builds_vocabulary = request->names->count == 0;
    YK_TRY(yk_mapped_file_open(&c->file, yk_request_paths(request)->path, err));
    YK_TRY(convert_if_utf16(&c->file, err));
    YK_TRY(YK_NEW(c->ids, END + 1, err));
    YK_TRY(set_vocabulary(c, request->names, err));
    YK_TRY(scan_file(c, builds_vocabulary, err));
    if (builds_vocabulary) YK_TRY(sort_vocabulary(c, err));
    return count_windows(c, request->config->length, err);
}

static yk_status open_text(yk_source *source, const yk_source_request *request, yk_error *err) {
    return yk_error_wrap(err, text_file_init((text_file *)source, request, err), "%s",
                         yk_request_key(request));
}

static void close_text(yk_source *source) {
    text_file *c = (text_file *)source;
    yk_mapped_file_close(&c->file);
    yk_free(c->ids);
    yk_free(c->marks);
}

static yk_status read_window(const yk_source *source, size_t index, void *buffer, void *values,
                             int32_t *labels, yk_error *err) {
    const text_file *c = (const text_file *)source;
    const size_t length = source->label_count, first = index * length;
    YK_ASSERT(first / MARK_SPACING < c->mark_count);
    cursor reader = {&c->file, buffer, .at = c->marks[first / MARK_SPACING]};
    for (size_t at = first / MARK_SPACING * MARK_SPACING; at <= first + length;) {
        uint32_t code = 0;
        if (next_character(&reader, &code, err) != YK_OK || code == END)
            return yk_fail(err, YK_BAD_INPUT, "leave the data as it is while a job runs",
                           "%s can no longer be read as it was", c->file.path);
        const int32_t id = c->ids[code] - 1;
        if (id < 0) continue;
        if (at >= first && at < first + length) ((float *)values)[at - first] = (float)id;
        if (at > first) labels[at - first - 1] = id;
        at++;
    }
    return YK_OK;
}

/* Opening has hashed every character, so one hash serves for both the samples and the labels. */
static uint64_t hash_text(const yk_source *source, uint64_t seed) {
    return XXH3_64bits_withSeed(&((const text_file *)source)->hash, sizeof(uint64_t), seed);
}

const yk_format yk_text_file_format = {sizeof(text_file), open_text, close_text,
                                       hash_text,         hash_text, .read = read_window};
