#include "kernels/cuda/self_test.h"

#include <string.h>

#include "base/memory.h"
#include "kernels/cuda/fault_notes.h"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/self_test_problem.h"
#include "kernels/cuda/trial.h"
#include "kernels/reference/kernel_check.h"

/* It names a test in messages. Tests with the same description run the same code. */
typedef struct {
    char text[256];
} description;

struct yk_self_test {
    yk_tuning_config config;
    yk_error note; /* From fault_notes.h. */
    bool has_note, has_mentioned_note;
    bool has_failed[YK_OP_COUNT]; /* One of the operator's optimized kernels has. */
    description *passed;
    size_t passed_count, passed_capacity;
};

yk_status yk_self_test_create(const yk_cuda_device *device, const yk_tuning_config *config,
                              yk_self_test **out, yk_error *err) {
    YK_TRY(YK_NEW(*out, 1, err));
    (*out)->config = *config;
    (*out)->has_note = yk_fault_note_find(device, YK_TRYING_OPTIMIZED_KERNELS, &(*out)->note);
    return YK_OK;
}

void yk_self_test_destroy(yk_self_test *test) {
    if (test != NULL) yk_free(test->passed);
    yk_free(test);
}

static void append_type(description *d, const yk_type *type) {
    YK_APPEND(d->text, " %s%s%s", yk_dtype_name(type->dtype), yk_shape_string(&type->shape).text,
              type->layout == YK_CHANNELS_LAST ? " NHWC" : "");
}

static description describe(const yk_kernel_desc *problem, yk_kernel_variant variant) {
    const yk_attributes *attributes = &problem->attributes;
    description d = {""};
    if (yk_has_kernel_variants(problem->op))
        YK_APPEND(d.text, "the %s kernel for ", variant == YK_PLAIN_KERNEL ? "plain" : "optimized");
    YK_APPEND(d.text, "%s of", yk_op_name(problem->op));
    for (int i = 0; i < problem->input_count; i++) append_type(&d, &problem->inputs[i]);
    YK_APPEND(d.text, " to");
    append_type(&d, &problem->outputs[0]);
    if (attributes->activation != YK_IDENTITY)
        YK_APPEND(d.text, ", %s", yk_activation_name(attributes->activation));
    if (attributes->transpose_a) YK_APPEND(d.text, ", a transposed");
    if (attributes->transpose_b) YK_APPEND(d.text, ", b transposed");
    if (attributes->norm.fixed) YK_APPEND(d.text, ", fixed statistics");
    if (attributes->dropout.whole) YK_APPEND(d.text, ", whole samples");
    return d;
}

typedef struct {
    yk_cuda_device *device;
    yk_kernel *kernel;
} prepared_problem;

static double element(const void *context, int input, size_t index) {
    return yk_self_test_element(&((const prepared_problem *)context)->kernel->desc, input, index);
}

/* The backend takes a refused launch for a permanent failure, which is undone here. If the GPU has
 * really failed, the wait that follows fails too. */
static yk_status launch(const void *context, const yk_operands *operands, yk_error *err) {
    const prepared_problem *p = context;
    const yk_status status = yk_cuda_launch(&p->device->backend, p->kernel, operands, err);
    p->device->status = YK_OK;
    return status == YK_SYSTEM ? YK_JOB_FAILED : status;
}

/* Our kernels may be off by two roundings to the output's type, and by the error of a long sum in
 * F32. NVIDIA's libraries get the same tolerance as in a trial. */
static double tolerance_of(const yk_kernel_desc *problem, yk_dtype dtype) {
    const double roundings = dtype == YK_BF16 ? 0x1p-7 : dtype == YK_F16 ? 0x1p-10 : 0;
    return roundings +
           (yk_has_kernel_variants(problem->op) ? 0x1p-14 : yk_trial_tolerance(problem));
}

static yk_status compare(yk_cuda_device *device, const yk_kernel_desc *problem,
                         yk_kernel_variant variant, yk_error *err) {
    prepared_problem prepared = {.device = device};
    YK_TRY(yk_cuda_prepare(device, problem, variant, &prepared.kernel, err));
    yk_kernel_check check = {*problem, prepared.kernel->workspace_bytes, .context = &prepared,
                             .element = element, .launch = launch};
    for (int i = 0; i < problem->output_count; i++)
        check.tolerances[i] = tolerance_of(problem, problem->outputs[i].dtype);
    const yk_status status = yk_kernel_check_run(&device->backend, &check, err);
    yk_cuda_discard(&device->backend, prepared.kernel);
    return status;
}

