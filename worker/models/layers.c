#include "worker/models/layers.h"

#include <math.h>

static yk_parameter *parameter(yk_sequential *s, const char *name, yk_tensor tensor,
                               yk_initial initial) {
    yk_phrase full_name = {""};
    YK_APPEND(full_name.text, "%d.%s", s->index, name);
    tensor.name = full_name.text;
    const bool *frozen = s->pass.frozen.tensors;
    if (tensor.role == YK_TRAINED ? frozen != NULL && frozen[s->graph->parameter_count]
                                  : s->pass.frozen.statistics)
        tensor.role = YK_FROZEN;
    return yk_graph_parameter(s->graph, &tensor, initial);
}

static yk_initial by_fan_in(int64_t fan_in) {
    return (yk_initial){0, (float)(1 / sqrt((double)fan_in))};
}

static void layer(yk_sequential *s, yk_value output) {
    s->x = output;
    s->index++;
}

static yk_value per_sample(yk_sequential *s, yk_port port, yk_dtype dtype) {
    return yk_graph_input(s->graph, port, (yk_type){dtype, .shape = YK_SHAPE(s->pass.samples)});
}

/* Samples come in F32. From here on each layer's output has the dtype of its input. */
static void take_samples(yk_sequential *s, yk_shape shape, yk_layout given, yk_layout wanted) {
    const yk_type to = {s->pass.activations, wanted, shape};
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
                          yk_shape_phrase(&s->sample).text);
        return;
    }
    const int64_t *dims = s->sample.dims;
    const yk_shape images = YK_SHAPE(s->pass.samples, dims[0], dims[1], dims[2]);
    const bool layouts_are_alike = dims[0] == 1;
    take_samples(s, images, layouts_are_alike ? YK_CHANNELS_LAST : YK_ROW_MAJOR, YK_CHANNELS_LAST);
}

void yk_flatten(yk_sequential *s) {
    const yk_type type = yk_graph_type(s->graph, s->x);
    const int64_t features = (int64_t)yk_shape_elements(&type.shape) / s->pass.samples;
    const yk_type rows = {type.dtype, .shape = YK_SHAPE(s->pass.samples, features)};
    layer(s, type.shape.rank == 2 ? s->x
                                  : YK_NODE(s->graph, YK_OP_REORDER, YK_WITH(.to = rows), s->x));
}

static yk_value linear_tensor(yk_sequential *s, const char *name, yk_shape shape, int64_t inputs,
                              bool is_head) {
    yk_parameter *added = parameter(s, name, (yk_tensor){.shape = shape}, by_fan_in(inputs));
    added->is_head = is_head;
    return added->value;
}

void yk_linear(yk_sequential *s, int64_t outputs, bool is_head) {
    const int64_t inputs = yk_graph_type(s->graph, s->x).shape.dims[1];
    const yk_value weight = linear_tensor(s, "weight", YK_SHAPE(outputs, inputs), inputs, is_head);
    const yk_value bias = linear_tensor(s, "bias", YK_SHAPE(outputs), inputs, is_head);
    const yk_attributes attributes = {.to.dtype = s->pass.activations, .transpose_b = true};
    layer(s, YK_NODE(s->graph, YK_OP_MATMUL, attributes, s->x, weight, bias));
}

void yk_relu(yk_sequential *s) { layer(s, YK_NODE(s->graph, YK_OP_RELU, YK_PLAIN, s->x)); }

void yk_conv2d(yk_sequential *s, int64_t channels, yk_window window) {
    const int64_t inputs = yk_graph_type(s->graph, s->x).shape.dims[1], size = window.size;
    const yk_tensor tensor = {.shape = YK_SHAPE(channels, inputs, size, size)};
    const yk_value weight = parameter(s, "weight", tensor, by_fan_in(inputs * size * size))->value;
    layer(s, YK_NODE(s->graph, YK_OP_CONV, YK_WITH(.window = window), s->x, weight));
}

