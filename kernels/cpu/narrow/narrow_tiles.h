/* The body of a struct narrow_kernel, compiled once by each level's file, which first defines:
 *
 *   TARGET, LANES     the function attribute, and the 32-bit lanes of a vector
 *   words             a vector of LANES int32_t
 *   TILE_VECTORS      the vectors of rows in a register tile, which has NARROW_GROUP queries
 *   add_products()    adds to each lane the products of its 4 unsigned bytes with 4 signed ones
 *
 * One query is bound by memory bandwidth, and a batch by those products. */
#include "kernels/cpu/narrow/narrow_kernel.h"

#define INLINE static inline __attribute__((always_inline)) TARGET

enum {
    WORD_BYTES = sizeof(uint32_t),
    LINE_BYTES = WORD_BYTES * NARROW_TILE_ROWS,
    BLOCK_TILES = NARROW_BLOCK_ROWS / NARROW_TILE_ROWS,
    PREFETCH_BYTES = 4096,
};

/* The same place in a later block. The address may lie past the copy, so it is an integer. */
INLINE void prefetch_ahead(const struct narrow_block *block, const void *memory)
{
    const uint64_t block_bytes = BLOCK_TILES * narrow_tile_bytes(block->format);
    const uintptr_t ahead = (uintptr_t)memory + max_u64(block_bytes, PREFETCH_BYTES);
    __builtin_prefetch((const void *)ahead); // NOLINT(*-no-int-to-ptr)
}

INLINE void find_terms_for(enum metric metric, struct narrow_block *restrict block, float centre,
                           float slack)
{
    const uint64_t tile_bytes = narrow_tile_bytes(block->format);
    const float unit = block->format.unit;
    for (unsigned tile = 0; tile < BLOCK_TILES; tile++) {
        struct narrow_notes notes;
        const uint8_t *stored = block->tiles + (tile + 1) * tile_bytes - sizeof notes;
        prefetch_ahead(block, stored);
        prefetch_ahead(block, stored + LINE_BYTES);
        memcpy(&notes, stored, sizeof notes);
#pragma GCC unroll 1
        for (unsigned lane = 0; lane < NARROW_TILE_ROWS; lane++) {
            const struct narrow_terms terms =
                narrow_row_terms(&notes, lane, unit, centre, metric, slack);
            const size_t row = (size_t)tile * NARROW_TILE_ROWS + lane;
            block->scale[row] = terms.scale;
            block->along[row] = terms.along;
            block->step[row] = terms.step;
            block->error[row] = terms.error;
            block->span[row] = terms.span;
            block->rest[row] = terms.rest;
        }
    }
}

static TARGET void tiles_find_terms(struct narrow_block *block, float centre, enum metric metric,
                                    float slack)
{
    if (metric == METRIC_DOT)
        find_terms_for(METRIC_DOT, block, centre, slack);
    else if (metric == METRIC_COSINE)
        find_terms_for(METRIC_COSINE, block, centre, slack);
    else
        find_terms_for(METRIC_L2, block, centre, slack);
}

INLINE words load_words(const uint8_t *memory)
{
    words loaded;
    memcpy(&loaded, memory, sizeof loaded);
    return loaded;
}

INLINE words four_codes(const struct narrow_query *query, size_t word)
{
    int32_t four;
    memcpy(&four, query->codes + word * WORD_BYTES, sizeof four);
    return four + (words){0};
}

/* One register tile: the block's rows from `first` on, and `count` queries. */
INLINE void multiply_tile(unsigned bits, unsigned count, const struct narrow_block *block,
                          size_t first, const struct narrow_query *queries,
                          int32_t (*products)[NARROW_BLOCK_ROWS])
{
    const uint8_t *rows[TILE_VECTORS];
    words sums[NARROW_GROUP][TILE_VECTORS];
#pragma GCC unroll 4
    for (size_t v = 0; v < TILE_VECTORS; v++) {
        const size_t row = first + v * LANES;
        rows[v] = block->tiles + row / NARROW_TILE_ROWS * narrow_tile_bytes(block->format) +
                  row % NARROW_TILE_ROWS * WORD_BYTES;
#pragma GCC unroll 4
        for (size_t q = 0; q < count; q++)
            sums[q][v] = queries[q].start + (words){0};
    }
    for (size_t word = 0; word < block->format.words; word++) {
#pragma GCC unroll 4
        for (size_t v = 0; v < TILE_VECTORS; v++) {
            if (block->cold && v * LANES % NARROW_TILE_ROWS == 0)
                prefetch_ahead(block, rows[v] + word * LINE_BYTES);
            const words codes = load_words(rows[v] + word * LINE_BYTES);
#pragma GCC unroll 4
            for (size_t q = 0; q < count; q++) {
                if (bits == 8) {
                    sums[q][v] = add_products(sums[q][v], codes, four_codes(&queries[q], word));
                    continue;
                }
                sums[q][v] =
                    add_products(sums[q][v], codes & 0x0f0f0f0f, four_codes(&queries[q], 2 * word));
                sums[q][v] = add_products(sums[q][v], codes >> 4 & 0x0f0f0f0f,
                                          four_codes(&queries[q], 2 * word + 1));
            }
        }
    }
#pragma GCC unroll 16
    for (size_t at = 0; at < (size_t)count * TILE_VECTORS; at++) {
        const words sum = sums[at / TILE_VECTORS][at % TILE_VECTORS];
        memcpy(&products[at / TILE_VECTORS][first + at % TILE_VECTORS * LANES], &sum, sizeof sum);
    }
}

INLINE void multiply(unsigned bits, const struct narrow_block *block,
                     const struct narrow_query *queries, uint32_t count,
                     int32_t (*products)[NARROW_BLOCK_ROWS])
{
    for (size_t first = 0; first < NARROW_BLOCK_ROWS; first += (size_t)TILE_VECTORS * LANES) {
        if (count == NARROW_GROUP)
            multiply_tile(bits, NARROW_GROUP, block, first, queries, products);
        else
            for (uint32_t q = 0; q < count; q++)
                multiply_tile(bits, 1, block, first, queries + q, products + q);
    }
}

static TARGET void tiles_bounds(const struct narrow_block *restrict block,
                                const struct narrow_query *queries, uint32_t count,
                                float (*restrict bounds)[NARROW_BLOCK_ROWS])
{
    _Alignas(64) int32_t products[NARROW_GROUP][NARROW_BLOCK_ROWS];
    if (block->format.bits == 4)
        multiply(4, block, queries, count, products);
    else
        multiply(8, block, queries, count, products);
    for (uint32_t q = 0; q < count; q++) {
        const struct narrow_terms query = queries[q].terms;
        for (size_t i = 0; i < NARROW_BLOCK_ROWS; i++) {
            const struct narrow_terms row = {block->scale[i], block->along[i], block->step[i],
                                             block->error[i], block->span[i],  block->rest[i]};
            bounds[q][i] = narrow_bound(row, query, products[q][i]);
        }
    }
}
