/* Runs every case on every backend, through backend.h alone. Outputs and workspace start as NaN,
 * guard bytes surround each operand, and an operator that may overwrite an input runs both ways. */
#include <math.h>
#include <string.h>

#include "base/random.h"
#include "kernels/cpu/cpu.h"
#include "kernels/reference/reference.h"
#include "tests/conformance/cases.h"
#include "tests/support/check.h"
#include "worker/graph/registry.h"

enum {
    GUARD = YK_ALIGNMENT,
    POISON = 0xff,
    OUTPUTS = YK_MAX_INPUTS,
    WORKSPACE = OUTPUTS + YK_MAX_OUTPUTS
};

/* One launch, and all the memory around it. */
typedef struct {
    yk_backend *backend;
    yk_kernel_desc desc;
    yk_span before, device, after;
    size_t offsets[WORKSPACE + 1], sizes[WORKSPACE + 1];
} trial;

static float draw(fill kind, uint64_t key, size_t i) {
    const float unit = yk_random_unit(key, i);
    switch (kind) {
    case FILL_POSITIVE: return unit + 0.5f;
    case FILL_TIES: return floorf(3 * unit) - 1;
    case FILL_OFFSET: return 2 * unit + 99;
    case FILL_EXTREME: return 400 * unit - 200;
    default: return 2 * unit - 1;
    }
}

static void fill_input(const conformance_case *c, int input, void *into) {
    const uint64_t key = yk_random(c->op, (uint64_t)input);
    for (size_t i = 0; i < yk_shape_elements(&c->inputs[input].shape); i++) {
        if (c->fills[input] == FILL_LABELS)
            ((int32_t *)into)[i] =
                (int32_t)(yk_random(key, i) % (uint64_t)c->inputs[input - 1].shape.dims[1]);
        else if (c->inputs[input].dtype == YK_U64) ((uint64_t *)into)[i] = yk_random(key, i);
        else ((float *)into)[i] = draw(c->fills[input], key, i);
    }
}

static void lay_out(trial *t, const yk_kernel *kernel, bool in_place) {
    for (int i = 0; i < t->desc.input_count; i++) t->sizes[i] = yk_type_bytes(&t->desc.inputs[i]);
    for (int i = 0; i < t->desc.output_count; i++)
        t->sizes[OUTPUTS + i] = yk_type_bytes(&t->desc.outputs[i]);
    t->sizes[WORKSPACE] = kernel->workspace_bytes;
    size_t total = GUARD;
    for (int i = 0; i <= WORKSPACE; i++) {
        t->offsets[i] = total;
        total += yk_round_up(t->sizes[i], YK_ALIGNMENT) + GUARD;
    }
    if (in_place)
        t->offsets[OUTPUTS] = t->offsets[__builtin_ctz(yk_op_defs[t->desc.op]->overwrites)];
    assert_ok(t->backend->call->reserve(t->backend, YK_PINNED, total, &t->before, test_error));
    assert_ok(t->backend->call->reserve(t->backend, YK_DEVICE, total, &t->device, test_error));
    assert_ok(t->backend->call->reserve(t->backend, YK_PINNED, total, &t->after, test_error));
    memset(t->before.at, POISON, total);
}

static trial run(yk_backend *backend, const conformance_case *c, bool in_place) {
    const yk_backend_vtable *call = backend->call;
    trial t = {backend, .desc = {.op = c->op, .attributes = c->attributes}};
    for (int *n = &t.desc.input_count; *n < YK_MAX_INPUTS && c->inputs[*n].shape.rank > 0; ++*n)
        t.desc.inputs[*n] = c->inputs[*n];
    yk_op_infer(&t.desc);
    yk_kernel *kernel = NULL;
    require(call->prepare(backend, &t.desc, &kernel, test_error) == YK_OK, "%s: %s", c->name,
            test_error->cause);
    lay_out(&t, kernel, in_place);

    yk_operands operands = {.workspace = t.device.at + t.offsets[WORKSPACE]};
    for (int i = 0; i < t.desc.input_count; i++) {
        fill_input(c, i, t.before.at + t.offsets[i]);
        operands.inputs[i] = t.device.at + t.offsets[i];
    }
    for (int i = 0; i < t.desc.output_count; i++)
        operands.outputs[i] = t.device.at + t.offsets[OUTPUTS + i];
    assert_ok(call->copy(backend, YK_COMPUTE, t.device, t.before, test_error));
    assert_ok(call->launch(backend, kernel, &operands, test_error));
    assert_ok(call->copy(backend, YK_COMPUTE, t.after, t.device, test_error));
    assert_ok(call->drain(backend, test_error));
    call->discard(backend, kernel);
    return t;
}

