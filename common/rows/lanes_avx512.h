/* The vectors of AVX-512, as row_kernels_body.h describes them. */
#ifndef HOTROW_ROWS_LANES_AVX512_H
#define HOTROW_ROWS_LANES_AVX512_H

#include <immintrin.h>

#include "common/rows/row_kernels.h"

#define LANES 16
#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,fma")))
#define KERNEL static TARGET
#define KERNEL_PART KERNEL inline __attribute__((always_inline))

typedef __m512 lanes;

KERNEL_PART lanes lanes_of(float value)
{
    return _mm512_set1_ps(value);
}

KERNEL_PART lanes lanes_fma(lanes a, lanes b, lanes c)
{
    return _mm512_fmadd_ps(a, b, c);
}

KERNEL_PART lanes lanes_max(lanes value, lanes best)
{
    return _mm512_mask_max_ps(value, _mm512_cmp_ps_mask(value, value, _CMP_ORD_Q), value, best);
}

KERNEL_PART __mmask16 first_lanes(uint32_t count)
{
    return (__mmask16)((1U << count) - 1);
}

KERNEL_PART __m256i load_halves(const uint8_t *from, uint32_t count)
{
    return count == LANES ? _mm256_loadu_si256((const void *)from)
                          : _mm256_maskz_loadu_epi16(first_lanes(count), from);
}

KERNEL_PART __m128i load_bytes(const uint8_t *from, uint32_t count)
{
    return count == LANES ? _mm_loadu_si128((const void *)from)
                          : _mm_maskz_loadu_epi8(first_lanes(count), from);
}

/* Four-bit codes need no mask: the scale follows them, so a whole vector lies within the row. */
KERNEL_PART __m128i load_nibbles(const uint8_t *from)
{
    const __m128i pairs = _mm_loadu_si64(from);
    return _mm_unpacklo_epi8(pairs, _mm_srli_epi16(pairs, 4)) & _mm_set1_epi8(15);
}

KERNEL_PART lanes widen_float8(__m128i codes)
{
    const __m256i halves = _mm256_slli_epi16(_mm256_cvtepi8_epi16(codes), 7) &
                           _mm256_set1_epi16((short)FLOAT8_HALF_BITS);
    return _mm512_cvtph_ps(halves) * lanes_of(FLOAT8_HALF_GAIN);
}

KERNEL_PART lanes lanes_load(enum row_type type, const uint8_t *row, size_t column, uint32_t count)
{
    switch (type) {
    case ROW_FLOAT32:
        return count == LANES ? _mm512_loadu_ps(row + 4 * column)
                              : _mm512_maskz_loadu_ps(first_lanes(count), row + 4 * column);
    case ROW_FLOAT16:
        return _mm512_cvtph_ps(load_halves(row + 2 * column, count));
    case ROW_BFLOAT16:
        return _mm512_castsi512_ps(
            _mm512_slli_epi32(_mm512_cvtepu16_epi32(load_halves(row + 2 * column, count)), 16));
    case ROW_INT8:
        return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(load_bytes(row + column, count)));
    case ROW_FLOAT8:
        return widen_float8(load_bytes(row + column, count));
    case ROW_INT4:
        return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(load_nibbles(row + column / 2)));
    }
    __builtin_unreachable();
}

/* The processor's own bfloat16 conversion is no use here: it flushes subnormals to zero. */
KERNEL_PART __m256i narrow(enum dtype dtype, lanes values)
{
    const __m512i bits = _mm512_mask_set1_epi32(
        _mm512_castps_si512(values), _mm512_cmp_ps_mask(values, values, _CMP_UNORD_Q),
        dtype == DTYPE_FLOAT16 ? NAN_FOR_FLOAT16 : NAN_FOR_BFLOAT16);
    if (dtype == DTYPE_FLOAT16)
        return _mm512_cvtps_ph(_mm512_castsi512_ps(bits), _MM_FROUND_TO_NEAREST_INT);
    const __m512i odd = _mm512_srli_epi32(bits, 16) & _mm512_set1_epi32(1);
    return _mm512_cvtepi32_epi16(_mm512_srli_epi32(
        _mm512_add_epi32(bits, _mm512_add_epi32(odd, _mm512_set1_epi32(0x7fff))), 16));
}

KERNEL_PART void lanes_store(enum dtype dtype, uint8_t *out, size_t column, uint32_t count,
                             lanes values)
{
    if (dtype == DTYPE_FLOAT32 && count == LANES)
        _mm512_storeu_ps(out + 4 * column, values);
    else if (dtype == DTYPE_FLOAT32)
        _mm512_mask_storeu_ps(out + 4 * column, first_lanes(count), values);
    else if (count == LANES)
        _mm256_storeu_si256((void *)(out + 2 * column), narrow(dtype, values));
    else
        _mm256_mask_storeu_epi16(out + 2 * column, first_lanes(count), narrow(dtype, values));
}

#endif
