/* A graph describes one pass of a model. Its nodes apply operators to values (tensors), and are
 * listed in an order in which they can run.
 *
 *     build (models/) ─ fuse ─ differentiate ─ fuse ─ recompute ─ compile to a program ─ execute
 *
 * The calls that build a graph return no status. The first error is kept in `status` and every
 * later call returns YK_NO_VALUE, so model code only lists layers, and is checked once at the end.
 */
#pragma once

#include "base/error.h"
#include "kernels/op.h"

typedef int32_t yk_value;
enum { YK_NO_VALUE = -1 };

/* The inputs and outputs of a pass, other than the model's tensors. Each has one row per sample. */
typedef enum {
    YK_PORT_SAMPLES, /* F32, or U8 where the model scales bytes. */
    YK_PORT_LABELS,  /* I32. A window of text has one for each character. */
    YK_PORT_KEYS,    /* U64, for random draws. */
    /* F32: the gradient that the backward pass starts from, which is the loss scale. */
    YK_PORT_LOSS_GRADIENT,
    YK_PORT_LOSS,    /* Out, F32. */
    YK_PORT_CORRECT, /* Out, F32: 1 where the prediction is correct. */
    YK_PORT_LOGITS,  /* Out, F32: a number for each class, for each label. */
    YK_PORT_COUNT,
    YK_FIRST_OUTPUT_PORT = YK_PORT_LOSS,
} yk_port;

typedef struct {
    yk_op op;
    yk_attributes attributes;
    int input_count, output_count;
    yk_value inputs[YK_MAX_INPUTS], outputs[YK_MAX_OUTPUTS];
    bool ends_block; /* Its output is always kept for the backward pass, and never recomputed. */
} yk_node;

/* Initial values are uniform within `spread` of `centre`, or normal with that standard
 * deviation. */
typedef struct {
    float centre, spread;
    bool is_normal;
} yk_initializer;

/* One of the model's named tensors. */
typedef struct {
    char name[96];
    yk_tensor tensor; /* Its `name` is NULL, since parameters move when the list grows. */
    yk_initializer initial;
    bool is_head; /* Its first dimension is the number of classes. */
    yk_value value;
    /* The gradient or statistic that a training pass adds to the push; see yk_role. */
    yk_value contribution;
} yk_parameter;

typedef struct {
    yk_type *types; /* By value. */
    yk_node *nodes;
    yk_parameter *parameters;
    size_t value_count, node_count, parameter_count;
    size_t value_capacity, node_capacity, parameter_capacity;
    yk_value ports[YK_PORT_COUNT]; /* YK_NO_VALUE where the pass has no use for one. */
    bool couples_samples;
    yk_status status;
    yk_error error;
    yk_parameter placeholder;
} yk_graph;

yk_status yk_graph_create(yk_graph **out, yk_error *err);
void yk_graph_destroy(yk_graph *graph); /* Accepts NULL. */

/* Records an error, unless there is one already. Returns YK_NO_VALUE. */
yk_value yk_graph_fail(yk_graph *graph, const char *remedy, const char *format, ...) YK_PRINTF(3);
yk_status yk_graph_check(const yk_graph *graph, yk_error *err);

yk_type yk_graph_type(const yk_graph *graph, yk_value value); /* Zeroed for YK_NO_VALUE. */

/* The value of an input port, which is created on first use. */
yk_value yk_graph_input(yk_graph *graph, yk_port port, yk_type type);

/* The result is valid until the next parameter is added. After an error it is a placeholder. */
yk_parameter *yk_graph_parameter(yk_graph *graph, const yk_tensor *tensor, yk_initializer initial);

yk_value yk_graph_add_value(yk_graph *graph, yk_type type);

/* Appends a node whose output values exist already. yk_add_node, in registry.h, creates them. */
void yk_graph_append(yk_graph *graph, const yk_node *node);

yk_kernel_desc yk_graph_describe(const yk_graph *graph, const yk_node *node);
