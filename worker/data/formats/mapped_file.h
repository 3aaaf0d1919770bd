/* Gives access to a data file that may be larger than memory.
 *
 * Parsers read the mapping, `bytes`. A mapped page counts toward the process's resident size once
 * it is touched, and touching it after the file has been truncated raises SIGBUS. Samples are
 * therefore copied with yk_mapped_file_read, which uses pread. */
#pragma once

#include <stdbool.h>

#include "base/file.h"

typedef struct {
    char path[YK_MAX_PATH];
    yk_bytes bytes;
    int fd;
    bool is_on_disk; /* If false, `bytes` is anonymous memory, and `fd` is not open. */
} yk_mapped_file;

/* Unpacks a gzipped file into memory. `file` must start zeroed, and must be closed even if this
 * fails. */
yk_status yk_mapped_file_open(yk_mapped_file *file, const char *path, yk_error *err);
void yk_mapped_file_close(yk_mapped_file *file);

/* Replaces the file's contents with `pages`, from yk_pages_map, and takes ownership of them. */
void yk_mapped_file_replace(yk_mapped_file *file, yk_bytes pages);

/* Replaces the file's contents with a copy in memory of `part`, which is within `bytes`. */
yk_status yk_mapped_file_keep(yk_mapped_file *file, yk_bytes part, yk_error *err);

/* Safe from any thread. The range must be within `bytes`. */
yk_status yk_mapped_file_read(const yk_mapped_file *file, size_t offset, size_t size, void *into,
                              yk_error *err);

/* Releases the pages that reading `bytes` has made resident. `bytes` stays valid. */
void yk_mapped_file_drop_pages(const yk_mapped_file *file);
