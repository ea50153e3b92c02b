/* The narrow scan's arithmetic in AVX2: a register tile is 16 rows by 4 queries. */
#include "kernels/cpu/narrow/narrow_kernel.h"

#ifdef __x86_64__
#include <immintrin.h>

#define TARGET __attribute__((target("avx2")))
#define LANES 8
#define TILE_VECTORS 2

typedef int32_t words __attribute__((vector_size(LANES * sizeof(int32_t))));

/* Two products must fit in 16 bits, which limits the query's codes. */
static inline __attribute__((always_inline)) TARGET words add_products(words sums, words rows,
                                                                       words query)
{
    const __m256i pairs = _mm256_maddubs_epi16((__m256i)rows, (__m256i)query);
    return sums + (words)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}

#include "kernels/cpu/narrow/narrow_tiles.h"

const struct narrow_kernel narrow_kernel_avx2 = {INT16_MAX / (2 * UINT8_MAX), tiles_find_terms,
                                                 tiles_bounds};
#endif
