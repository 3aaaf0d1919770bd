/* This header has the arithmetic of positions in images, and of the windows that slide over them.
 */
#pragma once

#include "kernels/cuda/device.cuh"

namespace yk {

/* An element's position. `y` and `x` may be in the padding. */
struct place {
    unsigned n;
    int y, x;
    unsigned c;
};

inline __device__ place place_of(image images, unsigned index) {
    const unsigned pixel = index / images.c, row = pixel / images.w;
    return {row / images.h, int(row % images.h), int(pixel % images.w), index % images.c};
}

inline __device__ unsigned index_of(image images, place at) {
    return ((at.n * images.h + at.y) * images.w + at.x) * images.c + at.c;
}

/* The pixels from `first` up to and including `last`, of one sample and channel. */
struct rectangle {
    place first, last;
};

/* A window that makes the images `out` of the images `in`. */
struct sliding_window {
    image in, out;
    yk_window window;

    /* The top left of an output's window. */
    __device__ place corner(place output) const {
        return {output.n, output.y * window.stride - window.padding,
                output.x * window.stride - window.padding, output.c};
    }

    /* The inputs in an output's window, without the padding. */
    __device__ rectangle inputs_of(place output) const {
        const place c = corner(output);
        return {{c.n, max(c.y, 0), max(c.x, 0), c.c},
                {c.n, min(c.y + window.size, int(in.h)) - 1, min(c.x + window.size, int(in.w)) - 1,
                 c.c}};
    }

    /* The outputs whose windows have an input. There may be none. */
    __device__ rectangle outputs_of(place input) const {
        const int y = input.y + window.padding, x = input.x + window.padding;
        const int reach = window.size - window.stride;
        return {{input.n, max(y - reach, 0) / window.stride, max(x - reach, 0) / window.stride,
                 input.c},
                {input.n, min(y / window.stride, int(out.h) - 1),
                 min(x / window.stride, int(out.w) - 1), input.c}};
    }
};

inline sliding_window window_between(const yk_type &in, const yk_type &out,
                                     const yk_kernel_desc *desc) {
    return {image_of(in), image_of(out), desc->attributes.window};
}

/* Calls `visit` with each place in a rectangle, row by row. */
template <typename Visit> __device__ void for_each_place(rectangle r, Visit visit) {
    for (place at = r.first; at.y <= r.last.y; at.y++)
        for (at.x = r.first.x; at.x <= r.last.x; at.x++) visit(at);
}

} // namespace yk
