// The parts of the fused search. search.cu says how they fit together.
// Each function queues kernels on the stream and returns without waiting.
#pragma once

#include "kernels/cuda/cuda.cuh"
#include "kernels/cuda/search/search_set.cuh"
#include "kernels/score_key.h"

constexpr uint32_t search_group_limit = 1024; // queries that share a pass
constexpr uint32_t tile_rows = warp_lanes;    // what a warp takes at a time
constexpr uint32_t block_sort_limit = 4096;   // the largest k that one block sorts
static_assert(search_group_limit <= most_grid_rows, "kernels take a row of blocks a query");

// A query in one round.
struct query_task {
    search_query asked;
    uint64_t cutoff;      // the lowest rank key that is kept
    row_set set;          // rows that are excluded, or already seen as candidates
    uint32_t sample_rank; // the cutoff rises to the sample's score of this rank
    bool fills_set;       // false if an earlier query has the same set
};

// What a round tells the host about a query.
struct query_verdict {
    uint64_t cutoff;   // as the sample left it
    uint64_t last_key; // at most the key of the k-th row found, and above the next
    uint32_t offered;  // above the capacity, some rows were not stored
    uint32_t kept;     // stored rows that reached the cutoff
    bool has_nan;
    bool sat_out;      // nothing else holds then, but the norm
    bool last_is_best; // no row can have a better score than last_key's
    double norm;
};

// What the prepared query adds to the scan's bound. See search_bound.cuh.
struct query_terms {
    float length; // at least the norm of the operand; infinite if the bound does not hold
    float gain;   // the power of two by which the operand was scaled
    float sum;    // of the operand's elements
    float unit;   // ordered score = unit * score + shift, where the score of l2 is negated
    float shift;
    bool has_nan;
    bool sits_out;     // for a NaN, or because the round scores the other way: see by_product
    bool zero_is_best; // for a distance, and for any score of a query of zeros
    double norm;       // of the query

    // Whether that row and all after it miss the cutoff, whatever they hold.
    __device__ bool rules_out(uint32_t row, uint64_t cutoff) const
    {
        return zero_is_best && rank_key(0, row, true) < cutoff;
    }
};

// How query operands lie in memory: [panel][chunk][chunk_pairs][panel_queries / 8][4] matrices of
// 8 queries by 16 bytes. Four such matrices feed a pair of matrix instructions.
struct operand_layout {
    uint32_t chunks;        // a row is multiplied a chunk at a time
    uint32_t panel_queries; // and with a panel of this many queries at a time

    __host__ __device__ uint32_t panel_vectors() const; // of 16 bytes
};

constexpr uint32_t chunk_pairs = 4; // a chunk is four pairs of matrix instructions deep
constexpr uint32_t chunk_steps = 2 * chunk_pairs;
constexpr uint32_t narrow_panel = 16;
constexpr uint32_t wide_panel = 64;

__host__ __device__ inline uint32_t operand_layout::panel_vectors() const
{
    return chunks * chunk_pairs * (panel_queries / 8) * warp_lanes;
}

// What the tensor cores take a row's elements and the queries as. Float32 goes as tf32.
PORTABLE_CONSTEXPR dtype operand_dtype(row_type type)
{
    switch (type) {
    case ROW_FLOAT32:
        return DTYPE_FLOAT32;
    case ROW_BFLOAT16:
        return DTYPE_BFLOAT16;
    case ROW_FLOAT16:
    case ROW_INT8:
    case ROW_INT4:
        break;
    }
    return DTYPE_FLOAT16;
}

PORTABLE uint32_t chunk_elements(row_type type)
{
    return operand_dtype(type) == DTYPE_FLOAT32 ? 64 : 128;
}

PORTABLE operand_layout operand_layout_of(row_format format, uint32_t queries)
{
    return {static_cast<uint32_t>(divide_up(format.dim, chunk_elements(format.type))),
            queries <= narrow_panel ? narrow_panel : wide_panel};
}

// Whether a score is the tensor cores' product itself, less the gain, for a query whose operand is
// exact. The scan then compares keys exactly, so nothing is scored twice and ties cost little.
// Elsewhere the product only gives a bound.
PORTABLE bool score_is_product(row_type type, metric measure)
{
    static_assert(ROW_TYPE_COUNT == 5, "a row type with products needs search_candidates() too");
    return measure == METRIC_DOT && (type == ROW_FLOAT16 || type == ROW_BFLOAT16);
}

// The gain is a power of two, so this is exact.
__device__ __forceinline__ float score_of_product(float product, float gain)
{
    return product * __uint_as_float(0x7f000000U - __float_as_uint(gain));
}

// One round of one group of queries, as kernels see it.
struct search_pass {
    row_format format;
    metric measure;
    uint32_t row_count;
    const uint8_t *rows;
    uint64_t first;
    const uint32_t *skip;
    const uint64_t *tags;

    uint32_t query_count;
    uint32_t capacity;        // of each query's keys
    tag_filter common_filter; // passes every row that some query's filter passes
    bool filters_differ;
    bool by_product; // the round is for the queries whose scores are products, or for the others

    query_task *tasks;
    query_terms *terms;
    float *vectors;   // [query_count, vector_stride()], rounded
    uint4 *operands;  // see operand_layout
    uint32_t *counts; // of the keys offered
    uint64_t *keys;   // [query_count, capacity]
    uint64_t *spare;  // as large, if the keys are too many for one block; else null

