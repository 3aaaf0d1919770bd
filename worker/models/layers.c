#include "worker/models/layers.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

yk_sequential *yk_name_layer(yk_sequential *s, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(s->name.text, sizeof s->name.text, format, arguments);
    va_end(arguments);
    return s;
}

yk_parameter *yk_layer_tensor(yk_sequential *s, const char *name, yk_tensor tensor,
                              yk_initializer initial) {
    yk_short_string full_name = s->name;
    if (full_name.text[0] == '\0') YK_APPEND(full_name.text, "%d", s->index);
    YK_APPEND(full_name.text, ".%s", name);
    tensor.name = full_name.text;
    const bool *frozen = s->pass.frozen.tensors;
    if (tensor.role == YK_TRAINED ? frozen != NULL && frozen[s->graph->parameter_count]
                                  : s->pass.frozen.statistics)
        tensor.role = YK_FROZEN;
    return yk_graph_parameter(s->graph, &tensor, initial);
}

yk_initializer yk_fan_in_initializer(int64_t fan_in) {
    return (yk_initializer){.spread = (float)(1 / sqrt((double)fan_in))};
}

void yk_layer_end(yk_sequential *s, yk_value output) {
    s->x = output;
    s->index++;
    s->name.text[0] = '\0';
}

/* Samples arrive as bytes or as F32. After this, each layer's output has the dtype of its input. */
static void take_samples(yk_sequential *s, yk_shape shape, yk_layout given, yk_layout wanted) {
    const yk_type to = {s->pass.activations, wanted, shape};
    if (s->scaling.channels > 0) {
        const yk_type bytes = {YK_U8, YK_ROW_MAJOR, shape};
        s->x = YK_NODE(s->graph, YK_OP_SCALE_BYTES, YK_WITH(.to = to, .scaling = s->scaling),
                       yk_graph_input(s->graph, YK_PORT_SAMPLES, bytes));
        return;
    }
    s->x = yk_graph_input(s->graph, YK_PORT_SAMPLES, (yk_type){YK_F32, given, shape});
    if (to.dtype != YK_F32 || given != wanted)
        s->x = YK_NODE(s->graph, YK_OP_REORDER, YK_WITH(.to = to), s->x);
}

void yk_input_rows(yk_sequential *s) {
    const yk_shape rows = YK_SHAPE(s->pass.samples, (int64_t)yk_shape_elements(&s->sample));
    take_samples(s, rows, YK_ROW_MAJOR, YK_ROW_MAJOR);
}

void yk_input_images(yk_sequential *s) {
    if (s->sample.rank != 3) {
        s->x =
            yk_graph_fail(s->graph, "save images as (N, C, H, W) or (N, H, W), or use the mlp",
                          "`model.name` is a model of images, and a sample of `data` has shape %s",
                          yk_shape_string(&s->sample).text);
        return;
    }
    const int64_t *dims = s->sample.dims;
    const yk_shape images = YK_SHAPE(s->pass.samples, dims[0], dims[1], dims[2]);
    const bool layouts_are_alike = dims[0] == 1;
    take_samples(s, images, layouts_are_alike ? YK_CHANNELS_LAST : YK_ROW_MAJOR, YK_CHANNELS_LAST);
}

void yk_input_rgb(yk_sequential *s) {
    s->is_torchvision = true;
    const int64_t *dims = s->sample.dims;
    if (s->sample.rank != 3 || dims[0] != 1) {
        yk_input_images(s);
        return;
    }
    take_samples(s, YK_SHAPE(s->pass.samples * dims[1] * dims[2], 1), YK_ROW_MAJOR, YK_ROW_MAJOR);
    const yk_type images = {s->pass.activations, YK_CHANNELS_LAST,
                            YK_SHAPE(s->pass.samples, 3, dims[1], dims[2])};
    s->x = YK_NODE(s->graph, YK_OP_BROADCAST, YK_WITH(.to = images, .scale = 1), s->x);
}

void yk_flatten(yk_sequential *s) {
    const yk_type type = yk_graph_type(s->graph, s->x);
    const int64_t features = (int64_t)yk_shape_elements(&type.shape) / s->pass.samples;
    const yk_type rows = {type.dtype, .shape = YK_SHAPE(s->pass.samples, features)};
    yk_layer_end(s, type.shape.rank == 2
                        ? s->x
                        : YK_NODE(s->graph, YK_OP_REORDER, YK_WITH(.to = rows), s->x));
}

