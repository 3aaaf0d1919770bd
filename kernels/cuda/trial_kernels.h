/* This header declares the kernels that trial.c uses. Each function only enqueues. */
#pragma once

#include "kernels/cuda/launchers.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Fills a tensor of a float type with numbers from `low` up to `high`, drawn by `key`. */
cudaError_t yk_cuda_fill_at_random(const yk_type *type, void *tensor, float low, float high,
                                   uint64_t key, cudaStream_t stream);

typedef struct {
    float difference; /* The largest. Infinite if either tensor has a number that is not finite. */
    float magnitude;  /* The largest in `expected`. */
} yk_comparison;

/* Divides the elements into `part_count` parts, and compares each. */
cudaError_t yk_cuda_compare(const yk_type *type, const void *got, const void *expected,
                            yk_comparison *parts, unsigned part_count, cudaStream_t stream);

/* Keeps the stream busy for roughly this long, and writes a meaningless number to `scratch`. */
cudaError_t yk_cuda_delay(unsigned microseconds, unsigned *scratch, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
