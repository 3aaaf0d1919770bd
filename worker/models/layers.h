/* PyTorch's layers, with its names and initialisation, added one after another as in
 * nn.Sequential. Each takes the next index, which is the start of its tensors' names. */
#pragma once

#include "job/job.h"
#include "worker/graph/graph.h"

/* What a training pass leaves alone. It makes no contribution for any of it. */
typedef struct {
    const bool *tensors; /* By index in the catalog; read for trained ones only. May be NULL. */
    bool statistics;     /* Every BatchNorm normalises by its running statistics, and keeps them. */
} yk_freezing;

/* Which graph to build. */
typedef struct {
    bool trains;
    int64_t samples;
    int groups; /* Equal slices, over each of which BatchNorm takes its statistics. */
    yk_dtype activations;
    yk_freezing frozen;
    bool predicts; /* It ends in YK_PORT_LOGITS, and has no labels and no loss. */
} yk_pass_shape;

typedef struct {
    yk_graph *graph;
    yk_pass_shape pass;
    const yk_model_config *config;
    double label_smoothing;
    yk_shape sample;
    int64_t classes;
    yk_value x; /* The output so far. */
    int index;
} yk_sequential;

/* The samples, as rows or as images. One of these comes first, and takes no index. */
void yk_input_rows(yk_sequential *s);
void yk_input_images(yk_sequential *s);

void yk_flatten(yk_sequential *s);
void yk_linear(yk_sequential *s, int64_t outputs, bool is_head);
void yk_relu(yk_sequential *s);
void yk_conv2d(yk_sequential *s, int64_t channels, yk_window window); /* Without bias. */
void yk_batch_norm2d(yk_sequential *s);
void yk_max_pool2d(yk_sequential *s, yk_window window);

/* As F.dropout: it takes no index, so that tensors have the same names with it and without. */
void yk_dropout(yk_sequential *s, double probability);

/* Ends the model: `x` holds the logits. */
void yk_cross_entropy(yk_sequential *s);

/* The families, a file each. */
void yk_build_mlp(yk_sequential *s);
void yk_build_cnn(yk_sequential *s);
void yk_add_classifier(yk_sequential *s); /* The mlp's layers, which the cnn ends with. */
