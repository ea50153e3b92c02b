/* The arithmetic of scanning a narrow copy, once for each level of vector instructions. It works on
 * blocks of NARROW_BLOCK_ROWS rows. Any thread. */
#ifndef HOTROW_KERNELS_CPU_NARROW_NARROW_KERNEL_H
#define HOTROW_KERNELS_CPU_NARROW_NARROW_KERNEL_H

#include "kernels/narrow.h"

enum {
    NARROW_GROUP = 4, /* queries a call */
};

struct narrow_block {
    struct narrow_format format;
    const uint8_t *tiles;
    bool cold; /* the tiles after these are still to come from memory */
    /* The rows' terms. */
    _Alignas(64) float scale[NARROW_BLOCK_ROWS];
    float along[NARROW_BLOCK_ROWS];
    float step[NARROW_BLOCK_ROWS];
    float error[NARROW_BLOCK_ROWS];
    float span[NARROW_BLOCK_ROWS];
    float rest[NARROW_BLOCK_ROWS];
};

struct narrow_query {
    struct narrow_terms terms;
    int32_t start; /* of a product: it takes away what the rows' codes have had added */
    int8_t *codes;
};

struct narrow_kernel {
    int largest_code; /* of a query, against codes of 8 bits; against those of 4 it is 127 */
    void (*find_terms)(struct narrow_block *block, float centre, enum metric metric, float slack);
    /* For `count` queries that lie side by side. */
    void (*bounds)(const struct narrow_block *block, const struct narrow_query *queries,
                   uint32_t count, float (*bounds)[NARROW_BLOCK_ROWS]);
};

/* The fastest that cpu_level() allows. */
const struct narrow_kernel *narrow_kernel_choose(void);

extern const struct narrow_kernel narrow_kernel_portable;
#ifdef __x86_64__
extern const struct narrow_kernel narrow_kernel_avx2;
extern const struct narrow_kernel narrow_kernel_vnni;
#endif

#endif
