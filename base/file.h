/* Maps files for reading, replaces files atomically, and builds and resolves paths. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "base/error.h"

enum { YK_MAX_PATH = 2048 };

typedef struct {
    /* With space for the file names that Yoke adds to a user's path. */
    char text[YK_MAX_PATH + 128];
} yk_path;

typedef struct {
    const uint8_t *data;
    size_t size;
} yk_bytes;

/* These open or map a regular file for reading. A file that cannot be read is YK_BAD_INPUT. */
yk_status yk_file_open(const char *path, int *fd, size_t *size, yk_error *err);
yk_status yk_file_map(const char *path, yk_bytes *out, yk_error *err);
void yk_file_unmap(yk_bytes *file); /* Accepts a zeroed yk_bytes. */

/* Reads exactly `size` bytes from `offset`, from any thread. A file that ends before them is
 * YK_BAD_INPUT. `subject` names the file in the error. */
yk_status yk_file_read_at(int fd, const char *subject, size_t offset, size_t size, void *into,
                          yk_error *err);

/* Replaces `path` atomically: writes the pieces to a temporary file, syncs it, and renames it. */
yk_status yk_file_replace(const char *path, const yk_bytes *pieces, size_t count, yk_error *err);

/* As yk_file_replace, with the contents written by `compose`, which need not check the stream for
 * errors. */
typedef void (*yk_contents_writer)(FILE *file, const void *context);
yk_status yk_file_replace_with(const char *path, yk_contents_writer compose, const void *context,
                               yk_error *err);

/* Writes all of `bytes` to an open file. `path` is used only in the error. */
yk_status yk_file_write(int fd, const char *path, yk_bytes bytes, yk_error *err);

yk_status yk_folder_make(const char *path, yk_error *err); /* Creates missing parents too. */
void yk_folder_remove(const char *path); /* Removes the contents too, and ignores errors. */

yk_path yk_path_in(const char *folder, const char *name); /* Truncates a path that is too long. */
/* Returns the folder of the running executable, with symbolic links resolved, or an empty path. */
yk_path yk_program_folder(void);

/* Makes a user's path absolute: `~` and `~user` expand, and a relative path starts at `folder`, or
 * at the working directory if `folder` is NULL. */
yk_status yk_path_resolve(const char *folder, const char *path, char out[YK_MAX_PATH],
                          yk_error *err);
