/* The body of a struct search_kernel, compiled once by each level's file, which first defines:
 *
 *   TARGET, LANES, vector   the function attribute, and a vector of LANES floats
 *   TILE_QUERIES            the queries in a register tile of LANES sums
 *   lanes_fma()             a * b + c
 *   vector_totals()         lane i is the total of vector i, added in the same order for each i
 *   vector_at_least()       a bit a lane
 *   KERNEL, lanes_load()    if it can load rows of every type, as in common/rows/
 *
 * One query is bound by memory bandwidth, and a batch by multiply-adds. */
#include <string.h>

#include "kernels/cpu/search/search_kernel.h"

#define INLINE static inline __attribute__((always_inline)) TARGET

enum {
    TILE_ROWS = LANES / TILE_QUERIES,
    LINE_BYTES = 64,
    PREFETCH_BYTES = 4096,
};

enum term {
    TERM_PRODUCT,
    TERM_DISTANCE,
    TERM_SQUARE,
};

INLINE vector load(const float *values)
{
    vector loaded;
    memcpy(&loaded, values, sizeof loaded);
    return loaded;
}

INLINE void store(float *values, vector stored)
{
    memcpy(values, &stored, sizeof stored);
}

INLINE vector splat(float value)
{
    return value - (vector){0};
}

/* The address may lie past the table, so it is formed as an integer. */
INLINE void prefetch(const void *memory, size_t ahead)
{
    __builtin_prefetch((const void *)((uintptr_t)memory + ahead)); // NOLINT(*-no-int-to-ptr)
}

INLINE void prefetch_range(const void *memory, size_t bytes)
{
    for (size_t i = 0; i < bytes; i += LINE_BYTES)
        prefetch(memory, PREFETCH_BYTES + i);
}

INLINE vector add_term(enum term term, vector row, vector query, vector sum)
{
    if (term == TERM_PRODUCT)
        return lanes_fma(row, query, sum);
    if (term == TERM_DISTANCE)
        row -= query;
    return lanes_fma(row, row, sum);
}

/* Reads memory in order, one row after another. */
INLINE void sum_one_query(enum term term, const struct search_block *block, const float *query,
                          float *sums)
{
    const size_t width = block->width;
    const float *row = block->rows;
    for (uint32_t first = 0; first < block->count; first += LANES) {
        vector partial[LANES];
        for (int r = 0; r < LANES; r++, row += width) {
            vector sum = {0};
            for (size_t line = 0; line < width; line += SEARCH_LANES) {
                prefetch(row + line, PREFETCH_BYTES);
                for (size_t i = 0; i < SEARCH_LANES; i += LANES)
                    sum = add_term(term, load(row + line + i), load(query + line + i), sum);
            }
            partial[r] = sum;
        }
        store(sums + first, vector_totals(partial));
    }
}

INLINE vector sum_tile(enum term term, const float *rows, const float *queries, size_t width)
{
    vector partial[LANES] = {0};
    size_t i = 0;
    do {
#pragma GCC unroll 16
        for (size_t at = 0; at < LANES; at++)
            partial[at] = add_term(term, load(rows + at % TILE_ROWS * width + i),
                                   load(queries + at / TILE_ROWS * width + i), partial[at]);
        i += LANES;
    } while (i < width);
    return vector_totals(partial);
}

INLINE void sum_queries(enum term term, const struct search_block *block, const float *queries,
                        uint32_t count, float (*sums)[SEARCH_BLOCK])
{
    const size_t width = block->width;
    uint32_t query = 0;
    for (; query + TILE_QUERIES <= count; query += TILE_QUERIES) {
        for (uint32_t row = 0; row < block->count; row += TILE_ROWS) {
            const float *rows = block->rows + row * width;
            if (block->cold && query == 0)
                prefetch_range(rows, TILE_ROWS * width * sizeof(float));
            float tile[LANES];
            store(tile, sum_tile(term, rows, queries + query * width, width));
            for (size_t i = 0; i < TILE_QUERIES; i++)
                memcpy(&sums[query + i][row], tile + i * TILE_ROWS, TILE_ROWS * sizeof(float));
        }
    }
    for (; query < count; query++)
        sum_one_query(term, block, queries + query * width, sums[query]);
}

static TARGET void tiles_sums(const struct search_block *block, const float *queries,
                              uint32_t count, bool distances, float (*sums)[SEARCH_BLOCK])
{
    if (distances)
        sum_queries(TERM_DISTANCE, block, queries, count, sums);
    else
        sum_queries(TERM_PRODUCT, block, queries, count, sums);
}

static TARGET void tiles_squared_norms(const struct search_block *block, float *squares)
{
    sum_one_query(TERM_SQUARE, block, block->rows, squares);
}

static TARGET uint64_t tiles_reaching(const float *sums, const float *factors, uint32_t count,
                                      float cutoff)
{
    uint64_t bits = 0;
    for (uint32_t i = 0; i < count; i += LANES)
        bits |= (uint64_t)vector_at_least(load(sums + i) * load(factors + i), splat(cutoff)) << i;
    return bits;
}

#ifdef KERNEL
/* The last vector overlaps the one before it, so that nothing past the row is read. */
INLINE void decode_typed(enum row_type type, struct row_format format, const uint8_t *rows,
                         uint32_t count, float *block, size_t width)
{
    const size_t last = format.dim - LANES;
    for (uint32_t r = 0; r < count; r++, rows += format.stride, block += width) {
        struct row_scale scale = {0};
        if (row_is_quantised(type))
            memcpy(&scale, rows + format.stride - sizeof scale, sizeof scale);
        if (count > 1) /* What follows a listed row is of no use. */
            prefetch_range(rows, format.stride);
        for (size_t next = 0; next < format.dim; next += LANES) {
            const size_t i = next < last ? next : last;
            const vector values = lanes_load(type, rows, i, LANES);
            store(block + i, row_is_quantised(type)
                                 ? lanes_fma(values, splat(scale.scale), splat(scale.bias))
                                 : values);
        }
    }
}

static TARGET void tiles_decode(struct row_format format, const uint8_t *rows, uint32_t count,
                                float *block, uint32_t width)
{
    if (format.dim < LANES || format.dim * row_element_bits(format.type) % 8 != 0)
        search_kernel_portable.decode(format, rows, count, block, width);
    else
        WITH_ROW_TYPE(format.type, decode_typed, format, rows, count, block, width);
}
#endif
