/* This kernel changes a tensor's layout and its type in one pass over memory. */
#include "kernels/cuda/device.cuh"

using namespace yk;

namespace {

/* Each plane of `from` is a matrix of `rows` by `columns`. One of the two is always small, so the
 * cache absorbs the strided reads, and a tile in shared memory would be mostly empty. */
template <typename To, typename From>
__global__ void transpose(unsigned count, unsigned rows, unsigned columns, const From *from,
                          To *to) {
    const unsigned i = thread_index();
    if (i >= count) return;
    const unsigned within = i % (rows * columns), row = within % rows, column = within / rows;
    to[i] = static_cast<To>(static_cast<float>(from[i - within + row * columns + column]));
}

/* Between equal layouts, each element is a plane of its own. */
template <typename To, typename From>
cudaError_t convert(const yk_type &to_type, To *to, const yk_type &from_type, const From *from,
                    cudaStream_t stream) {
    const unsigned count = elements(to_type);
    const bool is_packing = to_type.layout == YK_CHANNELS_LAST;
    const image images = to_type.layout == from_type.layout
                             ? image{count, 1, 1, 1}
                             : image_of(is_packing ? to_type : from_type);
    const unsigned pixels = images.h * images.w;
    return launch(thread_for_each(count, stream), transpose<To, From>, count,
                  is_packing ? images.c : pixels, is_packing ? pixels : images.c, from, to);
}

} // namespace

cudaError_t yk_cuda_convert(const yk_type *to_type, void *to, const yk_type *from_type,
                            const void *from, cudaStream_t stream) {
    YK_ASSERT(to_type->layout == YK_ROW_MAJOR || from_type->layout == YK_ROW_MAJOR ||
              yk_shape_equal(&to_type->shape, &from_type->shape));
    return with_type(to_type->dtype, [&](auto to_element) {
        using To = decltype(to_element);
        return with_type(from_type->dtype, [&](auto from_element) {
            using From = decltype(from_element);
            return convert(*to_type, static_cast<To *>(to), *from_type,
                           static_cast<const From *>(from), stream);
        });
    });
}

cudaError_t yk_cuda_reorder(const yk_kernel_desc *desc, const yk_operands *operands,
                            cudaStream_t stream) {
    return yk_cuda_convert(desc->outputs, operands->outputs[0], desc->inputs, operands->inputs[0],
                           stream);
}
