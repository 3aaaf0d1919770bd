/* Operators that take each element by itself. */
#include "kernels/cuda/map.cuh"
#include "kernels/dropout.h"

using namespace yk;

namespace {

struct add {
    __device__ float operator()(float a, float b) const { return a + b; }
};

struct relu {
    __device__ float operator()(float x) const { return x < 0 ? 0 : x; } /* NaN passes through. */
};

struct relu_backward {
    __device__ float operator()(float dy, float y) const { return y <= 0 ? 0 : dy; }
};

template <typename Function, int... INPUTS>
cudaError_t map_inputs(const yk_kernel_desc *desc, const yk_operands *operands,
                       cudaStream_t stream) {
    return with_type(desc->outputs[0].dtype, [&](auto type) {
        using T = decltype(type);
        return map(stream, Function(), elements(desc->outputs[0]), output<T>(operands, 0),
                   input<T>(operands, INPUTS)...);
    });
}

template <typename T>
__global__ void dropout(yk_attributes attributes, unsigned count, unsigned features, const T *x,
                        const uint64_t *keys, T *y) {
    const unsigned i = thread_index();
    if (i >= count) return;
    const float factor = yk_dropout_factor(&attributes, keys[i / features], i % features);
    y[i] = static_cast<T>(factor * static_cast<float>(x[i]));
}

template <typename T>
__global__ void fill_rows(unsigned count, unsigned columns, const float *row, T *matrix) {
    const unsigned i = thread_index();
    if (i < count) matrix[i] = static_cast<T>(row[i % columns]);
}

} // namespace

cudaError_t yk_cuda_add(const yk_kernel_desc *desc, const yk_operands *operands,
                        cudaStream_t stream) {
    return map_inputs<add, 0, 1>(desc, operands, stream);
}

cudaError_t yk_cuda_relu(const yk_kernel_desc *desc, const yk_operands *operands,
                         cudaStream_t stream) {
    return map_inputs<relu, 0>(desc, operands, stream);
}

cudaError_t yk_cuda_relu_backward(const yk_kernel_desc *desc, const yk_operands *operands,
                                  cudaStream_t stream) {
    return map_inputs<relu_backward, 0, 1>(desc, operands, stream);
}

cudaError_t yk_cuda_dropout(const yk_kernel_desc *desc, const yk_operands *operands,
                            cudaStream_t stream) {
    const yk_type &x = desc->inputs[0];
    return with_type(x.dtype, [&](auto type) {
        using T = decltype(type);
        return launch(thread_for_each(elements(x), stream), dropout<T>, desc->attributes,
                      elements(x), dim(x, 1), input<T>(operands, 0), input<uint64_t>(operands, 1),
                      output<T>(operands, 0));
    });
}

cudaError_t yk_cuda_fill_rows(const yk_type *type, void *matrix, const float *row,
                              cudaStream_t stream) {
    return with_type(type->dtype, [&](auto element) {
        using T = decltype(element);
        return launch(thread_for_each(elements(*type), stream), fill_rows<T>, elements(*type),
                      dim(*type, 1), row, static_cast<T *>(matrix));
    });
}
