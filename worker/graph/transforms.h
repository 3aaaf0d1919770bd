/* The rewrites of a whole graph, in the order in which they are applied. Each has its own source
 * file, and consults the operator table for what an operator can do. */
#pragma once

#include "worker/graph/registry.h"

/* Fuses each node with the nodes that follow it, where its operator's `absorb` allows. It is
 * applied again after differentiation, for the backward pass. */
void yk_graph_fuse(yk_graph *graph);

/* Adds the backward pass of the loss port, and sets each trained parameter's contribution. */
void yk_graph_differentiate(yk_graph *graph);

/* What the backward pass recomputes instead of keeping it from the forward pass. */
typedef enum {
    YK_RECOMPUTE_NOTHING,
    /* The outputs of normalisations and gates: half of most models' activations. */
    YK_RECOMPUTE_CHEAP,
    YK_RECOMPUTE_BLOCKS, /* All but the outputs of blocks, at the cost of another forward pass. */
} yk_recomputation;

/* The graph must have been differentiated. Its results do not change. */
void yk_graph_recompute(yk_graph *graph, yk_recomputation what);
