/* The arithmetic of the CPU search, once for each level of vector instructions. Any thread.
 *
 * It works on blocks: up to SEARCH_BLOCK rows of float32, a multiple of SEARCH_LANES of them, each
 * padded with zeros to a `width` that is a multiple of SEARCH_LANES too. Queries are padded alike.
 * Within a level a sum's bits depend on its two vectors alone, never on their neighbours. */
#ifndef HOTROW_KERNELS_CPU_SEARCH_SEARCH_KERNEL_H
#define HOTROW_KERNELS_CPU_SEARCH_SEARCH_KERNEL_H

#include "common/rows/row.h"

enum {
    SEARCH_LANES = 16,
    SEARCH_BLOCK = 64,
    SEARCH_GROUP = 4, /* queries a call */
};

struct search_block {
    const float *rows;
    uint32_t count;
    uint32_t width;
    bool cold; /* the rows, and those after them, are still to come from memory */
};

struct search_kernel {
    /* Widens `count` rows, and leaves their padding alone. */
    void (*decode)(struct row_format format, const uint8_t *rows, uint32_t count, float *block,
                   uint32_t width);
    void (*squared_norms)(const struct search_block *block, float *squares);
    /* Dot products, or squared distances, for `count` queries that lie side by side. */
    void (*sums)(const struct search_block *block, const float *queries, uint32_t count,
                 bool distances, float (*sums)[SEARCH_BLOCK]);
    /* A bit for each of `count` rows whose sum times its factor is at least `cutoff`. */
    uint64_t (*reaching)(const float *sums, const float *factors, uint32_t count, float cutoff);
    uint32_t lanes; /* the partial sums of one sum */
};

/* The most that any term of a sum meets: in its own making, in its lane, and in the total. */
static inline uint32_t search_roundings(const struct search_kernel *kernel, uint32_t width)
{
    return width / kernel->lanes + 8;
}

extern const struct search_kernel search_kernel_portable;
#ifdef __x86_64__
extern const struct search_kernel search_kernel_avx2;
extern const struct search_kernel search_kernel_avx512;
#endif

#endif
