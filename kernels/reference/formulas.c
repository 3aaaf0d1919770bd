#include "kernels/reference/formulas.h"

#include <math.h>

#include "kernels/dropout.h"

static size_t output_elements(const yk_kernel_desc *desc) {
    return yk_shape_elements(&desc->outputs[0].shape);
}

static void add(const yk_kernel_desc *desc, const yk_operands *operands) {
    const float *a = operands->inputs[0], *b = operands->inputs[1];
    float *sum = operands->outputs[0];
    YK_FOR(i, output_elements(desc)) sum[i] = a[i] + b[i];
}

int64_t yk_memory_index(const yk_type *type, int64_t index) {
    if (type->layout == YK_ROW_MAJOR) return index;
    const yk_image image = yk_image_of(type);
    const int64_t w = index % image.w, h = index / image.w % image.h;
    const int64_t plane = index / (image.w * image.h);
    return yk_image_at(image, plane / image.c, h, w) + plane % image.c;
}

static void reorder(const yk_kernel_desc *desc, const yk_operands *operands) {
    const float *x = operands->inputs[0];
    float *y = operands->outputs[0];
    YK_FOR(i, output_elements(desc))
    y[yk_memory_index(&desc->outputs[0], i)] = x[yk_memory_index(&desc->inputs[0], i)];
}

static void scale_bytes(const yk_kernel_desc *desc, const yk_operands *operands) {
    const yk_byte_scaling *scaling = &desc->attributes.scaling;
    const int64_t runs = desc->inputs[0].shape.dims[0] * scaling->channels;
    const int64_t run = (int64_t)output_elements(desc) / runs;
    const uint8_t *x = operands->inputs[0];
    float *y = operands->outputs[0];
    YK_FOR(i, output_elements(desc)) {
        const int64_t c = i / run % scaling->channels;
        y[yk_memory_index(&desc->outputs[0], i)] =
            (float)((double)x[i] * scaling->scales[c] + scaling->shifts[c]);
    }
}

static void column_sum(const yk_kernel_desc *desc, const yk_operands *operands) {
    const int64_t rows = desc->inputs[0].shape.dims[0], columns = desc->inputs[0].shape.dims[1];
    const float *x = operands->inputs[0];
    float *y = operands->outputs[0];
    YK_FOR(j, columns) {
        double sum = 0;
        YK_FOR(i, rows) sum += x[i * columns + j];
        y[j] = (float)(desc->attributes.scale * sum);
    }
}

static void matmul(const yk_kernel_desc *desc, const yk_operands *operands) {
    const bool flip_a = desc->attributes.transpose_a, flip_b = desc->attributes.transpose_b;
    const int64_t m = desc->outputs[0].shape.dims[0], n = desc->outputs[0].shape.dims[1];
    const int64_t k = desc->inputs[0].shape.dims[flip_a ? 0 : 1];
    const float *a = operands->inputs[0], *b = operands->inputs[1], *bias = operands->inputs[2];
    float *c = operands->outputs[0];
    YK_FOR(i, m) YK_FOR(j, n) {
        double sum = desc->input_count > 2 ? bias[j] : 0;
        YK_FOR(p, k)
        sum += (double)a[flip_a ? p * m + i : i * k + p] * b[flip_b ? j * k + p : p * n + j];
        c[i * n + j] = (float)sum;
    }
}

static void sum_positions(const yk_kernel_desc *desc, const yk_operands *operands) {
    const yk_channel_dims r = yk_channel_dims_of(desc->outputs, desc->inputs);
    const float *x = operands->inputs[0];
    float *y = operands->outputs[0];
    YK_FOR(n, r.n) YK_FOR(c, r.c) {
        double sum = 0;
        YK_FOR(i, r.positions) sum += x[(n * r.positions + i) * r.c + c];
        y[n * r.c + c] = (float)(desc->attributes.scale * sum);
    }
}

static void broadcast(const yk_kernel_desc *desc, const yk_operands *operands) {
    const yk_channel_dims r = yk_channel_dims_of(desc->inputs, desc->outputs);
    const float *x = operands->inputs[0], *b = operands->inputs[1];
    float *y = operands->outputs[0];
    YK_FOR(n, r.n) YK_FOR(i, r.positions) YK_FOR(c, r.c) {
        const int64_t at = (n * r.positions + i) * r.c + c;
        const double added = desc->input_count > 1 ? b[at] : 0;
        y[at] = (float)((double)desc->attributes.scale * x[n * r.c + c] + added);
    }
}

