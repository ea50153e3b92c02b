/* The search's arithmetic in the compiler's own vectors: a register tile is 2 rows by 2 queries. */
#include "kernels/cpu/search/search_kernel.h"

#define TARGET
#define LANES 4
#define TILE_QUERIES 2

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));

/* Not fused: without the instruction that would be a library call. */
static inline vector lanes_fma(vector a, vector b, vector c)
{
    return a * b + c;
}

static inline vector vector_totals(const vector *all)
{
    vector totals = {0};
    for (int i = 0; i < LANES; i++)
        totals[i] = (all[i][0] + all[i][2]) + (all[i][1] + all[i][3]);
    return totals;
}

static inline unsigned vector_at_least(vector values, vector cutoff)
{
    unsigned bits = 0;
    for (int i = 0; i < LANES; i++)
        bits |= (unsigned)(values[i] >= cutoff[i]) << i;
    return bits;
}

#include "kernels/cpu/search/search_tiles.h"

static void decode(struct row_format format, const uint8_t *rows, uint32_t count, float *block,
                   uint32_t width)
{
    for (size_t i = 0; i < count; i++)
        row_decode(format, rows + i * format.stride, block + i * width);
}

const struct search_kernel search_kernel_portable = {decode, tiles_squared_norms, tiles_sums,
                                                     tiles_reaching, LANES};
