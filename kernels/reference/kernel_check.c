#include "kernels/reference/kernel_check.h"

#include <math.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/memory.h"
#include "kernels/reference/formulas.h"

enum { GUARD_BYTES = YK_ALIGNMENT, POISON = 0xff };

/* The operands are numbered: the inputs, the outputs and then the workspace. */
enum { OUTPUTS = YK_MAX_INPUTS, WORKSPACE = OUTPUTS + YK_MAX_OUTPUTS, OPERAND_COUNT };

/* The places of the operands in one piece of memory. */
typedef struct {
    size_t offsets[OPERAND_COUNT], sizes[OPERAND_COUNT], total_bytes;
} placement;

typedef struct {
    yk_backend *backend;
    const yk_kernel_check *check;
    yk_kernel_desc in_f32; /* As the formula takes it. */
    placement kernel, formula;
    char *formula_memory;
    yk_span before, device, after; /* The kernel's memory, and copies on the host. */
} check_run;

#define CALL(r, slot, ...) (r)->backend->call->slot((r)->backend, __VA_ARGS__)

static yk_kernel_desc widen(yk_kernel_desc desc) {
    for (int i = 0; i < desc.input_count; i++)
        if (yk_dtype_is_float(desc.inputs[i].dtype)) desc.inputs[i].dtype = YK_F32;
    for (int i = 0; i < desc.output_count; i++) desc.outputs[i].dtype = YK_F32;
    return desc;
}

static placement place(const yk_kernel_desc *desc, size_t workspace_bytes) {
    placement p = {.sizes[WORKSPACE] = workspace_bytes, .total_bytes = GUARD_BYTES};
    for (int i = 0; i < desc->input_count; i++) p.sizes[i] = yk_type_bytes(&desc->inputs[i]);
    for (int i = 0; i < desc->output_count; i++)
        p.sizes[OUTPUTS + i] = yk_type_bytes(&desc->outputs[i]);
    for (int i = 0; i < OPERAND_COUNT; i++) {
        p.offsets[i] = p.total_bytes;
        p.total_bytes += yk_round_up(p.sizes[i], YK_ALIGNMENT) + GUARD_BYTES;
    }
    return p;
}

static yk_operands operands_in(char *memory, const placement *p, const yk_kernel_desc *desc) {
    yk_operands operands = {.workspace = memory + p->offsets[WORKSPACE]};
    for (int i = 0; i < desc->input_count; i++) operands.inputs[i] = memory + p->offsets[i];
    for (int i = 0; i < desc->output_count; i++)
        operands.outputs[i] = memory + p->offsets[OUTPUTS + i];
    return operands;
}

/* An F16 `value` must be zero or a normal number. */
static void store_exactly(double value, yk_dtype dtype, void *into, size_t i) {
    const union {
        float number;
        uint32_t bits;
    } single = {(float)value};
    const uint32_t sign = single.bits >> 16 & 0x8000, magnitude = single.bits & 0x7fffffff;
    const uint32_t rebiased = magnitude == 0 ? 0 : (magnitude >> 13) - ((127 - 15) << 10);
    switch (dtype) {
    case YK_F32: ((float *)into)[i] = single.number; break;
    case YK_BF16: ((uint16_t *)into)[i] = (uint16_t)(single.bits >> 16); break;
    case YK_F16: ((uint16_t *)into)[i] = (uint16_t)(sign | rebiased); break;
    case YK_U8: ((uint8_t *)into)[i] = (uint8_t)value; break;
    case YK_I32: ((int32_t *)into)[i] = (int32_t)value; break;
    default: YK_ASSERT(dtype == YK_U64); ((uint64_t *)into)[i] = (uint64_t)value;
    }
}

/* A formula reads filters in PyTorch's order, whatever layout the kernel has them in. */
static bool is_filters(yk_op op, int input) {
    return input == 1 && (op == YK_OP_CONV || op == YK_OP_CONV_BACKWARD_DATA ||
                          op == YK_OP_DEPTHWISE || op == YK_OP_DEPTHWISE_BACKWARD_DATA);
}

