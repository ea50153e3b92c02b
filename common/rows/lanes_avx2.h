/* The vectors of AVX2 with FMA and F16C, as row_kernels_body.h describes them. */
#ifndef HOTROW_ROWS_LANES_AVX2_H
#define HOTROW_ROWS_LANES_AVX2_H

#include <immintrin.h>

#include "common/rows/row_kernels.h"

#define LANES 8
#define TARGET __attribute__((target("avx2,fma,f16c")))
#define KERNEL static TARGET
#define KERNEL_PART KERNEL inline __attribute__((always_inline))

typedef __m256 lanes;

KERNEL_PART lanes lanes_of(float value)
{
    return _mm256_set1_ps(value);
}

KERNEL_PART lanes lanes_fma(lanes a, lanes b, lanes c)
{
    return _mm256_fmadd_ps(a, b, c);
}

KERNEL_PART lanes lanes_max(lanes value, lanes best)
{
    return _mm256_blendv_ps(_mm256_max_ps(value, best), value,
                            _mm256_cmp_ps(value, value, _CMP_UNORD_Q));
}

KERNEL_PART __m256i first_words(uint32_t count)
{
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

/* Masks cover whole words, so an odd last half travels alone. */
KERNEL_PART __m128i load_halves(const uint8_t *from, uint32_t count)
{
    if (count == LANES)
        return _mm_loadu_si128((const void *)from);
    const __m128i pairs = _mm256_castsi256_si128(first_words(count / 2));
    const __m128i last = _mm_broadcastw_epi16(_mm_loadu_si16(from + 2 * ((size_t)count - 1)));
    return _mm_blendv_epi8(last, _mm_maskload_epi32((const void *)from, pairs), pairs);
}

KERNEL_PART void store_halves(uint8_t *to, uint32_t count, __m128i halves)
{
    if (count == LANES) {
        _mm_storeu_si128((void *)to, halves);
        return;
    }
    const __m128i last = _mm_set1_epi16((short)((count - 1) * 0x0202 + 0x0100));
    _mm_maskstore_epi32((void *)to, _mm256_castsi256_si128(first_words(count / 2)), halves);
    _mm_storeu_si16(to + 2 * ((size_t)count - 1), _mm_shuffle_epi8(halves, last));
}

KERNEL_PART lanes widen_float8(__m128i codes)
{
    const __m128i halves =
        _mm_slli_epi16(_mm_cvtepi8_epi16(codes), 7) & _mm_set1_epi16((short)FLOAT8_HALF_BITS);
    return _mm256_cvtph_ps(halves) * lanes_of(FLOAT8_HALF_GAIN);
}

/* Codes need no mask: the scale follows them, so a whole vector of them lies within the row. */
KERNEL_PART lanes lanes_load(enum row_type type, const uint8_t *row, size_t column, uint32_t count)
{
    const __m256i shifts = _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28);
    switch (type) {
    case ROW_FLOAT32:
        return count == LANES
                   ? _mm256_loadu_ps((const void *)(row + 4 * column))
                   : _mm256_maskload_ps((const void *)(row + 4 * column), first_words(count));
    case ROW_FLOAT16:
        return _mm256_cvtph_ps(load_halves(row + 2 * column, count));
    case ROW_BFLOAT16:
        return _mm256_castsi256_ps(
            _mm256_slli_epi32(_mm256_cvtepu16_epi32(load_halves(row + 2 * column, count)), 16));
    case ROW_INT8:
        return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(row + column)));
    case ROW_FLOAT8:
        return widen_float8(_mm_loadu_si64(row + column));
    case ROW_INT4:
        return _mm256_cvtepi32_ps(
            _mm256_srlv_epi32(_mm256_broadcastd_epi32(_mm_loadu_si32(row + column / 2)), shifts) &
            _mm256_set1_epi32(15));
    }
    __builtin_unreachable();
}

KERNEL_PART __m128i narrow(enum dtype dtype, lanes values)
{
    const __m256i nan =
        _mm256_set1_epi32(dtype == DTYPE_FLOAT16 ? NAN_FOR_FLOAT16 : NAN_FOR_BFLOAT16);
    values = _mm256_blendv_ps(values, _mm256_castsi256_ps(nan),
                              _mm256_cmp_ps(values, values, _CMP_UNORD_Q));
    if (dtype == DTYPE_FLOAT16)
        return _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT);
    const __m256i bits = _mm256_castps_si256(values);
    const __m256i odd = _mm256_srli_epi32(bits, 16) & _mm256_set1_epi32(1);
    const __m256i rounded = _mm256_srli_epi32(
        _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff))), 16);
    return _mm_packus_epi32(_mm256_castsi256_si128(rounded), _mm256_extracti128_si256(rounded, 1));
}

KERNEL_PART void lanes_store(enum dtype dtype, uint8_t *out, size_t column, uint32_t count,
                             lanes values)
{
    if (dtype != DTYPE_FLOAT32)
        store_halves(out + 2 * column, count, narrow(dtype, values));
    else if (count == LANES)
        _mm256_storeu_ps((void *)(out + 4 * column), values);
    else
        _mm256_maskstore_ps((void *)(out + 4 * column), first_words(count), values);
}

#endif
