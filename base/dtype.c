#include "base/dtype.h"

#include <math.h>
#include <string.h>

#include "base/shape.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors travel in the host's order");

static const struct {
    const char *name;
    size_t bytes;
} dtypes[YK_DTYPE_COUNT] = {
    [YK_F32] = {"F32", 4},   [YK_F64] = {"F64", 8}, [YK_F16] = {"F16", 2}, [YK_BF16] = {"BF16", 2},
    [YK_I8] = {"I8", 1},     [YK_U8] = {"U8", 1},   [YK_I16] = {"I16", 2}, [YK_U16] = {"U16", 2},
    [YK_I32] = {"I32", 4},   [YK_U32] = {"U32", 4}, [YK_I64] = {"I64", 8}, [YK_U64] = {"U64", 8},
    [YK_BOOL] = {"BOOL", 1},
};

size_t yk_dtype_bytes(yk_dtype dtype) { return dtypes[dtype].bytes; }
const char *yk_dtype_name(yk_dtype dtype) { return dtypes[dtype].name; }
bool yk_dtype_is_float(yk_dtype dtype) { return dtype <= YK_BF16; }

size_t yk_tensor_bytes(const yk_tensor *tensor) {
    return yk_shape_elements(&tensor->shape) * yk_dtype_bytes(tensor->dtype);
}

static double half_value(uint64_t bits) {
    const int exponent = (int)(bits >> 10 & 0x1f), fraction = (int)(bits & 0x3ff);
    const double sign = bits >> 15 ? -1 : 1;
    if (exponent == 0x1f) return fraction != 0 ? NAN : sign * INFINITY;
    if (exponent == 0) return sign * fraction * 0x1p-24;
    return sign * (0x400 + fraction) * 0x1p-25 * (1 << exponent);
}

double yk_elements_get(const yk_elements *elements, size_t index) {
    const size_t size = yk_dtype_bytes(elements->dtype);
    union {
        uint64_t bits;
        double f64;
        float f32;
    } value = {0};
    memcpy(&value.bits, (const char *)elements->bytes + index * size, size);
    if (elements->big_endian) value.bits = __builtin_bswap64(value.bits) >> (64 - 8 * size);

    switch (elements->dtype) {
    case YK_F64: return value.f64;
    case YK_F32: return value.f32;
    case YK_F16: return half_value(value.bits);
    case YK_BF16: value.bits <<= 16; return value.f32;
    case YK_I8: return (int8_t)value.bits;
    case YK_I16: return (int16_t)value.bits;
    case YK_I32: return (int32_t)value.bits;
    case YK_I64: return (double)(int64_t)value.bits;
    case YK_BOOL: return value.bits != 0;
    default: return (double)value.bits;
    }
}

void yk_elements_read(const yk_elements *elements, size_t first, size_t stride, size_t count,
                      float *restrict out) {
    const uint8_t *bytes = elements->bytes;
    const bool is_native = !elements->big_endian;
    if (elements->dtype == YK_U8) {
        for (size_t i = 0; i < count; i++) out[i] = bytes[first + i * stride];
    } else if (elements->dtype == YK_F32 && is_native && stride == 1) {
        memcpy(out, bytes + first * sizeof *out, count * sizeof *out);
    } else if (elements->dtype == YK_F32 && is_native) {
        for (size_t i = 0; i < count; i++)
            memcpy(out + i, bytes + (first + i * stride) * sizeof *out, sizeof *out);
    } else if (elements->dtype == YK_F64 && is_native) {
        for (size_t i = 0; i < count; i++) {
            double value = 0;
            memcpy(&value, bytes + (first + i * stride) * sizeof value, sizeof value);
            out[i] = (float)value;
        }
    } else {
        for (size_t i = 0; i < count; i++)
            out[i] = (float)yk_elements_get(elements, first + i * stride);
    }
}
