/* The search's arithmetic in AVX-512: a register tile is 4 rows by 4 queries. */
#include "kernels/cpu/search/search_kernel.h"

#ifdef __x86_64__
#include <immintrin.h>

#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl")))
#define LANES 16
#define TILE_QUERIES 4
#define WIDENS

typedef __m512 vector;

static inline TARGET vector vector_fma(vector a, vector b, vector c)
{
    return _mm512_fmadd_ps(a, b, c);
}

/* Four vectors, each added up within its 128-bit quarters. */
static inline TARGET vector quarter_totals(const vector *four)
{
    const vector a = _mm512_unpacklo_ps(four[0], four[1]) + _mm512_unpackhi_ps(four[0], four[1]);
    const vector b = _mm512_unpacklo_ps(four[2], four[3]) + _mm512_unpackhi_ps(four[2], four[3]);
    return _mm512_shuffle_ps(a, b, 0x44) + _mm512_shuffle_ps(a, b, 0xee);
}

static inline TARGET vector add_quarter_pairs(vector a, vector b)
{
    return _mm512_shuffle_f32x4(a, b, 0x88) + _mm512_shuffle_f32x4(a, b, 0xdd);
}

static inline TARGET vector vector_totals(const vector *all)
{
    return add_quarter_pairs(add_quarter_pairs(quarter_totals(all), quarter_totals(all + 4)),
                             add_quarter_pairs(quarter_totals(all + 8), quarter_totals(all + 12)));
}

static inline TARGET unsigned vector_at_least(vector values, vector cutoff)
{
    return _mm512_cmp_ps_mask(values, cutoff, _CMP_GE_OQ);
}

static inline TARGET vector vector_widen(enum row_type type, const void *elements)
{
    if (type == ROW_FLOAT32)
        return _mm512_loadu_ps(elements);
    if (type == ROW_FLOAT16)
        return _mm512_cvtph_ps(_mm256_loadu_si256(elements));
    if (type == ROW_BFLOAT16)
        return (vector)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(elements)), 16);
    if (type == ROW_INT8)
        return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128(elements)));
    const __m128i pairs = _mm_loadu_si64(elements);
    const __m128i codes = _mm_unpacklo_epi8(pairs, _mm_srli_epi16(pairs, 4)) & _mm_set1_epi8(15);
    return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(codes));
}

#include "kernels/cpu/search/search_tiles.h"

const struct search_kernel search_kernel_avx512 = {tiles_decode, tiles_squared_norms, tiles_sums,
                                                   tiles_reaching};
#endif
