/* This file has the CPU's memory-bound operators: addition, activations, dropout, column sums,
 * changes of layout and the scaling of bytes. */
#include <string.h>
#include <xmmintrin.h>

#include "base/arithmetic.h"
#include "kernels/cpu/activation.h"
#include "kernels/cpu/ops.h"
#include "kernels/dropout.h"

static int64_t output_elements(const yk_cpu_kernel *kernel) {
    return (int64_t)yk_shape_elements(&kernel->kernel.desc.outputs[0].shape);
}

static yk_status add(const yk_cpu_kernel *kernel, const yk_operands *operands, yk_error *err) {
    const int64_t count = output_elements(kernel);
    const float *a = operands->inputs[0], *b = operands->inputs[1];
    float *sum = operands->outputs[0];
#pragma omp parallel for simd if (parallel : count >= YK_PARALLEL_THRESHOLD)
    for (int64_t i = 0; i < count; i++) sum[i] = a[i] + b[i];
    return YK_OK;
}

enum { PIECE = 4096 }; /* Elements that a thread takes at a time. */

/* `dy` is NULL going forward, and `addend` is NULL unless the gradient has two terms. */
typedef struct {
    const float *x, *dy, *addend;
    float *out;
} activation_operands;

INLINE void activate_vector(int64_t offset, int64_t lanes, int64_t first, activation_operands a,
                            yk_activation activation) {
    const int64_t at = first + offset;
    const vec x = load(a.x + at, lanes);
    if (a.dy == NULL) {
        store(a.out + at, lanes, activated(activation, x));
        return;
    }
    vec dy = load(a.dy + at, lanes);
    if (a.addend != NULL) dy += load(a.addend + at, lanes);
    store(a.out + at, lanes, activation_gradient(activation, x, dy));
}

INLINE void activate_piece(int64_t first, int64_t count, activation_operands a,
                           yk_activation activation) {
    EACH_VECTOR(count, activate_vector, first, a, activation)
}

/* Computes an activation, or its gradient. */
static yk_status activate(const yk_cpu_kernel *kernel, const yk_operands *operands, yk_error *err) {
    const yk_kernel_desc *desc = &kernel->kernel.desc;
    const int64_t count = output_elements(kernel);
    const bool is_backward = desc->op == YK_OP_ACTIVATE_BACKWARD;
    const activation_operands a = {.x = operands->inputs[is_backward],
                                   .dy = is_backward ? operands->inputs[0] : NULL,
                                   .addend = desc->input_count > 2 ? operands->inputs[2] : NULL,
                                   .out = operands->outputs[0]};
#pragma omp parallel for if (count >= YK_PARALLEL_THRESHOLD)
    for (int64_t at = 0; at < count; at += PIECE)
        WITH_ACTIVATION(desc->attributes.activation, activate_piece, at, YK_MIN(PIECE, count - at),
                        a)
    return YK_OK;
}

static yk_status dropout(const yk_cpu_kernel *kernel, const yk_operands *operands, yk_error *err) {
    const yk_attributes attributes = kernel->kernel.desc.attributes;
    const int64_t samples = kernel->kernel.desc.inputs[1].shape.dims[0];
    const int64_t features = output_elements(kernel) / samples;
    const uint64_t *keys = operands->inputs[1];
#pragma omp parallel for if (samples * features >= YK_PARALLEL_THRESHOLD)
    for (int64_t n = 0; n < samples; n++) {
        const float *x = (const float *)operands->inputs[0] + n * features;
        float *y = (float *)operands->outputs[0] + n * features;
        const uint64_t key = keys[n];
        const float first = yk_dropout_factor(&attributes, key, 0);
        if (attributes.dropout.whole)
            for (int64_t f = 0; f < features; f++) y[f] = x[f] * first;
        else
            for (int64_t f = 0; f < features; f++)
                y[f] = x[f] * yk_dropout_factor(&attributes, key, (uint64_t)f);
    }
    return YK_OK;
}

static yk_status column_sum(const yk_cpu_kernel *kernel, const yk_operands *operands,
                            yk_error *err) {
    const yk_kernel_desc *desc = &kernel->kernel.desc;
    const int64_t rows = desc->inputs[0].shape.dims[0], columns = desc->inputs[0].shape.dims[1];
    const float *restrict x = operands->inputs[0];
    float *restrict sum = operands->outputs[0];
    memset(sum, 0, (size_t)columns * sizeof *sum);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++) sum[j] += x[i * columns + j];
    for (int64_t j = 0; j < columns; j++) sum[j] *= desc->attributes.scale;
    return YK_OK;
}

