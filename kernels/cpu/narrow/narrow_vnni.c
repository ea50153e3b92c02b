/* The narrow scan's arithmetic in AVX-512 with VNNI: a register tile is 64 rows by 4 queries. */
#include "kernels/cpu/narrow/narrow_kernel.h"

#ifdef __x86_64__
#include <immintrin.h>

#define TARGET __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")))
#define LANES 16
#define TILE_VECTORS 4

typedef int32_t words __attribute__((vector_size(LANES * sizeof(int32_t))));

static inline __attribute__((always_inline)) TARGET words add_products(words sums, words rows,
                                                                       words query)
{
    return (words)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)rows, (__m512i)query);
}

#include "kernels/cpu/narrow/narrow_tiles.h"

const struct narrow_kernel narrow_kernel_vnni = {INT8_MAX, tiles_find_terms, tiles_bounds};
#endif
