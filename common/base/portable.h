/* What lets one header serve as C17 on the host and as CUDA C++ on the device. */
#ifndef HOTROW_BASE_PORTABLE_H
#define HOTROW_BASE_PORTABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __CUDACC__
#define PORTABLE static __host__ __device__ __forceinline__
#define PORTABLE_CONSTEXPR PORTABLE constexpr
#else
#define PORTABLE static inline
#define PORTABLE_CONSTEXPR PORTABLE
#endif

PORTABLE uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

PORTABLE uint64_t max_u64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

PORTABLE uint64_t divide_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) / unit;
}

PORTABLE uint64_t round_up(uint64_t value, uint64_t unit)
{
    return divide_up(value, unit) * unit;
}

/* A bijection in which every input bit reaches every output bit. */
PORTABLE uint64_t mix_u64(uint64_t value)
{
    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return value ^ value >> 31;
}

/* Bitmaps are arrays of 32-bit words, lowest bit first. */
PORTABLE uint64_t bitmap_words(uint64_t bits)
{
    return divide_up(bits, 32);
}

PORTABLE bool bitmap_get(const uint32_t *bitmap, uint64_t bit)
{
    return bitmap[bit / 32] >> bit % 32 & 1U;
}

PORTABLE void bitmap_put(uint32_t *bitmap, uint64_t bit, bool value)
{
    bitmap[bit / 32] = (bitmap[bit / 32] & ~(1U << bit % 32)) | (uint32_t)value << bit % 32;
}

#endif
