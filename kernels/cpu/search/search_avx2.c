/* The search's arithmetic in AVX2: a register tile is 4 rows by 2 queries. */
#include "kernels/cpu/search/search_kernel.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <string.h>

#define TARGET __attribute__((target("avx2,fma,f16c")))
#define LANES 8
#define TILE_QUERIES 2
#define WIDENS

typedef __m256 vector;

static inline TARGET vector vector_fma(vector a, vector b, vector c)
{
    return _mm256_fmadd_ps(a, b, c);
}

static inline TARGET vector vector_totals(const vector *all)
{
    const vector a = _mm256_hadd_ps(_mm256_hadd_ps(all[0], all[1]), _mm256_hadd_ps(all[2], all[3]));
    const vector b = _mm256_hadd_ps(_mm256_hadd_ps(all[4], all[5]), _mm256_hadd_ps(all[6], all[7]));
    return _mm256_permute2f128_ps(a, b, 0x20) + _mm256_permute2f128_ps(a, b, 0x31);
}

static inline TARGET unsigned vector_at_least(vector values, vector cutoff)
{
    return (unsigned)_mm256_movemask_ps(_mm256_cmp_ps(values, cutoff, _CMP_GE_OQ));
}

static inline TARGET vector vector_widen(enum row_type type, const void *elements)
{
    if (type == ROW_FLOAT32)
        return _mm256_loadu_ps(elements);
    if (type == ROW_FLOAT16)
        return _mm256_cvtph_ps(_mm_loadu_si128(elements));
    if (type == ROW_BFLOAT16)
        return (vector)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(elements)), 16);
    if (type == ROW_INT8)
        return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(elements)));
    int32_t codes;
    memcpy(&codes, elements, sizeof codes);
    const __m256i shifts = _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28);
    return _mm256_cvtepi32_ps(_mm256_srlv_epi32(_mm256_set1_epi32(codes), shifts) &
                              _mm256_set1_epi32(15));
}

#include "kernels/cpu/search/search_tiles.h"

const struct search_kernel search_kernel_avx2 = {tiles_decode, tiles_squared_norms, tiles_sums,
                                                 tiles_reaching};
#endif