yk_value yk_affine(yk_sequential *s, yk_value x, yk_value weight, yk_value bias) {
    const yk_attributes attributes = {.to.dtype = s->pass.activations, .transpose_b = true};
    return YK_NODE(s->graph, YK_OP_MATMUL, attributes, x, weight, bias);
}

static yk_value linear_tensor(yk_sequential *s, const char *name, yk_shape shape,
                              yk_initializer initial, bool is_head) {
    yk_parameter *added = yk_layer_tensor(s, name, (yk_tensor){.shape = shape}, initial);
    added->is_head = is_head;
    return added->value;
}

static void linear(yk_sequential *s, int64_t outputs, yk_initializer weights, yk_initializer biases,
                   bool is_head) {
    const yk_value weight =
        linear_tensor(s, "weight", YK_SHAPE(outputs, yk_width(s)), weights, is_head);
    const yk_value bias = linear_tensor(s, "bias", YK_SHAPE(outputs), biases, is_head);
    yk_layer_end(s, yk_affine(s, s->x, weight, bias));
}

void yk_linear(yk_sequential *s, int64_t outputs, bool is_head) {
    linear(s, outputs, yk_fan_in_initializer(yk_width(s)), yk_fan_in_initializer(yk_width(s)),
           is_head);
}

void yk_head(yk_sequential *s, yk_initializer weights) {
    linear(s, s->classes, weights, (yk_initializer){0}, true);
}

void yk_activate(yk_sequential *s, yk_activation activation) {
    yk_layer_end(s, YK_NODE(s->graph, YK_OP_ACTIVATE, YK_WITH(.activation = activation), s->x));
}

void yk_add(yk_sequential *s, yk_value other) {
    s->x = YK_NODE(s->graph, YK_OP_ADD, YK_NO_ATTRIBUTES, s->x, other);
}

void yk_dropout(yk_sequential *s, double probability, bool whole) {
    if (!s->pass.trains || probability == 0) return;
    const yk_attributes attributes = {.dropout = {(float)probability, (uint32_t)s->index, whole}};
    const yk_type keys = {YK_U64, .shape = YK_SHAPE(s->pass.samples)};
    s->x = YK_NODE(s->graph, YK_OP_DROPOUT, attributes, s->x,
                   yk_graph_input(s->graph, YK_PORT_KEYS, keys));
}

void yk_end_block(yk_sequential *s) {
    for (size_t i = 0; i < s->graph->node_count; i++)
        s->graph->nodes[i].ends_block |= s->graph->nodes[i].outputs[0] == s->x;
}

static yk_value mean_of_sample(yk_sequential *s, yk_value by_label, int64_t labels) {
    if (labels == s->pass.samples) return by_label;
    const yk_attributes attributes = {.to = {YK_F32, .shape = YK_SHAPE(s->pass.samples)},
                                      .scale = (float)((double)s->pass.samples / (double)labels)};
    return YK_NODE(s->graph, YK_OP_SUM_POSITIONS, attributes, by_label);
}

/* Validation is never smoothed, so that its loss means the same in every job. */
void yk_cross_entropy(yk_sequential *s) {
    const yk_type logits = {YK_F32, .shape = yk_graph_type(s->graph, s->x).shape};
    if (s->pass.predicts) {
        s->graph->ports[YK_PORT_LOGITS] =
            YK_NODE(s->graph, YK_OP_REORDER, YK_WITH(.to = logits), s->x);
        return;
    }
    const int64_t count = logits.shape.dims[0];
    const yk_value labels =
        yk_graph_input(s->graph, YK_PORT_LABELS, (yk_type){YK_I32, .shape = YK_SHAPE(count)});
    const yk_attributes attributes = {.smoothing = s->pass.trains ? (float)s->label_smoothing : 0};
    const yk_value loss = YK_NODE(s->graph, YK_OP_CROSS_ENTROPY, attributes, s->x, labels);
    s->graph->ports[YK_PORT_LOSS] = mean_of_sample(s, loss, count);
    s->graph->ports[YK_PORT_CORRECT] = mean_of_sample(s, yk_output_after(loss, 1), count);
}