double yk_sigmoid(double x) { return 1 / (1 + exp(-x)); }

double yk_activated(yk_activation activation, double x) { /* NaN passes through. */
    if (activation == YK_SILU) return x * yk_sigmoid(x);
    if (activation != YK_IDENTITY && x < 0) return 0;
    return activation == YK_RELU6 && x > 6 ? 6 : x;
}

double yk_activation_gradient(yk_activation activation, double x, double dy) {
    if (activation == YK_SILU) return dy * yk_sigmoid(x) * (1 + x * (1 - yk_sigmoid(x)));
    if (activation != YK_IDENTITY && x <= 0) return 0;
    return activation == YK_RELU6 && x >= 6 ? 0 : dy;
}

static void activate(const yk_kernel_desc *desc, const yk_operands *operands) {
    const float *x = operands->inputs[0];
    float *y = operands->outputs[0];
    YK_FOR(i, output_elements(desc)) y[i] = (float)yk_activated(desc->attributes.activation, x[i]);
}

static void activate_backward(const yk_kernel_desc *desc, const yk_operands *operands) {
    const float *dy = operands->inputs[0], *x = operands->inputs[1];
    const float *addend = operands->inputs[2];
    float *dx = operands->outputs[0];
    YK_FOR(i, output_elements(desc)) {
        const double sum = (double)dy[i] + (desc->input_count > 2 ? addend[i] : 0);
        dx[i] = (float)yk_activation_gradient(desc->attributes.activation, x[i], sum);
    }
}

static void dropout(const yk_kernel_desc *desc, const yk_operands *operands) {
    const int64_t samples = desc->inputs[1].shape.dims[0];
    const int64_t features = (int64_t)output_elements(desc) / samples;
    const float *x = operands->inputs[0];
    const uint64_t *keys = operands->inputs[1];
    float *y = operands->outputs[0];
    YK_FOR(n, samples) YK_FOR(f, features) {
        const float factor = yk_dropout_factor(&desc->attributes, keys[n], (uint64_t)f);
        y[n * features + f] = factor * x[n * features + f];
    }
}

static void gate(const yk_kernel_desc *desc, const yk_operands *operands) {
    const yk_channel_dims r = yk_channel_dims_of(&desc->inputs[1], &desc->inputs[0]);
    const float *x = operands->inputs[0], *z = operands->inputs[1], *b = operands->inputs[2];
    float *y = operands->outputs[0];
    YK_FOR(n, r.n) YK_FOR(i, r.positions) YK_FOR(c, r.c) {
        const int64_t at = (n * r.positions + i) * r.c + c;
        const double added = desc->input_count > 2 ? b[n * r.c + c] : 0;
        y[at] = (float)(x[at] * yk_sigmoid(z[n * r.c + c]) + desc->attributes.scale * added);
    }
}

static void gate_backward(const yk_kernel_desc *desc, const yk_operands *operands) {
    const yk_channel_dims r = yk_channel_dims_of(&desc->inputs[2], &desc->inputs[0]);
    const float *dy = operands->inputs[0], *x = operands->inputs[1], *z = operands->inputs[2];
    float *dz = operands->outputs[0];
    YK_FOR(n, r.n) YK_FOR(c, r.c) {
        const double factor = yk_sigmoid(z[n * r.c + c]);
        double sum = 0;
        YK_FOR(i, r.positions) {
            const int64_t at = (n * r.positions + i) * r.c + c;
            sum += (double)dy[at] * x[at];
        }
        dz[n * r.c + c] = (float)(sum * factor * (1 - factor));
    }
}

static int64_t first_largest(const float *logits, int64_t classes) {
    int64_t best = 0;
    YK_FOR(c, classes) if (logits[c] > logits[best]) best = c;
    return best;
}

static double log_sum_exp(const float *logits, int64_t classes) {
    const double largest = logits[first_largest(logits, classes)];
    double sum = 0;
    YK_FOR(c, classes) sum += exp(logits[c] - largest);
    return largest + log(sum);
}

