/* Whole files, in and out, and the paths that name them. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "base/error.h"

enum { YK_MAX_PATH = 2048 };

typedef struct {
    char text[YK_MAX_PATH + 128]; /* With room for the names that we add to a user's. */
} yk_path;

typedef struct {
    const uint8_t *data;
    size_t size;
} yk_bytes;

/* Maps a regular file for reading. One that cannot be read is YK_BAD_INPUT. */
yk_status yk_file_map(const char *path, yk_bytes *out, yk_error *err);
void yk_file_unmap(yk_bytes *file); /* Accepts a zeroed one. */

/* Writes the pieces to disk under another name, then renames: `path` is old or new, never half. */
yk_status yk_file_replace(const char *path, const yk_bytes *pieces, size_t count, yk_error *err);

/* Likewise, with what `compose` writes to the stream, whose errors it need not check. */
typedef void (*yk_composer)(FILE *file, const void *context);
yk_status yk_file_compose(const char *path, yk_composer compose, const void *context,
                          yk_error *err);

/* Writes all of `bytes` to an open file. `path` is for the error. */
yk_status yk_file_write(int fd, const char *path, yk_bytes bytes, yk_error *err);

yk_status yk_folder_make(const char *path, yk_error *err); /* Its parents too. */
void yk_folder_remove(const char *path);                   /* With all that it holds, if it can. */

yk_path yk_path_in(const char *folder, const char *name); /* Cut short if it is too long. */
yk_path yk_program_folder(void); /* That holds this program, past any links. Empty if unknown. */

/* The absolute form of a path as typed: `~` and `~user` expand, and a relative path starts at
 * `folder`, or at the working directory when that is NULL. */
yk_status yk_path_resolve(const char *folder, const char *path, char out[YK_MAX_PATH],
                          yk_error *err);
