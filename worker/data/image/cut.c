#include "worker/data/image/cut.h"

#include <string.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/wide_vectors.h"

/* The outputs along an axis that lie inside the image, and the input of the first of them. */
typedef struct {
    size_t first, count, input;
} overlap;

static overlap overlap_of(const yk_crop_axis *axis) {
    const int first = YK_MAX(-axis->offset, 0);
    const int end = YK_MIN(axis->size, axis->scaled - axis->offset);
    if (end <= first) return (overlap){0};
    const int input = axis->first + axis->offset + first;
    return (overlap){(size_t)(axis->is_reversed ? axis->size - end : first), (size_t)(end - first),
                     (size_t)input};
}

static inline void reverse(const char *restrict from, size_t count, size_t value_bytes,
                           char *restrict to) {
    for (size_t i = 0; i < count; i++)
        memcpy(to + i * value_bytes, from + (count - 1 - i) * value_bytes, value_bytes);
}

YK_WIDE_VECTORS static void copy_reversed(const char *from, size_t count, size_t value_bytes,
                                          char *to) {
    /* The compiler vectorises the copy only if the values' size is a constant. */
    if (value_bytes == 1) reverse(from, count, 1, to);
    else reverse(from, count, 4, to);
}

void yk_cut(const yk_crop *crop, const void *planes, const yk_shape *stored, size_t value_bytes,
            void *sample) {
    YK_ASSERT(yk_can_cut(crop) && (value_bytes == 1 || value_bytes == 4));
    const size_t channels = (size_t)stored->dims[0];
    const size_t height = (size_t)stored->dims[1], width = (size_t)stored->dims[2];
    const size_t rows = (size_t)crop->y.size, columns = (size_t)crop->x.size;
    const overlap x = overlap_of(&crop->x), y = overlap_of(&crop->y);
    if (x.count < columns || y.count < rows)
        memset(sample, 0, channels * rows * columns * value_bytes);
    for (size_t c = 0; c < channels; c++) {
        for (size_t row = 0; row < y.count; row++) {
            const char *from = (const char *)planes +
                               ((c * height + y.input + row) * width + x.input) * value_bytes;
            char *to =
                (char *)sample + ((c * rows + y.first + row) * columns + x.first) * value_bytes;
            if (crop->x.is_reversed) copy_reversed(from, x.count, value_bytes, to);
            else memcpy(to, from, x.count * value_bytes);
        }
    }
}