static void transpose_4x4(const float *from, int64_t from_row, float *to, int64_t to_row) {
    __m128 a = _mm_loadu_ps(from), b = _mm_loadu_ps(from + from_row);
    __m128 c = _mm_loadu_ps(from + 2 * from_row), d = _mm_loadu_ps(from + 3 * from_row);
    _MM_TRANSPOSE4_PS(a, b, c, d);
    _mm_storeu_ps(to, a);
    _mm_storeu_ps(to + to_row, b);
    _mm_storeu_ps(to + 2 * to_row, c);
    _mm_storeu_ps(to + 3 * to_row, d);
}

/* A last tile that would be short is moved back to overlap the one before it. */
static void transpose(const float *restrict from, float *restrict to, int64_t rows,
                      int64_t columns) {
    if (rows < 4 || columns < 4) {
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = 0; j < columns; j++) to[j * rows + i] = from[i * columns + j];
        return;
    }
    for (int64_t top = 0; top < rows; top += 4) {
        for (int64_t left = 0; left < columns; left += 4) {
            const int64_t i = YK_MIN(top, rows - 4), j = YK_MIN(left, columns - 4);
            transpose_4x4(from + i * columns + j, columns, to + j * rows + i, rows);
        }
    }
}

/* Changing the layout transposes each sample, as a matrix of channels by pixels. */
static yk_status reorder(const yk_cpu_kernel *kernel, const yk_operands *operands, yk_error *err) {
    const yk_type *from = &kernel->kernel.desc.inputs[0], *to = &kernel->kernel.desc.outputs[0];
    const bool from_last = from->layout == YK_CHANNELS_LAST;
    const yk_image image = yk_image_of(from_last ? from : to);
    const int64_t pixels = image.h * image.w, size = pixels * image.c;
    const float *x = operands->inputs[0];
    float *y = operands->outputs[0];
    if (from->layout == to->layout || image.c == 1) {
        memcpy(y, x, yk_type_bytes(to));
        return YK_OK;
    }
#pragma omp parallel for if (image.n * size >= YK_PARALLEL_THRESHOLD)
    for (int64_t n = 0; n < image.n; n++)
        transpose(x + n * size, y + n * size, from_last ? pixels : image.c,
                  from_last ? image.c : pixels);
    return YK_OK;
}

/* Scales `planes` runs of `count` bytes, and interleaves them. Plane c has scale c * `step`. */
INLINE void interleave(const uint8_t *restrict x, float *restrict y, int64_t count, int64_t planes,
                       const float *restrict scales, const float *restrict shifts, int64_t step) {
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
#pragma GCC unroll 3
        for (int64_t c = 0; c < planes; c++)
            y[i * planes + c] = (float)x[c * count + i] * scales[c * step] + shifts[c * step];
}

/* The common numbers of planes are constants, so that their loops are vectorised. */
static yk_status scale_bytes(const yk_cpu_kernel *kernel, const yk_operands *operands,
                             yk_error *err) {
    const yk_type *to = &kernel->kernel.desc.outputs[0];
    const yk_byte_scaling *s = &kernel->kernel.desc.attributes.scaling;
    const int64_t samples = kernel->kernel.desc.inputs[0].shape.dims[0];
    const int64_t size = output_elements(kernel) / samples, run = size / s->channels;
    const int64_t planes = to->layout == YK_CHANNELS_LAST ? yk_image_of(to).c : 1;
#pragma omp parallel for if (samples * size >= YK_PARALLEL_THRESHOLD)
    for (int64_t n = 0; n < samples; n++) {
        const uint8_t *x = (const uint8_t *)operands->inputs[0] + n * size;
        float *y = (float *)operands->outputs[0] + n * size;
        if (planes == 3) interleave(x, y, size / 3, 3, s->scales, s->shifts, s->channels > 1);
        else if (planes > 1)
            interleave(x, y, size / planes, planes, s->scales, s->shifts, s->channels > 1);
        else
            for (int c = 0; c < s->channels; c++)
                interleave(x + c * run, y + c * run, run, 1, s->scales + c, s->shifts + c, 0);
    }
    return YK_OK;
}

YK_CPU_FAMILY(YK_FOR_ISA(yk_cpu_pointwise), {.op = YK_OP_ADD, .run = add},
              {.op = YK_OP_ACTIVATE, .run = activate},
              {.op = YK_OP_ACTIVATE_BACKWARD, .run = activate},
              {.op = YK_OP_DROPOUT, .run = dropout}, {.op = YK_OP_COLUMN_SUM, .run = column_sum},
              {.op = YK_OP_REORDER, .run = reorder}, {.op = YK_OP_SCALE_BYTES, .run = scale_bytes});
