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

/* Where the element that PyTorch counts as `index` lies in memory. */
static int64_t place_of(const yk_type *type, int64_t index) {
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
    y[place_of(&desc->outputs[0], i)] = x[place_of(&desc->inputs[0], i)];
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

static void relu(const yk_kernel_desc *desc, const yk_operands *operands) {
    const float *x = operands->inputs[0];
    float *y = operands->outputs[0];
    YK_FOR(i, output_elements(desc)) y[i] = x[i] < 0 ? 0 : x[i]; /* NaN passes through. */
}

static void relu_backward(const yk_kernel_desc *desc, const yk_operands *operands) {
    const float *dy = operands->inputs[0], *y = operands->inputs[1];
    float *dx = operands->outputs[0];
    YK_FOR(i, output_elements(desc)) dx[i] = y[i] <= 0 ? 0 : dy[i];
}

static void dropout(const yk_kernel_desc *desc, const yk_operands *operands) {
    const int64_t samples = desc->inputs[0].shape.dims[0], features = desc->inputs[0].shape.dims[1];
    const float *x = operands->inputs[0];
    const uint64_t *keys = operands->inputs[1];
    float *y = operands->outputs[0];
    YK_FOR(n, samples) YK_FOR(f, features) {
        const float factor = yk_dropout_factor(&desc->attributes, keys[n], (uint64_t)f);
        y[n * features + f] = factor * x[n * features + f];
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

static void cross_entropy(const yk_kernel_desc *desc, const yk_operands *operands) {
    const int64_t samples = desc->inputs[0].shape.dims[0], classes = desc->inputs[0].shape.dims[1];
    const int32_t *labels = operands->inputs[1];
    float *loss = operands->outputs[0], *right = operands->outputs[1];
    YK_FOR(n, samples) {
        const float *logits = (const float *)operands->inputs[0] + n * classes;
        loss[n] = (float)(log_sum_exp(logits, classes) - logits[labels[n]]);
        right[n] = first_largest(logits, classes) == labels[n] && !isnan(loss[n]) ? 1 : 0;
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
        dlogits[c] = (float)(dloss[n] * (exp(logits[c] - total) - (c == labels[n])));
    }
}

yk_formula *const yk_formulas[YK_OP_COUNT] = {
    [YK_OP_ADD] = add,
    [YK_OP_REORDER] = reorder,
    [YK_OP_COLUMN_SUM] = column_sum,
    [YK_OP_MATMUL] = matmul,
    [YK_OP_RELU] = relu,
    [YK_OP_RELU_BACKWARD] = relu_backward,
    [YK_OP_DROPOUT] = dropout,
    [YK_OP_CONV] = yk_formula_conv,
    [YK_OP_CONV_BACKWARD_DATA] = yk_formula_conv_backward_data,
    [YK_OP_CONV_BACKWARD_WEIGHT] = yk_formula_conv_backward_weight,
    [YK_OP_MAX_POOL] = yk_formula_max_pool,
    [YK_OP_MAX_POOL_BACKWARD] = yk_formula_max_pool_backward,
    [YK_OP_BATCH_NORM] = yk_formula_batch_norm,
    [YK_OP_BATCH_NORM_FIXED] = yk_formula_batch_norm_fixed,
    [YK_OP_BATCH_NORM_BACKWARD] = yk_formula_batch_norm_backward,
    [YK_OP_CROSS_ENTROPY] = cross_entropy,
    [YK_OP_CROSS_ENTROPY_BACKWARD] = cross_entropy_backward,
};