/* Declares a running statistic. In training, `per_group` times `scale` is what a slice adds. */
static yk_value statistic(yk_sequential *s, const char *name, yk_shape shape, float initial,
                          yk_value per_group, double scale) {
    const yk_tensor tensor = {.role = YK_STATISTIC, .shape = shape, .momentum = 0.1f};
    yk_parameter *added = parameter(s, name, tensor, (yk_initial){initial, 0});
    if (s->pass.trains)
        added->contribution =
            YK_NODE(s->graph, YK_OP_COLUMN_SUM, YK_WITH(.scale = (float)scale), per_group);
    return added->value;
}

void yk_batch_norm2d(yk_sequential *s) {
    const yk_type type = yk_graph_type(s->graph, s->x);
    const yk_image image = yk_image_of(&type);
    const yk_shape shape = YK_SHAPE(image.c);
    const yk_attributes attributes = {.norm.groups = s->pass.trains ? s->pass.groups : 1};
    const yk_value gamma =
        parameter(s, "weight", (yk_tensor){.shape = shape}, (yk_initial){1, 0})->value;
    const yk_value beta =
        parameter(s, "bias", (yk_tensor){.shape = shape}, (yk_initial){0, 0})->value;
    yk_value y = YK_NO_VALUE;
    if (s->pass.trains) y = YK_NODE(s->graph, YK_OP_BATCH_NORM, attributes, s->x, gamma, beta);

    const double slice = (double)s->pass.samples / s->pass.groups;
    const double values = slice * (double)(image.h * image.w),
                 unbias = values / fmax(values - 1, 1);
    const yk_value mean = statistic(s, "running_mean", shape, 0, yk_output_after(y, 1), slice);
    const yk_value variance =
        statistic(s, "running_var", shape, 1, yk_output_after(y, 2), slice * unbias);
    parameter(s, "num_batches_tracked", (yk_tensor){.role = YK_COUNTER, .dtype = YK_I64},
              (yk_initial){0, 0});
    if (!s->pass.trains)
        y = YK_NODE(s->graph, YK_OP_BATCH_NORM_FIXED, attributes, s->x, gamma, beta, mean,
                    variance);
    s->graph->couples_samples = true;
    layer(s, y);
}

void yk_max_pool2d(yk_sequential *s, yk_window window) {
    const yk_type type = yk_graph_type(s->graph, s->x);
    const yk_image image = yk_image_of(&type);
    if (image.h + 2L * window.padding < window.size || image.w + 2L * window.padding < window.size)
        yk_graph_fail(s->graph, "list fewer `model.channels`, or check `data.layout`",
                      "samples of shape %s are pooled down to nothing by layer %d",
                      yk_shape_phrase(&s->sample).text, s->index);
    layer(s, YK_NODE(s->graph, YK_OP_MAX_POOL, YK_WITH(.window = window), s->x));
}

void yk_dropout(yk_sequential *s, double probability) {
    if (!s->pass.trains || probability == 0) return;
    const yk_attributes attributes = {.dropout = {(float)probability, (uint32_t)s->index}};
    const yk_value keys = per_sample(s, YK_PORT_KEYS, YK_U64);
    s->x = YK_NODE(s->graph, YK_OP_DROPOUT, attributes, s->x, keys);
}

void yk_cross_entropy(yk_sequential *s) {
    if (s->pass.predicts) {
        const yk_type logits = {YK_F32, .shape = yk_graph_type(s->graph, s->x).shape};
        s->graph->ports[YK_PORT_LOGITS] =
            YK_NODE(s->graph, YK_OP_REORDER, YK_WITH(.to = logits), s->x);
        return;
    }
    const yk_value labels = per_sample(s, YK_PORT_LABELS, YK_I32);
    const yk_value loss = YK_NODE(s->graph, YK_OP_CROSS_ENTROPY, YK_PLAIN, s->x, labels);
    s->graph->ports[YK_PORT_LOSS] = loss;
    s->graph->ports[YK_PORT_RIGHT] = yk_output_after(loss, 1);
}