static void finish(trial *t, const conformance_case *c) {
    for (int i = OUTPUTS; i <= WORKSPACE; i++)
        memcpy(t->before.at + t->offsets[i], t->after.at + t->offsets[i], t->sizes[i]);
    require(memcmp(t->before.at, t->after.at, t->after.size_bytes) == 0,
            "%s wrote outside its outputs", c->name);
    t->backend->call->release(t->backend, t->before);
    t->backend->call->release(t->backend, t->device);
    t->backend->call->release(t->backend, t->after);
}

static void compare(const trial *got, const trial *expected, const conformance_case *c,
                    int output) {
    const float *ours = (const float *)(got->after.at + got->offsets[OUTPUTS + output]);
    const float *theirs = (const float *)(expected->after.at + expected->offsets[OUTPUTS + output]);
    const size_t count = got->sizes[OUTPUTS + output] / sizeof(float);
    double largest = 0;
    for (size_t i = 0; i < count; i++) largest = fmax(largest, fabsf(theirs[i]));
    for (size_t i = 0; i < count; i++)
        require(fabs((double)ours[i] - theirs[i]) <= c->tolerance * largest,
                "%s on %s: output %d has %.9g at %zu, and the reference has %.9g", c->name,
                got->backend->description.text, output, ours[i], i, theirs[i]);
}

static void check_backend(yk_backend *backend) {
    yk_backend *reference = NULL;
    assert_ok(yk_reference_create(0, &reference, test_error));
    for (const conformance_case *c = conformance_cases;
         c < conformance_cases + conformance_case_count; c++) {
        trial expected = run(reference, c, false);
        for (int in_place = 0; in_place <= (yk_op_defs[c->op]->overwrites != 0); in_place++) {
            trial got = run(backend, c, in_place);
            for (int output = 0; output < got.desc.output_count; output++)
                compare(&got, &expected, c, output);
            finish(&got, c);
        }
        finish(&expected, c);
    }
    yk_backend_destroy(reference);
    yk_backend_destroy(backend);
}

static void check_cpu(yk_isa isa) {
    if (isa > yk_isa_best()) skip();
    for (int threads = 1; threads <= 3; threads += 2) {
        yk_backend *backend = NULL;
        assert_ok(yk_cpu_create(isa, threads, &backend, test_error));
        check_backend(backend);
    }
}

TEST(cpu_with_sse2) { check_cpu(YK_SSE2); }
TEST(cpu_with_avx2) { check_cpu(YK_AVX2); }
TEST(cpu_with_avx512) { check_cpu(YK_AVX512); }

TEST(reference_in_place) {
    yk_backend *backend = NULL;
    assert_ok(yk_reference_create(1, &backend, test_error));
    check_backend(backend);
}

TEST(every_operator_has_a_definition_and_a_case) {
    for (yk_op op = 0; op < YK_OP_COUNT; op++) {
        require(yk_op_defs[op] != NULL, "operator %d has no row in registry.c", op);
        size_t i = 0;
        while (i < conformance_case_count && conformance_cases[i].op != op) i++;
        require(i < conformance_case_count, "%s has no case in cases.c", yk_op_defs[op]->name);
    }
}

TEST_MAIN(RUN(every_operator_has_a_definition_and_a_case), RUN(reference_in_place),
          RUN(cpu_with_sse2), RUN(cpu_with_avx2), RUN(cpu_with_avx512))
