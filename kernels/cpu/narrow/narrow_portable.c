/* The narrow scan's arithmetic in the compiler's own vectors: a register tile is 8 rows by 4
 * queries. */
#include "common/base/cpu_level.h"
#include "kernels/cpu/narrow/narrow_kernel.h"

#define TARGET
#define LANES 4
#define TILE_VECTORS 2

typedef int32_t words __attribute__((vector_size(LANES * sizeof(int32_t))));
typedef uint32_t unsigned_words __attribute__((vector_size(sizeof(words))));
typedef int16_t halves __attribute__((vector_size(sizeof(words))));
typedef uint16_t unsigned_halves __attribute__((vector_size(sizeof(words))));

/* Two products must fit in 16 bits, which limits the query's codes. */
static inline words add_products(words sums, words rows, words query)
{
    const halves even = ((halves)rows & UINT8_MAX) * ((halves)((unsigned_halves)query << 8) >> 8);
    const halves odd = (halves)((unsigned_halves)rows >> 8) * ((halves)query >> 8);
    const words pairs = (words)(even + odd);
    return sums + ((words)((unsigned_words)pairs << 16) >> 16) + (pairs >> 16);
}

#include "kernels/cpu/narrow/narrow_tiles.h"

const struct narrow_kernel narrow_kernel_portable = {INT16_MAX / (2 * UINT8_MAX), tiles_find_terms,
                                                     tiles_bounds};

const struct narrow_kernel *narrow_kernel_choose(void)
{
#ifdef __x86_64__
    if (cpu_level() == CPU_AVX512 && __builtin_cpu_supports("avx512vnni"))
        return &narrow_kernel_vnni;
    if (cpu_level() != CPU_PORTABLE)
        return &narrow_kernel_avx2;
#endif
    return &narrow_kernel_portable;
}
