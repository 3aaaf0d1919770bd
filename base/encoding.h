/* Text files, in whatever encoding an editor saved them. */
#pragma once

#include "base/file.h"

/* Reads UTF-16 by its byte-order mark, and otherwise UTF-8. Text that is neither is taken for
 * Windows-1252. The result is UTF-8 with no mark, for yk_free. */
yk_status yk_text_decode(yk_bytes file, char **utf8, size_t *size, yk_error *err);
