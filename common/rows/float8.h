/* The codes of float8 rows: E4M3, with a sign, 4 bits of exponent and 3 of mantissa. Any thread. */
#ifndef HOTROW_ROWS_FLOAT8_H
#define HOTROW_ROWS_FLOAT8_H

#include <math.h>

#include "common/base/half.h"
#include "common/rows/row.h"

#define FLOAT8_LARGEST 448.0F
#define FLOAT8_LEAST_NORMAL 0x1p-6F

/* No row has such a code. */
static inline bool float8_is_nan(uint8_t code)
{
    return (code & 0x7f) == 0x7f;
}

static inline float float8_widen(uint8_t code)
{
    return float16_widen((uint16_t)((int8_t)code * 128 & FLOAT8_HALF_BITS)) * FLOAT8_HALF_GAIN;
}

/* To nearest even, of a magnitude up to FLOAT8_LARGEST. */
static inline uint8_t float8_narrow(float value)
{
    const uint32_t rest = float_bits(value) & 0x7fffffffU;
    /* Adding 2^14 makes the hardware round at 2^-9. */
    const uint32_t subnormal = float_bits(float_from_bits(rest) + 0x1p14F) - float_bits(0x1p14F);
    const uint32_t normal = (rest - (120U << 23) + 0x7ffffU + (rest >> 20 & 1U)) >> 20;
    return (uint8_t)((float_bits(value) >> 24 & 0x80U) |
                     (rest < float_bits(FLOAT8_LEAST_NORMAL) ? subnormal : normal));
}

/* The least power of two that brings a finite magnitude into range. With such a scale, values that
 * have 4 significant bits are kept as they are. Below 2^-140 a float32 would lose the small codes.
 */
static inline float float8_scale_for(float largest)
{
    int exponent;
    const float mantissa = frexpf(largest, &exponent);
    exponent += mantissa > FLOAT8_LARGEST / 512 ? -8 : -9;
    return ldexpf(1, exponent < -140 ? -140 : exponent);
}

/* Writes all that follows a row's codes. */
static inline void float8_end_row(struct row_format format, float scale, uint8_t *row)
{
    const struct row_scale tail = {scale, -0.0F};
    memset(row + format.dim, 0, format.stride - sizeof tail - format.dim);
    memcpy(row + format.stride - sizeof tail, &tail, sizeof tail);
}

#endif