static double target(const yk_kernel_desc *desc, int64_t classes, bool is_label) {
    const double smoothing = desc->attributes.smoothing;
    return smoothing / (double)classes + (is_label ? 1 - smoothing : 0);
}

static void cross_entropy(const yk_kernel_desc *desc, const yk_operands *operands) {
    const int64_t samples = desc->inputs[0].shape.dims[0], classes = desc->inputs[0].shape.dims[1];
    const int32_t *labels = operands->inputs[1];
    float *loss = operands->outputs[0], *correct = operands->outputs[1];
    YK_FOR(n, samples) {
        const float *logits = (const float *)operands->inputs[0] + n * classes;
        double sum = log_sum_exp(logits, classes);
        YK_FOR(c, classes) sum -= target(desc, classes, c == labels[n]) * logits[c];
        loss[n] = (float)sum;
        correct[n] = first_largest(logits, classes) == labels[n] && !isnan(loss[n]) ? 1 : 0;
    }
}

static void cross_entropy_backward(const yk_kernel_desc *desc, const yk_operands *operands) {
    const int64_t samples = desc->inputs[1].shape.dims[0], classes = desc->inputs[1].shape.dims[1];
    const float *dloss = operands->inputs[0];
    const int32_t *labels = operands->inputs[2];
    YK_FOR(n, samples) {
        const float *logits = (const float *)operands->inputs[1] + n * classes;
        float *dlogits = (float *)operands->outputs[0] + n * classes;
        const double total = log_sum_exp(logits, classes);
        YK_FOR(c, classes)
        dlogits[c] =
            (float)(dloss[n] * (exp(logits[c] - total) - target(desc, classes, c == labels[n])));
    }
}

yk_formula *const yk_formulas[YK_OP_COUNT] = {
    [YK_OP_ADD] = add,
    [YK_OP_REORDER] = reorder,
    [YK_OP_COLUMN_SUM] = column_sum,
    [YK_OP_MATMUL] = matmul,
    [YK_OP_SCALE_BYTES] = scale_bytes,
    [YK_OP_SUM_POSITIONS] = sum_positions,
    [YK_OP_BROADCAST] = broadcast,
    [YK_OP_ACTIVATE] = activate,
    [YK_OP_ACTIVATE_BACKWARD] = activate_backward,
    [YK_OP_DROPOUT] = dropout,
    [YK_OP_GATE] = gate,
    [YK_OP_GATE_BACKWARD] = gate_backward,
    [YK_OP_CONV] = yk_formula_conv,
    [YK_OP_CONV_BACKWARD_DATA] = yk_formula_conv_backward_data,
    [YK_OP_CONV_BACKWARD_WEIGHT] = yk_formula_conv_backward_weight,
    [YK_OP_DEPTHWISE] = yk_formula_depthwise,
    [YK_OP_DEPTHWISE_BACKWARD_DATA] = yk_formula_depthwise_backward_data,
    [YK_OP_DEPTHWISE_BACKWARD_WEIGHT] = yk_formula_depthwise_backward_weight,
    [YK_OP_MAX_POOL] = yk_formula_max_pool,
    [YK_OP_MAX_POOL_BACKWARD] = yk_formula_max_pool_backward,
    [YK_OP_BATCH_NORM] = yk_formula_batch_norm,
    [YK_OP_BATCH_NORM_FIXED] = yk_formula_batch_norm_fixed,
    [YK_OP_BATCH_NORM_BACKWARD] = yk_formula_batch_norm_backward,
    [YK_OP_EMBED] = yk_formula_embed,
    [YK_OP_EMBED_BACKWARD] = yk_formula_embed_backward,
    [YK_OP_LSTM] = yk_formula_lstm,
    [YK_OP_LSTM_BACKWARD] = yk_formula_lstm_backward,
    [YK_OP_CROSS_ENTROPY] = cross_entropy,
    [YK_OP_CROSS_ENTROPY_BACKWARD] = cross_entropy_backward,
};

size_t yk_formula_workspace_bytes(const yk_kernel_desc *desc) {
    const bool has_workspace =
        desc->op == YK_OP_BATCH_NORM_BACKWARD || desc->op == YK_OP_LSTM_BACKWARD;
    return has_workspace ? yk_type_bytes(desc->outputs) : 0;
}
