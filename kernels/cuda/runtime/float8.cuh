// Decoding float8 codes, by the bits of common/rows/row.h. It needs no instruction that sm_80
// lacks.
#pragma once

#include <cuda_fp16.h>

#include "common/rows/float8.h"

// The low or the high two codes of a word, as a pair of float16 with their exact values.
__device__ __forceinline__ uint32_t float8_pair(uint32_t word, bool high)
{
#ifdef __CUDA_ARCH__
    static_assert(FLOAT8_HALF_GAIN == 256);
    constexpr uint32_t gain = 0x5c005c00;
    uint32_t extended;
    uint32_t pair;
    asm("prmt.b32 %0, %1, 0, %2;" : "=r"(extended) : "r"(word), "r"(high ? 0xb3a2 : 0x9180));
    asm("mul.f16x2 %0, %1, %2;"
        : "=r"(pair)
        : "r"(extended << 7 & FLOAT8_HALF_BITS * 0x10001U), "r"(gain));
    return pair;
#else
    const auto half = [&](int at) {
        return uint32_t{float16_narrow(float8_widen(word >> (16 * high + 8 * at)))};
    };
    return half(1) << 16 | half(0);
#endif
}

// Code `at` of a word's four. Neighbours share their pair's instructions.
__device__ __forceinline__ float float8_value(uint32_t word, uint32_t at)
{
    const uint32_t pair = float8_pair(word, at >= 2);
    return __half2float(__ushort_as_half(static_cast<uint16_t>(pair >> at % 2 * 16)));
}
