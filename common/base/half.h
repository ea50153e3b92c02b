/* Portable conversions between float32 and the two 16-bit types. They round to nearest even, and
 * every NaN narrows to 0x7fff, as on the GPU. */
#ifndef HOTROW_BASE_HALF_H
#define HOTROW_BASE_HALF_H

#include <stdint.h>
#include <string.h>

#define HALF_NAN 0x7fffU

static inline uint32_t float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float float16_widen(uint16_t half)
{
    const uint32_t sign = (uint32_t)(half & 0x8000U) << 16;
    const uint32_t rest = half & 0x7fffU;
    if (rest >= 0x7c00U)
        return float_from_bits(sign | 0x7f800000U | rest << 13);
    if (rest < 0x0400U)
        return float_from_bits(sign | float_bits((float)rest * 0x1p-24F));
    return float_from_bits(sign | ((rest << 13) + (112U << 23)));
}

static inline uint16_t float16_narrow(float value)
{
    const uint32_t sign = float_bits(value) >> 16 & 0x8000U;
    const uint32_t rest = float_bits(value) & 0x7fffffffU;
    if (rest > 0x7f800000U)
        return HALF_NAN;
    if (rest >= 0x477ff000U) /* 65520 and up */
        return (uint16_t)(sign | 0x7c00U);
    if (rest < 0x38800000U) /* Subnormal: adding 0.5 makes the hardware round at 2^-24. */
        return (uint16_t)(sign | (float_bits(float_from_bits(rest) + 0.5F) - 0x3f000000U));
    return (uint16_t)(sign | (rest - (112U << 23) + 0x0fffU + (rest >> 13 & 1U)) >> 13);
}

static inline float bfloat16_widen(uint16_t half)
{
    return float_from_bits((uint32_t)half << 16);
}

static inline uint16_t bfloat16_narrow(float value)
{
    const uint32_t bits = float_bits(value);
    if ((bits & 0x7fffffffU) > 0x7f800000U)
        return HALF_NAN;
    return (uint16_t)((bits + 0x7fffU + (bits >> 16 & 1U)) >> 16);
}

#endif
