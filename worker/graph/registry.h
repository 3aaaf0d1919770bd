/* The table of operators, with each one's shape rule and gradient rule. Fusion, autodiff and the
 * planner consult the table, and never switch on an operator.
 *
 * To add an operator, give it an id and a name in kernels/op, a definition under ops/, a row in
 * registry.c, a kernel in each backend, and conformance cases. A test names whichever of these is
 * missing. */
#pragma once

#include "worker/graph/graph.h"

/* The backward pass, while it is being built. */
typedef struct {
    yk_graph *graph;
    yk_value *gradients;  /* By value of the forward pass. */
    bool *needs_gradient; /* Whether the value depends on anything that is trained. */
} yk_grad;

typedef struct {
    int output_count;
    void (*shape)(yk_kernel_desc *desc); /* Fills in the outputs' types. */
    /* Adds the nodes that compute the inputs' gradients from `dy`, the first output's gradient.
     * They are ordinary nodes, so every backend can run them. NULL for an operator that is never
     * differentiated. */
    void (*gradient)(yk_grad *grad, const yk_node *node, yk_value dy);
    /* Makes `node` do the work of `next` too, if it can. May be NULL. */
    bool (*absorb)(yk_node *node, const yk_node *next);
    /* Turns a copy of a node into a cheaper node that recomputes the first output, using the other
     * outputs. May be NULL. */
    void (*replay)(yk_node *node);
    bool is_cheap; /* Cheap to recompute: it is one sweep over memory. */
} yk_op_def;

extern const yk_op_def *const yk_op_defs[YK_OP_COUNT];

/* Fills in the outputs of a description that has its operator, attributes and inputs. */
void yk_op_infer(yk_kernel_desc *desc);

/* Adds a node and returns its first output. The other outputs are first + 1 and first + 2. */
yk_value yk_add_node(yk_graph *graph, yk_op op, yk_attributes attributes, const yk_value *inputs,
                     int input_count);
#define YK_NODE(graph, op, attributes, ...)                                                        \
    yk_add_node(graph, op, attributes, (const yk_value[]){__VA_ARGS__},                            \
                sizeof((const yk_value[]){__VA_ARGS__}) / sizeof(yk_value))
#define YK_WITH(...) ((yk_attributes){__VA_ARGS__})
#define YK_NO_ATTRIBUTES YK_WITH(.scale = 0)

static inline yk_value yk_output_after(yk_value first, int index) {
    return first != YK_NO_VALUE ? first + index : YK_NO_VALUE;
}

void yk_shape_of_first_input(yk_kernel_desc *desc);
void yk_shape_from_attribute(yk_kernel_desc *desc);

/* Adds `gradient` to the gradient of `value`. The expression is evaluated only if `value` needs a
 * gradient. */
#define YK_GRAD_ADD(grad, value, gradient)                                                         \
    ((grad)->needs_gradient[value] ? yk_grad_add(grad, value, gradient) : (void)0)
void yk_grad_add(yk_grad *grad, yk_value value, yk_value gradient);
