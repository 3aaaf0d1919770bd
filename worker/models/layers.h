/* Builds a model's graph layer by layer, with PyTorch's tensor names and initialisation. Each layer
 * takes the next index, as in nn.Sequential. That index is the prefix of its tensors' names, unless
 * yk_name_layer has given another. */
#pragma once

#include "job/job.h"
#include "worker/graph/registry.h"
#include "worker/graph/transforms.h"

/* What a training pass freezes. It makes no contribution for a frozen tensor. */
typedef struct {
    const bool *tensors; /* By index in the catalog; read for trained ones only. May be NULL. */
    bool statistics; /* Every BatchNorm uses its running statistics, and does not update them. */
} yk_freezing;

/* Which graph to build. */
typedef struct {
    bool trains;
    int64_t samples;
    int groups; /* Equal slices, over each of which BatchNorm takes its statistics. */
    yk_dtype activations;
    yk_freezing frozen;
    yk_recomputation recomputes;
    bool predicts; /* The graph ends in YK_PORT_LOGITS, and has no labels and no loss. */
} yk_pass_shape;

typedef struct {
    yk_graph *graph;
    yk_pass_shape pass;
    const yk_model_config *config;
    double label_smoothing;
    yk_shape sample;
    yk_byte_scaling scaling; /* Zeroed if the samples arrive as F32. */
    int64_t classes;
    yk_value x; /* The output so far. */
    int index;
    yk_short_string name; /* The next layer's, or empty. */
    bool is_torchvision;  /* Convolutions are initialised as in torchvision: normal, by fan-out. */
} yk_sequential;

/* Names the next layer, and returns `s` so that the call can be nested in that layer's. */
yk_sequential *yk_name_layer(yk_sequential *s, const char *format, ...) YK_PRINTF(2);

/* Every model starts with one of these, which reads the samples as rows or as images. It takes no
 * index. */
void yk_input_rows(yk_sequential *s);
void yk_input_images(yk_sequential *s);
void yk_input_rgb(yk_sequential *s); /* Grey is repeated into three channels. */

void yk_flatten(yk_sequential *s);
void yk_linear(yk_sequential *s, int64_t outputs, bool is_head);
void yk_head(yk_sequential *s,
             yk_initializer weights); /* A last linear layer, with biases of zero. */
void yk_activate(yk_sequential *s, yk_activation activation);
void yk_add(yk_sequential *s, yk_value other);

void yk_conv2d(yk_sequential *s, int64_t channels, yk_window window); /* Without bias. */
void yk_depthwise2d(yk_sequential *s, yk_window window);
void yk_batch_norm2d(yk_sequential *s);
void yk_max_pool2d(yk_sequential *s, yk_window window);
void yk_average_pool(yk_sequential *s); /* Averages each whole image to a row. */
void yk_squeeze_excite(yk_sequential *s, int64_t squeezed);

/* Like F.dropout, this takes no index, so tensors have the same names with and without it. With
 * `whole` it drops whole samples, which is stochastic depth. */
void yk_dropout(yk_sequential *s, double probability, bool whole);

void yk_end_block(yk_sequential *s); /* See yk_node.ends_block. */

/* Ends the model: `x` holds the logits, a row for each label. */
void yk_cross_entropy(yk_sequential *s);

/* The model families. */
void yk_build_mlp(yk_sequential *s);
void yk_build_cnn(yk_sequential *s);
void yk_build_resnet(yk_sequential *s);
void yk_build_mobilenet_v2(yk_sequential *s);
void yk_build_efficientnet_b0(yk_sequential *s);
void yk_build_lstm(yk_sequential *s);
void yk_add_classifier(yk_sequential *s); /* The mlp's layers, which the cnn ends with. */

/* For implementing layers: add a tensor to the current layer, and end the layer. */
yk_parameter *yk_layer_tensor(yk_sequential *s, const char *name, yk_tensor tensor,
                              yk_initializer initial);
void yk_layer_end(yk_sequential *s, yk_value output);
yk_initializer yk_fan_in_initializer(int64_t fan_in);
yk_value yk_affine(yk_sequential *s, yk_value x, yk_value weight, yk_value bias);

/* The number of features or channels in the output so far. */
static inline int64_t yk_width(const yk_sequential *s) {
    return yk_graph_type(s->graph, s->x).shape.dims[1];
}

/* A window that keeps an image's size, apart from its stride. */
static inline yk_window yk_same_padding(int size, int stride) {
    return (yk_window){size, stride, size / 2};
}
