/* The search's arithmetic in AVX2: a register tile is 4 rows by 2 queries. */
#include "kernels/cpu/search/search_kernel.h"

#ifdef __x86_64__
#include "common/rows/lanes_avx2.h"

#define TILE_QUERIES 2

typedef lanes vector;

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

#include "kernels/cpu/search/search_tiles.h"

const struct search_kernel search_kernel_avx2 = {tiles_decode, tiles_squared_norms, tiles_sums,
                                                 tiles_reaching, LANES};
#endif
