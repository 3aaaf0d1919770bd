/* The plain kernels stand in for optimized kernels that fail their self-test. They depend on as
 * little of a GPU as a kernel can: a thread loads one element at a time, and no thread waits for
 * another or shares memory with it. This header has the two shapes that they all take, `for_each`
 * and `sum_columns`. */
#pragma once

#include <algorithm>
#include <cmath>

#include "kernels/cuda/device.cuh"

namespace yk::plain {

/* An operand of any float type. */
struct tensor {
    void *at; /* NULL for an optional input that is absent, which reads as zeros. */
    yk_dtype dtype;

    __device__ float operator[](unsigned i) const {
        if (at == nullptr) return 0;
        if (dtype == YK_BF16) return static_cast<float>(static_cast<__nv_bfloat16 *>(at)[i]);
        if (dtype == YK_F16) return static_cast<float>(static_cast<__half *>(at)[i]);
        return static_cast<float *>(at)[i];
    }

    __device__ void set(unsigned i, float value) const {
        if (dtype == YK_BF16) static_cast<__nv_bfloat16 *>(at)[i] = __nv_bfloat16(value);
        else if (dtype == YK_F16) static_cast<__half *>(at)[i] = __half(value);
        else static_cast<float *>(at)[i] = value;
    }
};

inline tensor input_of(const yk_kernel_desc *desc, const yk_operands *operands, int index) {
    if (index >= desc->input_count) return {nullptr, YK_F32};
    return {const_cast<void *>(operands->inputs[index]), desc->inputs[index].dtype};
}

inline tensor output_of(const yk_kernel_desc *desc, const yk_operands *operands) {
    return {operands->outputs[0], desc->outputs[0].dtype};
}

template <typename Body> __global__ void for_each_kernel(unsigned count, Body body) {
    if (thread_index() < count) body(thread_index());
}

/* Calls `body(i)` for each i below `count`, in a thread of its own. */
template <typename Body> cudaError_t for_each(unsigned count, cudaStream_t stream, Body body) {
    return launch(thread_for_each(count, stream), for_each_kernel<Body>, count, body);
}

/* Matrices whose columns are to be summed. The rows are divided into parts: one launch sums each
 * part, and a second adds up the parts. */
struct matrices {
    unsigned count, rows, columns, parts;

    __host__ __device__ unsigned sums() const { return count * columns; }
    __host__ __device__ unsigned partial_sums() const { return parts * sums(); }
    __device__ unsigned index(unsigned matrix, unsigned row, unsigned column) const {
        return (matrix * rows + row) * columns + column;
    }
    size_t workspace_bytes() const { return sizeof(float) * partial_sums(); }
};

/* The parts number the square root of the rows, which keeps both sums short, unless fewer already
 * fill a GPU. */
inline matrices matrices_of(unsigned count, unsigned rows, unsigned columns) {
    constexpr unsigned ENOUGH_THREADS = 1 << 20;
    return {count, rows, columns,
            std::min(unsigned(std::sqrt(rows)), divide_up(ENOUGH_THREADS, count * columns))};
}

template <typename Term> __global__ void sum_parts(matrices m, Term term, float *partials) {
    const unsigned i = thread_index(), matrix = i % m.sums() / m.columns, column = i % m.columns;
    if (i >= m.partial_sums()) return;
    float sum = 0;
    for (unsigned row = i / m.sums(); row < m.rows; row += m.parts)
        sum += term(matrix, row, column);
    partials[i] = sum;
}

template <typename Finish>
__global__ void add_up_parts(matrices m, const float *partials, Finish finish) {
    const unsigned i = thread_index();
    if (i >= m.sums()) return;
    double sum = 0;
    for (unsigned part = 0; part < m.parts; part++) sum += partials[part * m.sums() + i];
    finish(i, float(sum));
}

/* Sums `term(matrix, row, column)` over the rows. Then calls `finish(i, sum)` for each sum, where i
 * is matrix * columns + column. */
template <typename Term, typename Finish>
cudaError_t sum_columns(matrices m, void *workspace, cudaStream_t stream, Term term,
                        Finish finish) {
    float *const partials = static_cast<float *>(workspace);
    CUDA_TRY(launch(thread_for_each(m.partial_sums(), stream), sum_parts<Term>, m, term, partials));
    return launch(thread_for_each(m.sums(), stream), add_up_parts<Finish>, m, partials, finish);
}

} // namespace yk::plain
