/* This module counts the loads and stores that emulated kernels make in one range of memory. The
 * kernels are compiled with -fsanitize=thread, which calls a function before each access, and are
 * linked with accesses.cc instead of the sanitizer's library. */
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    size_t launches;
    size_t requested_bytes; /* The sizes of all accesses. */
    size_t moved_bytes;     /* For each launch, the 32-byte sectors read and those written. */
} access_counts;

/* Zeroes the counts, and counts the accesses to this range from now on. */
void accesses_watch(const void *start, size_t size_bytes);
access_counts accesses_counted(void);

#ifdef __cplusplus
}
#endif
