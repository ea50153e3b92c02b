/* The search's arithmetic in AVX-512: a register tile is 4 rows by 4 queries. */
#include "kernels/cpu/search/search_kernel.h"

#ifdef __x86_64__
#include "common/rows/lanes_avx512.h"

#define TILE_QUERIES 4

typedef lanes vector;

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

#include "kernels/cpu/search/search_tiles.h"

const struct search_kernel search_kernel_avx512 = {tiles_decode, tiles_squared_norms, tiles_sums,
                                                   tiles_reaching, LANES};
#endif
