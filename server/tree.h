/* Adds up a chunk's slices in a fixed binary tree, so that the bits do not depend on the order in
 * which they come. Two siblings are added as soon as both exist, so each worker's run of slices
 * leaves only a few partial sums waiting.
 *
 *     slices   0   1   2   3   4
 *               \ /     \ /    │
 *                └───┬───┘     │
 *                    └────┬────┘
 */
#pragma once

#include "base/blob.h"
#include "base/file.h"
#include "kernels/host/math.h"

typedef struct {
    uint64_t first, width; /* The slices that it covers, of those that there are. */
    double weight;
    yk_blob *sum;
} yk_tree_node;

/* Starts zeroed. Once every slice is in, the one node left is the total. Nodes past `count` keep
 * their bytes for the next step. */
typedef struct {
    yk_tree_node *nodes;
    size_t count, made, capacity;
} yk_tree;

yk_status yk_tree_add(yk_tree *tree, const yk_host_math *math, uint64_t slice, uint64_t slices,
                      yk_bytes values, double weight, yk_error *err);
void yk_tree_free(yk_tree *tree);
