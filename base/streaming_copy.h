/* Copies memory with non-temporal stores, which bypass the cache. That is faster than memcpy for
 * large blocks that a GPU or another process will read next. */
#pragma once

#include <stddef.h>

/* The blocks may have any alignment, and must not overlap. As with memcpy, whoever synchronises
 * with the caller afterwards sees the copy. */
void yk_streaming_copy(void *to, const void *from, size_t size_bytes);