static void fill_inputs(const check_run *r) {
    const yk_kernel_check *check = r->check;
    memset(r->before.at, POISON, r->before.size_bytes);
    for (int input = 0; input < check->desc.input_count; input++) {
        const yk_type *type = &check->desc.inputs[input];
        for (size_t i = 0, count = yk_shape_elements(&type->shape); i < count; i++) {
            const double value = check->element(check->context, input, i);
            const size_t at =
                is_filters(check->desc.op, input) ? (size_t)yk_memory_index(type, (int64_t)i) : i;
            store_exactly(value, type->dtype, r->before.at + r->kernel.offsets[input], at);
            store_exactly(value, r->in_f32.inputs[input].dtype,
                          r->formula_memory + r->formula.offsets[input], i);
        }
    }
}

static yk_status compare_output(const check_run *r, const placement *p, int output, yk_error *err) {
    const yk_type *type = &r->check->desc.outputs[output];
    const yk_elements got = {r->after.at + p->offsets[OUTPUTS + output], .dtype = type->dtype};
    const float *expected = (float *)(r->formula_memory + r->formula.offsets[OUTPUTS + output]);
    const size_t count = yk_shape_elements(&type->shape);
    float largest = 0;
    for (size_t i = 0; i < count; i++) largest = YK_MAX(largest, fabsf(expected[i]));
    for (size_t i = 0; i < count; i++) {
        const double value = yk_elements_get(&got, i);
        if (!(fabs(value - expected[i]) <= r->check->tolerances[output] * largest))
            return yk_fail(err, YK_JOB_FAILED, "",
                           "output %d has %.9g at %zu, and the reference has %.9g", output, value,
                           i, expected[i]);
    }
    return YK_OK;
}

/* Destroys the outputs in `after`. */
static yk_status compare_the_rest(const check_run *r, const placement *p, yk_error *err) {
    for (int i = OUTPUTS; i < OPERAND_COUNT; i++)
        memcpy(r->after.at + p->offsets[i], r->before.at + p->offsets[i], p->sizes[i]);
    if (memcmp(r->before.at, r->after.at, r->after.size_bytes) == 0) return YK_OK;
    return yk_fail(err, YK_JOB_FAILED, "", "it wrote outside its outputs");
}

/* Waits between the steps, so that no stream carries both copies and kernels. */
static yk_status run_kernel(const check_run *r, const placement *p, yk_error *err) {
    const yk_kernel_check *check = r->check;
    const yk_operands operands = operands_in(r->device.at, p, &check->desc);
    YK_TRY(CALL(r, copy, YK_UPLOAD, r->device, r->before, err));
    YK_TRY(CALL(r, drain, err));
    const yk_status launched = check->launch(check->context, &operands, err);
    YK_TRY(CALL(r, drain, err));
    YK_TRY(launched);
    YK_TRY(CALL(r, copy, YK_DOWNLOAD, r->after, r->device, err));
    YK_TRY(CALL(r, drain, err));
    for (int i = 0; i < check->desc.output_count; i++) YK_TRY(compare_output(r, p, i, err));
    return compare_the_rest(r, p, err);
}

static yk_status run(check_run *r, yk_error *err) {
    const yk_kernel_desc *desc = &r->check->desc;
    YK_TRY(YK_NEW(r->formula_memory, r->formula.total_bytes, err));
    YK_TRY(CALL(r, reserve, YK_DEVICE, r->kernel.total_bytes, &r->device, err));
    YK_TRY(CALL(r, reserve, YK_PINNED, r->kernel.total_bytes, &r->before, err));
    YK_TRY(CALL(r, reserve, YK_PINNED, r->kernel.total_bytes, &r->after, err));
    fill_inputs(r);
    const yk_operands of_formula = operands_in(r->formula_memory, &r->formula, desc);
    yk_formulas[desc->op](&r->in_f32, &of_formula);
    YK_TRY(run_kernel(r, &r->kernel, err));

    const int overwritten = yk_op_in_place_input(desc->op, desc->input_count);
    if (overwritten < 0) return YK_OK;
    placement in_place = r->kernel;
    in_place.offsets[OUTPUTS] = in_place.offsets[overwritten];
    return yk_error_wrap(err, run_kernel(r, &in_place, err), "in place");
}

yk_status yk_kernel_check_run(yk_backend *backend, const yk_kernel_check *check, yk_error *err) {
    check_run r = {backend, check, .in_f32 = widen(check->desc)};
    r.kernel = place(&check->desc, check->workspace_bytes);
    r.formula = place(&r.in_f32, yk_formula_workspace_bytes(&r.in_f32));
    const yk_status status = run(&r, err);
    CALL(&r, release, r.before);
    CALL(&r, release, r.device);
    CALL(&r, release, r.after);
    yk_free(r.formula_memory);
    return status;
}
