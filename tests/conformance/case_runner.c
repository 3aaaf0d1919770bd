#include "tests/conformance/case_runner.h"

#include "kernels/reference/kernel_check.h"
#include "tests/conformance/operands.h"

typedef struct {
    yk_backend *backend;
    const conformance_case *c;
    yk_precision precision;
    yk_kernel *kernel;
} case_run;

static double element(const void *context, int input, size_t index) {
    const case_run *run = context;
    return conformance_element(run->c, run->precision, input, index);
}

static yk_status launch(const void *context, const yk_operands *operands, yk_error *err) {
    const case_run *run = context;
    return run->backend->call->launch(run->backend, run->kernel, operands, err);
}

static yk_status check_case(yk_backend *backend, const conformance_case *c, yk_precision precision,
                            yk_error *err) {
    case_run run = {backend, c, .precision = precision};
    yk_kernel_check check = {conformance_describe(c, precision), .context = &run,
                             .element = element, .launch = launch};
    for (int i = 0; i < check.desc.output_count; i++)
        check.tolerances[i] =
            conformance_tolerance(c, precision, check.desc.outputs[i].dtype, !backend->is_host);
    YK_TRY(backend->call->prepare(backend, &check.desc, &run.kernel, err));
    check.workspace_bytes = run.kernel->workspace_bytes;
    const yk_status status = yk_kernel_check_run(backend, &check, err);
    backend->call->discard(backend, run.kernel);
    return status;
}

yk_status conformance_check_from(yk_backend *backend, yk_precision precision, size_t *next,
                                 yk_error *err) {
    while (*next < conformance_case_count) {
        const conformance_case *c = &conformance_cases[(*next)++];
        YK_TRY(yk_error_wrap(err, check_case(backend, c, precision, err), "%s in %s on %s", c->name,
                             yk_precision_name(precision), backend->description.text));
    }
    return YK_OK;
}

yk_status conformance_check(yk_backend *backend, yk_precision precision, yk_error *err) {
    return conformance_check_from(backend, precision, &(size_t){0}, err);
}
