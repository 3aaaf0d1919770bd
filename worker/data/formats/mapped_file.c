#include "worker/data/formats/mapped_file.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "worker/data/formats/gzip.h"

yk_status yk_mapped_file_open(yk_mapped_file *file, const char *path, yk_error *err) {
    YK_COPY_TEXT(file->path, path);
    YK_TRY(yk_file_map(path, &file->bytes, err));
    if (yk_is_gzip(file->bytes)) {
        yk_bytes unpacked;
        const yk_status status = yk_gzip_unpack(path, YK_GZIP_MAX_BYTES, &unpacked, err);
        if (status == YK_OK) yk_mapped_file_replace(file, unpacked);
        return yk_error_wrap(err, status, "%s", path);
    }
    file->fd = open(path, O_RDONLY | O_CLOEXEC);
    file->is_on_disk = file->fd >= 0;
    if (file->is_on_disk) return YK_OK;
    return yk_fail_errno(err, YK_SYSTEM, "raise `ulimit -n`", "cannot open %s", path);
}

void yk_mapped_file_close(yk_mapped_file *file) {
    if (file->is_on_disk) close(file->fd);
    file->is_on_disk = false;
    yk_file_unmap(&file->bytes);
}

void yk_mapped_file_replace(yk_mapped_file *file, yk_bytes pages) {
    yk_mapped_file_close(file);
    file->bytes = pages;
}

yk_status yk_mapped_file_keep(yk_mapped_file *file, yk_bytes part, yk_error *err) {
    void *pages = NULL;
    YK_TRY(yk_pages_map(part.size, &pages, err));
    const yk_status status =
        yk_mapped_file_read(file, (size_t)(part.data - file->bytes.data), part.size, pages, err);
    if (status == YK_OK) yk_mapped_file_replace(file, (yk_bytes){pages, part.size});
    else yk_pages_unmap(pages, part.size);
    return status;
}

yk_status yk_mapped_file_read(const yk_mapped_file *file, size_t offset, size_t size, void *into,
                              yk_error *err) {
    YK_ASSERT(offset + size <= file->bytes.size);
    if (file->is_on_disk) return yk_file_read_at(file->fd, file->path, offset, size, into, err);
    memcpy(into, file->bytes.data + offset, size);
    return YK_OK;
}

void yk_mapped_file_drop_pages(const yk_mapped_file *file) {
    if (file->is_on_disk && file->bytes.size > 0)
        madvise((void *)file->bytes.data, file->bytes.size, MADV_DONTNEED);
}
