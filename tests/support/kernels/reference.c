#include "tests/support/kernels/reference.h"

#include <math.h>

#include "common/base/half.h"
#include "tests/support/kernels/image.h"

uint32_t reference_narrow(enum dtype dtype, float value)
{
    if (dtype == DTYPE_FLOAT32)
        return float_bits(value);
    return dtype == DTYPE_FLOAT16 ? float16_narrow(value) : bfloat16_narrow(value);
}

float reference_widen(enum dtype dtype, uint32_t bits)
{
    if (dtype == DTYPE_FLOAT32)
        return float_from_bits(bits);
    return dtype == DTYPE_FLOAT16 ? float16_widen((uint16_t)bits) : bfloat16_widen((uint16_t)bits);
}

uint32_t reference_bits_at(enum dtype dtype, const void *elements, size_t index)
{
    return dtype == DTYPE_FLOAT32 ? ((const uint32_t *)elements)[index]
                                  : ((const uint16_t *)elements)[index];
}

float reference_row_value(struct row_format format, const uint8_t *row, uint32_t column)
{
    static const enum dtype dtypes[] = {[ROW_FLOAT32] = DTYPE_FLOAT32,
                                        [ROW_FLOAT16] = DTYPE_FLOAT16,
                                        [ROW_BFLOAT16] = DTYPE_BFLOAT16};
    if (format.type <= ROW_BFLOAT16)
        return reference_widen(dtypes[format.type],
                               reference_bits_at(dtypes[format.type], row, column));
    struct row_scale scale;
    memcpy(&scale, row + format.stride - sizeof scale, sizeof scale);
    if (format.type == ROW_INT8)
        return fmaf(row[column], scale.scale, scale.bias);
    if (format.type == ROW_FLOAT8) {
        const int exponent = row[column] / 8 % 16;
        const float size = ldexpf((float)(row[column] % 8 + (exponent > 0 ? 8 : 0)),
                                  (exponent > 0 ? exponent : 1) - 10);
        return fmaf(row[column] < 128 ? size : -size, scale.scale, scale.bias);
    }
    const int code = column % 2 ? row[column / 2] / 16 : row[column / 2] % 16;
    return fmaf((float)code, scale.scale, scale.bias);
}

void reference_pool_add(struct reference_pool *pool, enum pooling pooling, float value,
                        const float *weight)
{
    const double term = weight ? (double)*weight * value : value;
    if (pooling == POOLING_SUM || pooling == POOLING_MEAN) {
        pool->ordered = weight ? fmaf(*weight, value, pool->ordered) : pool->ordered + value;
        pool->exact += term;
    } else if (pool->count == 0 || value > pool->ordered || isnan(value)) {
        pool->exact = pool->ordered = value;
    }
    pool->magnitude += fabs(term);
    pool->count++;
}

uint32_t reference_pool_bits(const struct reference_pool *pool, enum pooling pooling,
                             enum dtype dtype)
{
    const uint32_t divisor = pooling == POOLING_MEAN && pool->count > 0 ? pool->count : 1;
    const uint32_t bits = reference_narrow(dtype, pool->ordered / (float)divisor);
    const double exact = pool->exact / divisor;
    const double unit = dtype == DTYPE_FLOAT32   ? 0x1p-23
                        : dtype == DTYPE_FLOAT16 ? 0x1p-10
                                                 : 0x1p-7;
    const double slack = pool->magnitude / divisor * (pool->count * 0x1p-23 + unit) + 0x1p-24;
    const bool may_overflow = !(pool->magnitude < 6e4);
    REQUIRE(may_overflow || fabs(reference_widen(dtype, bits) - exact) <= slack,
            "%a is too far from %a", reference_widen(dtype, bits), exact);
    return bits;
}
