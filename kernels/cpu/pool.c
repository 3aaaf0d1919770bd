/* This file has the CPU's max pool operators. Most pools that follow BatchNorm are fused into
 * batch_norm.c instead. */
#include "kernels/cpu/max_pool.h"
#include "kernels/cpu/ops.h"

static sample_pool pool_of(const yk_kernel_desc *desc, yk_image in, const float *x, int64_t n) {
    const yk_window window = desc->attributes.window;
    return (sample_pool){in, yk_image_under(in, window), window, .x = x + yk_image_at(in, n, 0, 0)};
}

static yk_status forward(const yk_cpu_kernel *kernel, const yk_operands *operands, yk_error *err) {
    const yk_kernel_desc *desc = &kernel->kernel.desc;
    const yk_image in = yk_image_of(&desc->inputs[0]);
#pragma omp parallel for
    for (int64_t n = 0; n < in.n; n++) {
        const sample_pool s = pool_of(desc, in, operands->inputs[0], n);
        pool_sample(s, (float *)operands->outputs[0] + yk_image_at(s.out, n, 0, 0));
    }
    return YK_OK;
}

static yk_status backward(const yk_cpu_kernel *kernel, const yk_operands *operands, yk_error *err) {
    const yk_kernel_desc *desc = &kernel->kernel.desc;
    const yk_image in = yk_image_of(&desc->inputs[1]);
#pragma omp parallel for
    for (int64_t n = 0; n < in.n; n++) {
        const sample_pool s = pool_of(desc, in, operands->inputs[1], n);
        unpool_sample(s, (const float *)operands->inputs[0] + yk_image_at(s.out, n, 0, 0),
                      (float *)operands->outputs[0] + yk_image_at(in, n, 0, 0));
    }
    return YK_OK;
}

YK_CPU_FAMILY(YK_FOR_ISA(yk_cpu_pool), {.op = YK_OP_MAX_POOL, .run = forward},
              {.op = YK_OP_MAX_POOL_BACKWARD, .run = backward});
