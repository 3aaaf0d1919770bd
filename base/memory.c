#include "base/memory.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/arithmetic.h"

static atomic_uint_fast64_t allocations;

uint64_t yk_allocation_count(void) { return allocations; }

void *yk_calloc(size_t count, size_t size) {
    allocations++;
    return calloc(YK_MAX(count, 1), YK_MAX(size, 1));
}

void yk_free(const void *memory) { free((void *)memory); }

yk_status yk_grow(void *array, size_t element_size, size_t count, size_t *capacity, yk_error *err) {
    if (count < *capacity) return YK_OK;
    const size_t wanted = YK_MAX(2 * count, 16);
    void *old = NULL, *grown = yk_calloc(wanted, element_size);
    if (grown == NULL) return yk_fail_no_memory(err, wanted * element_size);
    memcpy(&old, array, sizeof old);
    if (count > 0) memcpy(grown, old, count * element_size);
    yk_free(old);
    memcpy(array, &grown, sizeof grown);
    *capacity = wanted;
    return YK_OK;
}

yk_status yk_pages_map(size_t size_bytes, void **out, yk_error *err) {
    allocations++;
    void *pages = mmap(NULL, YK_MAX(size_bytes, 1), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return yk_fail_no_memory(err, size_bytes);
    madvise(pages, size_bytes, MADV_HUGEPAGE); /* A hint, which may be refused. */
    *out = pages;
    return YK_OK;
}

void yk_pages_unmap(void *pages, size_t size_bytes) {
    if (pages != NULL) munmap(pages, YK_MAX(size_bytes, 1));
}
