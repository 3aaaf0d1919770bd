/* Copies and checksums lists of tensors in host memory, for the PyTorch package's CPU workers. The
 * checksums show whether a script has written to its weights. libyoke exports these functions, but
 * they are not part of yoke.h. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Any change to one word changes it. A change that only reorders words within 4 KiB does not. */
uint64_t yk_bulk_checksum(const void *const *blocks, const size_t *sizes, size_t count);

/* Copies, and gives the checksum of `to` before and after. This costs little more than the copy,
 * which has to bring `to` into the cache anyway. */
void yk_bulk_replace(void *const *to, const void *const *from, const size_t *sizes, size_t count,
                     uint64_t checksums[2]);

/* Copies past the cache, for bytes that another process will read. */
void yk_bulk_stream(void *const *to, const void *const *from, const size_t *sizes, size_t count);