    __host__ __device__ uint32_t vector_stride() const
    {
        return static_cast<uint32_t>(round_up(format.dim, 8));
    }

    __host__ __device__ bool largest() const
    {
        return measure != METRIC_L2;
    }

    __host__ __device__ operand_layout layout() const
    {
        return operand_layout_of(format, query_count);
    }

    __host__ __device__ uint32_t tile_count() const
    {
        return static_cast<uint32_t>(divide_up(row_count, tile_rows));
    }

    __device__ const uint8_t *row_at(uint32_t row) const
    {
        return SPAN_ROW(rows, row, row_count, format.stride);
    }

    __device__ uint64_t tags_of(uint32_t row) const
    {
        return tags ? SPAN(tags, row, row_count) : 0;
    }

    __device__ bool skips(uint32_t row) const
    {
        return skip && SPAN(skip, row / 32, tile_count()) >> row % 32 & 1U;
    }

    __device__ bool passes(const tag_filter &filter, uint32_t row) const
    {
        return row < row_count && !skips(row) && tag_filter_passes(filter, tags_of(row));
    }

    // The row with that number, or one past the last if there is none.
    __device__ uint32_t row_of(int64_t number) const
    {
        return static_cast<uint32_t>(min_u64(static_cast<uint64_t>(number) - first, row_count));
    }

    __device__ uint64_t *keys_of(uint32_t query) const
    {
        return SPAN_ROW(keys, query, query_count, capacity);
    }

    // Before the scan, a query's keys hold its sample: a score key for each sampled tile.
    __device__ uint32_t &sample_of(uint32_t query, uint32_t tile) const
    {
        return SPAN(reinterpret_cast<uint32_t *>(keys_of(query)), tile, 2 * capacity);
    }

    __device__ uint32_t stored(uint32_t query) const
    {
        return min(SPAN(counts, query, query_count), capacity);
    }

    // Other blocks may be counting, so `false` can be out of date.
    __device__ bool overflowed(uint32_t query) const
    {
        return __ldcg(&SPAN(counts, query, query_count)) > capacity;
    }

    // False if there was no room.
    __device__ bool offer(uint32_t query, uint64_t key) const
    {
        const uint32_t place = atomicAdd(&SPAN(counts, query, query_count), 1U);
        if (place < capacity)
            keys_of(query)[place] = key;
        return place < capacity;
    }
};

// Block `index` of `count` in a scattered order. What fills a buffer first is then a fair share of
// the table, even of a sorted one, and gives a good cutoff for the next round.
__device__ inline uint32_t scattered(uint32_t index, uint32_t count)
{
    constexpr uint64_t prime = 2654435761; // above any count, so this is a permutation
    return static_cast<uint32_t>(index * prime % count);
}

// A kernel that search_launch() starts begins with this. From sm_90 on it is launched while the one
// before it still runs: here it waits for that one to end, and lets the next be launched in turn.
__device__ __forceinline__ void follow_previous_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Whether the kernels that the device runs were compiled for sm_90 or later.
bool search_kernels_overlap();

// cuda_launch() for a kernel that follows another of the search.
template <typename Function, typename... Arguments>
void search_launch(cuda_stream *on, cuda_kernel<Function> kernel, launch_shape shape,
                   const Arguments &...arguments)
{
    shape.overlaps = search_kernels_overlap();
    cuda_launch(on, kernel, shape, arguments...);
}

// search_prepare.cu
// Copies `tasks` from pinned memory, converts the queries, and clears the counts.
void search_prepare(cuda_stream *on, const search_pass &pass, const query_task *tasks);
// Adds the exclusions, in lists of at most `longest`, to sets that are clear.
void search_fill_sets(cuda_stream *on, const search_pass &pass, uint64_t longest);
void search_raise_cutoffs(cuda_stream *on, const search_pass &pass, uint32_t sample_tiles);

// search_scan.cu
void search_sample(cuda_stream *on, const search_pass &pass, uint32_t sample_tiles);
// Offers the key of every eligible row that reaches its query's cutoff if scores are products, and
// otherwise the number of every one that may.
void search_scan(cuda_stream *on, const search_pass &pass);

// search_candidates.cu
void search_candidates(cuda_stream *on, const search_pass &pass, uint64_t longest);

// search_exact.cu, for scores that are not products
// Turns the offered row numbers into keys, or into 0 where they fall short of the cutoff.
void search_rescore(cuda_stream *on, const search_pass &pass, uint32_t expected);

// A bit for each tile whose rows all equal the row before it.
struct repeat_map {
    uint32_t *bits;       // null if not known
    uint32_t fresh_tiles; // the others
};

// Sets `bits`, and adds the number of other tiles to *fresh_tiles.
void search_mark_repeats(cuda_stream *on, const search_pass &pass, uint32_t *bits,
                         uint32_t *fresh_tiles);
// Offers the key of every eligible row that reaches its query's cutoff, without tensor cores.
void search_directly(cuda_stream *on, const search_pass &pass, repeat_map repeats);

// search_finish.cu
// Writes each query's results from the keys that were stored, and its verdict.
void search_finish(cuda_stream *on, const search_pass &pass, uint32_t largest_k,
                   query_verdict *verdicts);
