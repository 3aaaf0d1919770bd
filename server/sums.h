/* What one round's pushes add up to, for each chunk of a shard. No I/O. */
#pragma once

#include "base/bitset.h"
#include "job/timeline.h"
#include "kernels/host/codec.h"
#include "proto/roster.h"
#include "server/tree.h"

typedef struct {
    yk_blob *values; /* NULL for a chunk that takes no pushes here. */
    double weight;
    yk_bitset slices; /* Those that are in the sum. */
    uint64_t slice_count;
    yk_tree tree; /* A reproducible job's way to the sum. */
} yk_sum;

typedef struct {
    const yk_job *job;
    const yk_roster *roster;
    const yk_timeline *timeline;
    const yk_host_math *math;
    const yk_host_codecs *codecs;
    yk_steps steps; /* Zeroed before the first push. */
    yk_sum *at;     /* By chunk. */
    yk_bitset used; /* Segments that some slice has used. */
} yk_sums;

/* Its first three fields are set beforehand. Free it whether or not this succeeds. */
yk_status yk_sums_init(yk_sums *sums, const yk_bitset *owned, yk_error *err);
void yk_sums_free(yk_sums *sums); /* Accepts a zeroed one. */
void yk_sums_clear(yk_sums *sums);

/* Ignores a repeat. What is malformed is YK_PROTOCOL, and changes nothing. */
yk_status yk_sums_add(yk_sums *sums, const Yk__Push *push, yk_bytes tensor, yk_error *err);
bool yk_sums_are_whole(const yk_sums *sums, size_t chunk);

/* Of the chunk's part of the mean gradient. Statistics count only if they spoil it, with NaN. */
double yk_sums_squares(const yk_sums *sums, size_t chunk);
