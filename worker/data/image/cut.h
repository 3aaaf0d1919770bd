/* Crops an image whose size does not change, such as CIFAR's, by copying its values. The result is
 * the resampler's, at a small part of the cost. */
#pragma once

#include <stddef.h>

#include "base/tensor.h"
#include "worker/data/image/crop.h"

static inline bool yk_can_cut(const yk_crop *crop) {
    return crop->x.count == crop->x.scaled && crop->y.count == crop->y.scaled &&
           !crop->y.is_reversed && !crop->is_transposed;
}

/* `planes` has the shape `stored`, which is (C, H, W). Its values and those of `sample` take
 * `value_bytes` each: 1 or 4. */
void yk_cut(const yk_crop *crop, const void *planes, const yk_shape *stored, size_t value_bytes,
            void *sample);
