#include "kernels/cuda/self_test.h"

#include <string.h>

#include "base/memory.h"
#include "kernels/cuda/algorithm_cache.h"
#include "kernels/cuda/self_test_problem.h"
#include "kernels/reference/kernel_check.h"

/* The subject of the cache's note that an optimized kernel has broken a card. */
static const char optimized_kernels[] = "optimized kernels";

/* Two problems with the same description run the same code on the same shapes. */
typedef struct {
    char text[256];
} description;

struct yk_self_test {
    yk_cuda_device *device;
    void (*log)(const char *format, ...) YK_PRINTF(1);
    yk_path cache;
    bool is_on;
    yk_own_kernel choices[YK_OP_COUNT];
    description *passed;
    size_t passed_count, passed_capacity;
};

typedef struct {
    yk_cuda_device *device;
    yk_kernel_desc problem;
    yk_own_kernel kernel;
    bool *has_launched;
} attempt;

yk_status yk_self_test_create(yk_cuda_device *device, const yk_tuning_config *config,
                              const yk_path *cache, yk_self_test **out, yk_error *err) {
    YK_TRY(YK_NEW(*out, 1, err));
    **out =
        (yk_self_test){device, config->log, *cache, .is_on = config->kernels == YK_KERNELS_TESTED};
    const bool has_faulted =
        (*out)->is_on && yk_algorithm_cache_has_fault(cache->text, optimized_kernels);
    if (has_faulted)
        config->log("warning: cuda:%d: using plain kernels, which are slower, since a card of this "
                    "kind failed while testing the optimized ones; delete %s to test them again",
                    device->ordinal, cache->text);
    if (has_faulted || config->kernels == YK_KERNELS_PLAIN)
        for (yk_op op = 0; op < YK_OP_COUNT; op++) (*out)->choices[op] = YK_PLAIN_KERNEL;
    return YK_OK;
}

void yk_self_test_destroy(yk_self_test *test) {
    if (test != NULL) yk_free(test->passed);
    yk_free(test);
}

static description describe(const yk_kernel_desc *problem, yk_own_kernel kernel) {
    const yk_attributes *attributes = &problem->attributes;
    description d = {""};
    YK_APPEND(d.text, "the %s kernel for %s of %s",
              kernel == YK_PLAIN_KERNEL ? "plain" : "optimized", yk_op_name(problem->op),
              yk_dtype_name(problem->inputs[0].dtype));
    for (int i = 0; i < problem->input_count; i++)
        YK_APPEND(d.text, " %s", yk_shape_string(&problem->inputs[i].shape).text);
    YK_APPEND(d.text, " to %s %s", yk_dtype_name(problem->outputs[0].dtype),
              yk_shape_string(&problem->outputs[0].shape).text);
    if (attributes->activation != YK_IDENTITY)
        YK_APPEND(d.text, ", %s", yk_activation_name(attributes->activation));
    if (attributes->norm.fixed) YK_APPEND(d.text, ", fixed statistics");
    if (attributes->dropout.whole) YK_APPEND(d.text, ", whole samples");
    return d;
}

static double element(const void *context, int input, size_t index) {
    return yk_self_test_element(&((const attempt *)context)->problem, input, index);
}

/* A refusal is no failure of the GPU. If it came from one, the wait that follows will say so. */
static yk_status launch(const void *context, const yk_operands *operands, yk_error *err) {
    const attempt *a = context;
    YK_TRY(yk_cuda_device_enter(a->device, err));
    *a->has_launched = true;
    const cudaError_t result =
        yk_own_kernel_launch(a->kernel, &a->problem, operands, a->device->streams[YK_COMPUTE]);
    if (result == cudaSuccess || result == cudaErrorMemoryAllocation)
        return yk_cuda_device_check_cuda(a->device, result, "launching a kernel", err);
    cudaGetLastError();
    return yk_fail(err, YK_JOB_FAILED, "", "CUDA refused to launch it: %s (CUDA error %d)",
                   cudaGetErrorString(result), (int)result);
}

/* Two roundings to the output's type, and the error of a long sum in F32. */
static double tolerance_of(yk_dtype dtype) {
    return (dtype == YK_BF16 ? 0x1p-7 : dtype == YK_F16 ? 0x1p-10 : 0) + 0x1p-14;
}

/* A GPU that a kernel has broken takes this process with it, so the note is for the next one. */
static void note_fault(const yk_self_test *test, const description *kernel, yk_error *err) {
    if (yk_algorithm_cache_note_fault(test->cache.text, optimized_kernels, kernel->text))
        yk_error_set_remedy(err, "start the worker again, and it will use plain kernels");
    else yk_error_set_remedy(err, "set YOKE_CUDA_KERNELS=plain, and start the worker again");
}

/* Returns YK_JOB_FAILED if the kernel must not be used, but the GPU still can be. */
static yk_status run(yk_self_test *test, const yk_kernel_desc *problem, yk_own_kernel kernel,
                     yk_error *err) {
    const description d = describe(problem, kernel);
    for (size_t i = 0; i < test->passed_count; i++)
        if (strcmp(test->passed[i].text, d.text) == 0) return YK_OK;
    bool has_launched = false;
    yk_kernel_check check = {*problem, yk_own_kernel_workspace_bytes(kernel, problem),
                             .context = &(attempt){test->device, *problem, kernel, &has_launched},
                             .element = element, .launch = launch};
    for (int i = 0; i < problem->output_count; i++)
        check.tolerances[i] = tolerance_of(problem->outputs[i].dtype);
    const yk_status status = yk_kernel_check_run(&test->device->backend, &check, err);
    if (status == YK_SYSTEM && has_launched && kernel == YK_OPTIMIZED_KERNEL)
        note_fault(test, &d, err);
    YK_TRY(yk_error_wrap(err, status, "testing %s", d.text));
    YK_TRY(yk_grow(&test->passed, sizeof d, test->passed_count, &test->passed_capacity, err));
    test->passed[test->passed_count++] = d;
    return YK_OK;
}

yk_status yk_self_test_choose(yk_cuda_device *device, const yk_kernel_desc *desc,
                              yk_own_kernel *out, yk_error *err) {
    yk_self_test *test = device->self_test;
    *out = test != NULL ? test->choices[desc->op] : YK_OPTIMIZED_KERNEL;
    if (test == NULL || !test->is_on) return YK_OK;
    const yk_kernel_desc problem = yk_self_test_problem(desc);
    yk_own_kernel *choice = &test->choices[desc->op];
    yk_status status = run(test, &problem, *choice, err);
    if (status == YK_JOB_FAILED && *choice == YK_OPTIMIZED_KERNEL) {
        test->log("warning: cuda:%d: using plain kernels for %s, which are slower: %s",
                  device->ordinal, yk_op_name(desc->op), err->cause);
        *choice = YK_PLAIN_KERNEL;
        status = run(test, &problem, *choice, err);
    }
    *out = *choice;
    if (status != YK_JOB_FAILED) return status;
    yk_error_set_remedy(err, "leave the card out of --device, and run yoke-gpu-check on it");
    return yk_cuda_device_fail(device, YK_SYSTEM, err);
}
