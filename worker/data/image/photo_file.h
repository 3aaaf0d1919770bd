/* Reads a photo's file, which another program may truncate or write again at any moment. Every
 * error names the file. */
#pragma once

#include "worker/data/image/decoder.h"

/* As yk_photo_inspect. It reads only the pages that it needs. */
yk_status yk_photo_file_inspect(const char *path, yk_photo *out, yk_error *err);

/* Copies the file into memory, where it cannot change under a decoder, and inspects the copy. The
 * caller frees `contents->data` with yk_free, unless this fails. */
yk_status yk_photo_file_read(const char *path, yk_bytes *contents, yk_photo *photo, yk_error *err);