/* Returns YK_JOB_FAILED if the kernel must not be used, but the GPU still works. */
static yk_status run_once(yk_cuda_device *device, const yk_kernel_desc *problem,
                          yk_kernel_variant variant, yk_error *err) {
    yk_self_test *test = device->self_test;
    const description d = describe(problem, variant);
    for (size_t i = 0; i < test->passed_count; i++)
        if (strcmp(test->passed[i].text, d.text) == 0) return YK_OK;
    YK_TRY(yk_error_wrap(err, compare(device, problem, variant, err), "testing %s", d.text));
    YK_TRY(yk_grow(&test->passed, sizeof d, test->passed_count, &test->passed_capacity, err));
    test->passed[test->passed_count++] = d;
    return YK_OK;
}

/* Plain kernels add in another order, so a worker that fell back to them by itself would not give
 * the same bits as the job's other workers and runs. `err` holds the reason on entry. */
static yk_status announce_fallback(const yk_cuda_device *device, const yk_kernel_desc *problem,
                                   const char *scope, yk_error *err) {
    if (problem->limits.deterministic) {
        yk_error_set_remedy(err, "set YOKE_CUDA_KERNELS=plain for all of the job's workers");
        return yk_error_wrap(err, YK_SYSTEM,
                             "cuda:%d needs plain kernels, which would change the bits of a "
                             "`reproducible` job",
                             device->ordinal);
    }
    device->self_test->config.log(
        "warning: cuda:%d: using plain kernels for %s, which are slower: %s", device->ordinal,
        scope, err->cause);
    return YK_OK;
}

static yk_status mention_note(yk_cuda_device *device, const yk_kernel_desc *problem,
                              yk_error *err) {
    yk_self_test *test = device->self_test;
    if (test->has_mentioned_note) return YK_OK;
    *err = test->note;
    YK_TRY(announce_fallback(device, problem, "every operator", err));
    test->has_mentioned_note = true;
    return YK_OK;
}

static yk_status choose_variant(yk_cuda_device *device, const yk_kernel_desc *problem,
                                yk_kernel_variant *out, yk_error *err) {
    yk_self_test *test = device->self_test;
    *out = YK_PLAIN_KERNEL;
    if (test->has_note) return mention_note(device, problem, err);
    if (test->has_failed[problem->op]) return YK_OK;
    const yk_status status = run_once(device, problem, YK_OPTIMIZED_KERNEL, err);
    if (status == YK_OK) *out = YK_OPTIMIZED_KERNEL;
    else yk_fault_note_leave(device, YK_TRYING_OPTIMIZED_KERNELS, err);
    if (status != YK_JOB_FAILED) return status;
    YK_TRY(announce_fallback(device, problem, yk_op_name(problem->op), err));
    test->has_failed[problem->op] = true;
    return YK_OK;
}

static yk_status test_operator(yk_cuda_device *device, const yk_kernel_desc *desc,
                               yk_kernel_variant *variant, yk_error *err) {
    const yk_kernel_desc problem = yk_self_test_problem(desc);
    if (yk_has_kernel_variants(desc->op)) YK_TRY(choose_variant(device, &problem, variant, err));
    const yk_status status = run_once(device, &problem, *variant, err);
    if (status != YK_JOB_FAILED) return status;
    if (err->remedy[0] == '\0')
        yk_error_set_remedy(err, "leave the card out of --device, and run yoke-gpu-check on it");
    YK_APPEND(err->remedy, "; if yoke-gpu-check finds the card conformant, "
                           "YOKE_CUDA_KERNELS=optimized skips this test");
    return yk_cuda_device_fail(device, YK_SYSTEM, err);
}

yk_status yk_self_test_and_prepare(yk_backend *backend, const yk_kernel_desc *desc, yk_kernel **out,
                                   yk_error *err) {
    yk_cuda_device *device = (yk_cuda_device *)backend;
    const yk_kernel_policy policy =
        device->self_test != NULL ? device->self_test->config.kernels : YK_KERNELS_OPTIMIZED;
    const bool is_plain = policy == YK_KERNELS_PLAIN && yk_has_kernel_variants(desc->op);
    yk_kernel_variant variant = is_plain ? YK_PLAIN_KERNEL : YK_OPTIMIZED_KERNEL;
    YK_TRY(yk_cuda_device_enter(device, err));
    if (policy == YK_KERNELS_TESTED) YK_TRY(test_operator(device, desc, &variant, err));
    return yk_cuda_prepare(device, desc, variant, out, err);
}
