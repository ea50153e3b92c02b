/* The row kernels for any processor, one value at a time. */
#include <math.h>

#include "common/rows/float8.h"
#include "common/rows/row_kernels.h"

#define LANES 1
#define KERNEL static
#define KERNEL_PART static inline __attribute__((always_inline))

typedef float lanes;

KERNEL_PART lanes lanes_of(float value)
{
    return value;
}

KERNEL_PART lanes lanes_fma(lanes a, lanes b, lanes c)
{
    return fmaf(a, b, c);
}

KERNEL_PART lanes lanes_max(lanes value, lanes best)
{
    return value > best || isnan(value) ? value : best;
}

/* Makes a signalling NaN quiet, as the vector instructions do. */
static float widen_quietly(uint16_t half)
{
    return float16_widen((half & 0x7fffU) > 0x7c00U ? half | 0x0200U : half);
}

KERNEL_PART lanes lanes_load(enum row_type type, const uint8_t *row, size_t column, uint32_t count)
{
    (void)count;
    float value;
    uint16_t half;
    switch (type) {
    case ROW_FLOAT32:
        memcpy(&value, row + 4 * column, sizeof value);
        return value;
    case ROW_FLOAT16:
    case ROW_BFLOAT16:
        memcpy(&half, row + 2 * column, sizeof half);
        return type == ROW_FLOAT16 ? widen_quietly(half) : bfloat16_widen(half);
    case ROW_INT8:
        return row[column];
    case ROW_FLOAT8:
        return float8_widen(row[column]);
    case ROW_INT4:
        return (float)(row[column / 2] >> column % 2 * 4 & 15);
    }
    __builtin_unreachable();
}

static void store_half(enum dtype dtype, uint8_t *out, float value)
{
    const uint16_t half = dtype == DTYPE_FLOAT16 ? float16_narrow(value) : bfloat16_narrow(value);
    memcpy(out, &half, sizeof half);
}

KERNEL_PART void lanes_store(enum dtype dtype, uint8_t *out, size_t column, uint32_t count,
                             lanes value)
{
    (void)count;
    if (dtype == DTYPE_FLOAT32)
        memcpy(out + 4 * column, &value, sizeof value);
    else
        store_half(dtype, out + 2 * column, value);
}

#include "common/rows/row_kernels_body.h"

const struct row_kernels row_kernels_portable = {convert_row, pool_rows, encode_row};
