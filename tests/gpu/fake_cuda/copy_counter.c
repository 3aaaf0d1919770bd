/* Loaded with LD_PRELOAD, this library counts the bytes that each thread copies with memcpy. Fake
 * CUDA reads the count. It misses the small copies that the compiler inlines. */
#include <string.h>

static _Thread_local size_t copied __attribute__((tls_model("initial-exec")));

size_t copied_bytes(void);
size_t copied_bytes(void) { return copied; }

void *memcpy(void *restrict dest, const void *restrict src, size_t n) {
    copied += n;
    mempcpy(dest, src, n);
    return dest;
}
