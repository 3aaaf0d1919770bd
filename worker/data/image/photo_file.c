#include "worker/data/image/photo_file.h"

#include <unistd.h>

#include "base/arithmetic.h"
#include "base/mapping_guard.h"
#include "base/memory.h"

/* A larger file may well be a video or an archive, so it is inspected before it is copied. */
#define MAX_UNINSPECTED_BYTES (32 * YK_MIB)

yk_status yk_photo_file_inspect(const char *path, yk_photo *out, yk_error *err) {
    yk_bytes file;
    YK_TRY(yk_file_map(path, &file, err));
    const yk_mapping_guard guard = yk_mapping_guard_begin();
    yk_status status = yk_photo_inspect(file, out, err);
    status = yk_mapping_guard_end(&guard, status, "it", err);
    yk_file_unmap(&file);
    return yk_error_wrap(err, status, "%s", path);
}

static yk_status copy_and_inspect(int fd, size_t size, yk_bytes *contents, yk_photo *photo,
                                  yk_error *err) {
    uint8_t *data = yk_calloc(size, 1);
    if (data == NULL) return yk_fail_photo_memory(err);
    yk_status status = yk_file_read_at(fd, "it", 0, size, data, err);
    *contents = (yk_bytes){data, size};
    if (status == YK_OK) status = yk_photo_inspect(*contents, photo, err);
    if (status != YK_OK) yk_free(data);
    return status;
}

yk_status yk_photo_file_read(const char *path, yk_bytes *contents, yk_photo *photo, yk_error *err) {
    int fd = -1;
    size_t size = 0;
    YK_TRY(yk_file_open(path, &fd, &size, err));
    yk_status status =
        size > MAX_UNINSPECTED_BYTES ? yk_photo_file_inspect(path, photo, err) : YK_OK;
    if (status == YK_OK)
        status = yk_error_wrap(err, copy_and_inspect(fd, size, contents, photo, err), "%s", path);
    close(fd);
    return status;
}
