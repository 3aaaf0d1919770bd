/* Operators that do little more than move memory. The compiler vectorises them. */
#include <string.h>
#include <xmmintrin.h>

#include "base/arithmetic.h"
#include "kernels/cpu/ops.h"
#include "kernels/dropout.h"

static int64_t output_elements(const yk_cpu_kernel *kernel) {
    return (int64_t)yk_shape_elements(&kernel->kernel.desc.outputs[0].shape);
}

static yk_status add(const yk_cpu_kernel *kernel, const yk_operands *operands, yk_error *err) {
    const int64_t count = output_elements(kernel);
    const float *a = operands->inputs[0], *b = operands->inputs[1];
    float *sum = operands->outputs[0];
#pragma omp parallel for simd if (parallel : count >= YK_WORTH_THREADS)
    for (int64_t i = 0; i < count; i++) sum[i] = a[i] + b[i];
    return YK_OK;
}

static yk_status relu(const yk_cpu_kernel *kernel, const yk_operands *operands, yk_error *err) {
    const int64_t count = output_elements(kernel);
    const float *x = operands->inputs[0];
    float *y = operands->outputs[0];
#pragma omp parallel for simd if (parallel : count >= YK_WORTH_THREADS)
    for (int64_t i = 0; i < count; i++) y[i] = x[i] < 0 ? 0 : x[i];
    return YK_OK;
}

static yk_status relu_backward(const yk_cpu_kernel *kernel, const yk_operands *operands,
                               yk_error *err) {
    const int64_t count = output_elements(kernel);
    const float *dy = operands->inputs[0], *y = operands->inputs[1];
    float *dx = operands->outputs[0];
#pragma omp parallel for simd if (parallel : count >= YK_WORTH_THREADS)
    for (int64_t i = 0; i < count; i++) {
        const float passed = dy[i]; /* Loaded either way, so that this is a select. */
        dx[i] = y[i] <= 0 ? 0 : passed;
    }
    return YK_OK;
}

static yk_status dropout(const yk_cpu_kernel *kernel, const yk_operands *operands, yk_error *err) {
    const yk_attributes attributes = kernel->kernel.desc.attributes;
    const int64_t *dims = kernel->kernel.desc.inputs[0].shape.dims;
    const int64_t samples = dims[0], features = dims[1];
    const float *x = operands->inputs[0];
    const uint64_t *keys = operands->inputs[1];
    float *y = operands->outputs[0];
#pragma omp parallel for if (samples * features >= YK_WORTH_THREADS)
    for (int64_t n = 0; n < samples; n++)
        for (int64_t f = 0, at = n * features; f < features; f++, at++)
            y[at] = x[at] * yk_dropout_factor(&attributes, keys[n], (uint64_t)f);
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

/* Between the two layouts, each sample is a matrix of channels by pixels, transposed. */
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
#pragma omp parallel for if (image.n * size >= YK_WORTH_THREADS)
    for (int64_t n = 0; n < image.n; n++)
        transpose(x + n * size, y + n * size, from_last ? pixels : image.c,
                  from_last ? image.c : pixels);
    return YK_OK;
}

YK_CPU_FAMILY(YK_FOR_ISA(yk_cpu_pointwise), {.op = YK_OP_ADD, .run = add},
              {.op = YK_OP_RELU, .run = relu}, {.op = YK_OP_RELU_BACKWARD, .run = relu_backward},
              {.op = YK_OP_DROPOUT, .run = dropout}, {.op = YK_OP_COLUMN_SUM, .run = column_sum},
              {.op = YK_OP_REORDER, .run = reorder});
