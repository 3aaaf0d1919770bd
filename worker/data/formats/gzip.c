#include "worker/data/formats/gzip.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include "base/arithmetic.h"
#include "base/memory.h"
#include "base/text.h"

enum { FIRST_BUFFER_BYTES = 64 << 10, INPUT_BUFFER_BYTES = 128 << 10 };

typedef struct {
    void *pages;
    size_t size, used;
} buffer;

bool yk_is_gzip(yk_bytes file) {
    return file.size >= 2 && file.data[0] == 0x1f && file.data[1] == 0x8b;
}

static yk_status resize(buffer *b, size_t size, yk_error *err) {
    void *moved = mremap(b->pages, b->size, YK_MAX(size, 1), MREMAP_MAYMOVE);
    if (moved == MAP_FAILED) return yk_fail_no_memory(err, size);
    b->pages = moved;
    b->size = size;
    return YK_OK;
}

typedef struct {
    int fd;
    uint8_t *input; /* INPUT_BUFFER_BYTES long. */
    z_stream stream;
} reader;

/* Reads until the stream has the two bytes that start a member, or until the file ends. */
static yk_status fill(reader *r, yk_error *err) {
    z_stream *stream = &r->stream;
    while (stream->avail_in < 2) {
        if (stream->avail_in == 1) r->input[0] = *stream->next_in;
        stream->next_in = r->input;
        const ssize_t got =
            read(r->fd, r->input + stream->avail_in, INPUT_BUFFER_BYTES - stream->avail_in);
        if (got == 0) break;
        if (got > 0) stream->avail_in += (unsigned)got;
        else if (errno != EINTR)
            return yk_fail_errno(err, YK_SYSTEM, "check the disk or share that holds the data",
                                 "cannot read it");
    }
    return YK_OK;
}

/* The size in a gzip trailer cannot be trusted, so the buffer doubles as it fills. */
static yk_status read_member(reader *r, size_t limit_bytes, buffer *b, yk_error *err) {
    int code = inflateReset(&r->stream);
    while (code == Z_OK) {
        if (b->used == b->size) YK_TRY(resize(b, YK_MIN(2 * b->size, limit_bytes + 1), err));
        YK_TRY(fill(r, err));
        r->stream.next_out = (uint8_t *)b->pages + b->used;
        r->stream.avail_out = (unsigned)YK_MIN(b->size - b->used, YK_GIB);
        code = inflate(&r->stream, Z_NO_FLUSH);
        b->used = (size_t)(r->stream.next_out - (uint8_t *)b->pages);
        if (b->used > limit_bytes)
            return yk_fail(err, YK_BAD_INPUT, "gunzip it: a plain file is read from disk as needed",
                           "it unpacks to more than the limit of %s",
                           yk_size_string(limit_bytes).text);
    }
    if (code == Z_STREAM_END) return YK_OK;
    if (code == Z_MEM_ERROR) return yk_fail_no_memory(err, INPUT_BUFFER_BYTES);
    return yk_fail(err, YK_BAD_INPUT, "copy or download the file again", "its gzip data is %s",
                   code == Z_BUF_ERROR ? "truncated" : "damaged");
}

/* This does not use gzread, because zlib's versions differ in how that reports a truncated file.
 * Like gzip, it ignores any bytes after the last member. */
static yk_status read_all(reader *r, size_t limit_bytes, buffer *b, yk_error *err) {
    enum { GZIP_ONLY = 16 };
    YK_TRY(YK_NEW(r->input, INPUT_BUFFER_BYTES, err));
    if (inflateInit2(&r->stream, MAX_WBITS + GZIP_ONLY) != Z_OK)
        return yk_fail_no_memory(err, INPUT_BUFFER_BYTES);
    do {
        YK_TRY(read_member(r, limit_bytes, b, err));
        YK_TRY(fill(r, err));
    } while (yk_is_gzip((yk_bytes){r->stream.next_in, r->stream.avail_in}));
    return resize(b, b->used, err);
}

yk_status yk_gzip_unpack(const char *path, size_t limit_bytes, yk_bytes *out, yk_error *err) {
    buffer b = {.size = YK_MIN(FIRST_BUFFER_BYTES, limit_bytes + 1)};
    YK_TRY(yk_pages_map(b.size, &b.pages, err));
    reader r = {.fd = open(path, O_RDONLY | O_CLOEXEC)};
    const yk_status status =
        r.fd >= 0 ? read_all(&r, limit_bytes, &b, err)
                  : yk_fail_errno(err, YK_SYSTEM, "raise `ulimit -n`", "cannot open it");
    inflateEnd(&r.stream); /* It accepts a stream that is still zeroed. */
    yk_free(r.input);
    if (r.fd >= 0) close(r.fd);
    if (status != YK_OK || b.used == 0) yk_pages_unmap(b.pages, b.size);
    if (status == YK_OK) *out = (yk_bytes){b.pages, b.used};
    return status;
}
