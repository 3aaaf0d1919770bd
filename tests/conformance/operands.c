#include "tests/conformance/operands.h"

#include <math.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/random.h"
#include "worker/graph/registry.h"

static void resolve_dtype(yk_type *type, yk_precision precision) {
    if (type->dtype == ACTIVATION) type->dtype = yk_activation_dtype(precision);
}

yk_kernel_desc conformance_describe(const conformance_case *c, yk_precision precision) {
    yk_kernel_desc desc = {
        c->op, c->attributes,
        .limits = {precision == YK_PRECISION_TF32, .workspace_bytes = 256 * YK_MIB}};
    resolve_dtype(&desc.attributes.to, precision);
    for (int *n = &desc.input_count; *n < YK_MAX_INPUTS && c->inputs[*n].shape.rank > 0; ++*n) {
        desc.inputs[*n] = c->inputs[*n];
        resolve_dtype(&desc.inputs[*n], precision);
    }
    yk_op_infer(&desc);
    return desc;
}

static float draw(fill kind, uint64_t key, size_t i) {
    const float unit = yk_random_unit(key, i);
    switch (kind) {
    case FILL_WIDE: return 16 * unit - 8;
    case FILL_SMALL: return unit / 4 - 0.125f;
    case FILL_UNIT: return unit;
    case FILL_IDS: return floorf(IDS * unit);
    case FILL_POSITIVE: return unit + 0.5f;
    case FILL_TIES: return floorf(3 * unit) - 1;
    case FILL_OFFSET: return 2 * unit + 99;
    case FILL_EXTREME: return 400 * unit - 200;
    default: return 2 * unit - 1;
    }
}

static bool is_recurrent(yk_op op) { return op == YK_OP_LSTM || op == YK_OP_LSTM_BACKWARD; }

static bool is_product(yk_op op) {
    return op == YK_OP_MATMUL || is_recurrent(op) ||
           (op >= YK_OP_CONV && op <= YK_OP_CONV_BACKWARD_WEIGHT);
}

/* Truncates a float to a value that `precision` holds exactly. */
static float truncate_to(yk_precision precision, float value) {
    if (precision == YK_PRECISION_FP32) return value;
    if (precision != YK_PRECISION_BF16 && fabsf(value) < 0x1p-14f) return 0;
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    bits &= precision == YK_PRECISION_BF16 ? 0xffff0000 : 0xffffe000;
    memcpy(&value, &bits, sizeof bits);
    return value;
}

double conformance_element(const conformance_case *c, yk_precision precision, int input,
                           size_t index) {
    const uint64_t key = yk_random(c->op, (uint64_t)input), bits = yk_random(key, index);
    const yk_dtype dtype = c->inputs[input].dtype;
    if (c->fills[input] == FILL_LABELS)
        return (double)(bits % (uint64_t)c->inputs[input - 1].shape.dims[1]);
    if (dtype == YK_U8) return (uint8_t)bits;
    if (dtype == YK_U64) return (double)(bits >> 1);
    if (dtype != ACTIVATION && !is_product(c->op)) precision = YK_PRECISION_FP32;
    return truncate_to(precision, draw(c->fills[input], key, index));
}

static double one_rounding(yk_dtype dtype) {
    if (dtype == YK_BF16) return 0x1p-8;
    return dtype == YK_F16 ? 0x1p-11 : 0;
}

/* A GPU's libraries may add a thousand terms one by one in any order, which alone gives an error of
 * 2^-19, or use Winograd's method. So F32 products are allowed 2^-17; using TF32 by mistake would
 * give ten times that. Tensor cores truncate as they accumulate, which over a few hundred steps
 * comes to 2^-15. cuDNN computes a weight gradient in the activations' type, whatever type finally
 * stores it. An LSTM also multiplies by its previous step's output, rounded as a factor, which
 * affects every output. */
double conformance_tolerance(const conformance_case *c, yk_precision precision, yk_dtype dtype,
                             bool is_on_gpu) {
    const double summing = precision == YK_PRECISION_FP32 ? 0x1p-17 : 0x1p-15;
    if (c->op == YK_OP_CONV_BACKWARD_WEIGHT) dtype = yk_activation_dtype(precision);
    const double fed_back = !is_recurrent(c->op) || precision == YK_PRECISION_FP32
                                ? 0
                                : one_rounding(precision == YK_PRECISION_BF16 ? YK_BF16 : YK_F16);
    return c->tolerance + one_rounding(dtype) + fed_back +
           (is_on_gpu && is_product(c->op) ? summing : 0);
}
