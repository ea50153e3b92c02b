// The parts of the fused search. search.cu says how they fit together.
// Each function queues kernels on the stream and returns without waiting.
#pragma once

#include "kernels/cuda/cuda.cuh"
#include "kernels/cuda/search/search_groups.cuh"
#include "kernels/cuda/search/search_set.cuh"
#include "kernels/score_key.h"

constexpr uint32_t search_group_limit = 1024; // vectors that share a pass
constexpr uint32_t tile_rows = warp_lanes;    // what a warp takes at a time
constexpr uint32_t block_sort_limit = 4096;   // the largest k that one block sorts
static_assert(search_group_limit <= most_grid_rows, "kernels take a row of blocks a query");

constexpr uint16_t no_condition = UINT16_MAX;

// A query in one round.
struct query_task {
    search_query asked;
    uint64_t cutoff; // the lowest rank key that is kept, or a bare score that every tie reaches
    row_set set;     // rows that are excluded, or that must not be offered again
    query_groups groups;
    float *kept_vectors;  // where its rounded vectors stay for later rounds
    uint32_t sample_rank; // the cutoff rises to the sample's score of this rank, unless that is 0
    uint16_t first_vector;
    uint16_t vector_count;
    uint16_t condition;
    uint16_t mark_slot;
    bool fills_set;   // false if an earlier query has the same set
    bool offers_rows; // their numbers, which are yet to be scored, and not their keys
};

// What a round tells the host about a query.
struct query_verdict {
    uint64_t cutoff;   // as the sample left it
    uint64_t last_key; // of the last row found
    uint32_t offered;  // above the capacity, some rows were not stored
    uint32_t kept;     // stored rows that reached the cutoff
    uint32_t found;    // results
    bool has_nan;
    bool sat_out;      // nothing else holds then
    bool last_is_best; // no row can have a better score than last_key's
};

// What a prepared vector adds to the scan's bound. See search_bound.cuh.
struct query_terms {
    float length; // at least the norm of the operand; infinite if the bound does not hold
    float gain;   // the power of two by which the operand was scaled
    float sum;    // of the operand's elements
    float unit;   // ordered score = unit * score + shift, where the score of l2 is negated
    float shift;
    uint16_t query;
    bool is_exact; // tensor cores take its operand whole
    // These three hold for its whole query.
    bool has_nan;
    bool sits_out;     // for a NaN, or because the round scores the other way: see by_product
    bool zero_is_best; // for a distance, and for any score of zeros; never with a boost or ids
    double norm;

    // Whether that row and all after it miss the cutoff, whatever they hold.
    __device__ bool rules_out(uint32_t row, uint64_t cutoff) const
    {
        return zero_is_best && rank_key(0, row, true) < cutoff;
    }
};

// A weight of 0 is none. Loading a value and using it are apart, so that other loads go between.
struct row_boost {
    const void *values;
    double weight;
    bool of_ints;

    __device__ uint64_t load(uint32_t row) const
    {
        return of_ints ? static_cast<const uint64_t *>(values)[row]
                       : static_cast<const uint32_t *>(values)[row];
    }

    __device__ float of(uint64_t loaded) const
    {
        const double value = of_ints ? static_cast<double>(static_cast<int64_t>(loaded))
                                     : __uint_as_float(static_cast<uint32_t>(loaded));
        return static_cast<float>(weight * value);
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
    case ROW_FLOAT8:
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
    static_assert(ROW_TYPE_COUNT == 6, "a row type with products needs kernels that score it too");
    return measure == METRIC_DOT && (type == ROW_FLOAT16 || type == ROW_BFLOAT16);
}

// The gain is a power of two, so this is exact.
__device__ __forceinline__ float score_of_product(float product, float gain)
{
    return product * __uint_as_float(0x7f000000U - __float_as_uint(gain));
}

// A bit for each of a tile's rows that exists and is not skipped.
__device__ inline uint32_t rows_of_tile(uint32_t row_count, const uint32_t *skip, uint32_t tile)
{
    if (tile * tile_rows >= row_count)
        return 0;
    const uint32_t rows = UINT32_MAX >> (tile_rows - min(row_count - tile * tile_rows, tile_rows));
    return skip ? rows & ~skip[tile] : rows;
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
    const int64_t *ids;

    uint32_t query_count;
    uint32_t vector_count;
    uint32_t capacity;        // of each query's keys
    uint32_t key_stride;      // more, to make room for the best rows of a query with groups
    tag_filter common_filter; // passes every row that some query's filter passes
    bool filters_differ;
    bool has_filters;
    bool has_groups;
    bool has_boost;
    bool by_product; // the round is for the queries whose scores are products, or for the others
    row_boost boost;
    // Null, or for float32 rows a vector that the queries lie near: see search_bound.cuh.
    const float *centre;
    float centre_scale; // 1 for distances; for cosines it makes the centre no longer than 1

    const value_column *columns;   // by attribute
    const where_program *programs; // by condition
    const uint32_t *allowed;       // [tile_count(), conditions]; null if no query has one
    uint32_t conditions;
    uint32_t mark_slots; // queries beyond these share them
    uint32_t *marks; // [tile_count(), mark_slots]; if not null, a scan sets them and offers none

    query_task *tasks;
    query_terms *terms; // [vector_count]
    float *vectors;     // [vector_count, vector_stride()], rounded
    uint4 *operands;    // see operand_layout
    uint32_t *samples;  // [vector_count, sample_tiles]: a score key for each; they lie over `keys`
    uint32_t sample_tiles;
    uint32_t *counts;  // of the keys offered
    uint32_t *lengths; // with groups: of the keys that are sorted
    uint32_t *found;   // with groups: of each query's best rows
    uint64_t *keys;    // [query_count, key_stride]
    uint64_t *spare;   // as large, if all keys are to be sorted; else null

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
        return operand_layout_of(format, vector_count);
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

    __device__ float centre_at(uint32_t element) const
    {
        return centre && element < format.dim ? centre[element] * centre_scale : 0;
    }

    // Of a tile, as bits.
    __device__ uint32_t unskipped_rows(uint32_t tile) const
    {
        return rows_of_tile(row_count, skip, tile);
    }

    __device__ uint32_t rows_of_condition(uint32_t condition, uint32_t tile) const
    {
        return SPAN(SPAN_ROW(allowed, tile, tile_count(), conditions), condition, conditions);
    }

    __device__ uint32_t allowed_rows(const query_task &task, uint32_t tile) const
    {
        return task.condition == no_condition ? UINT32_MAX
                                              : rows_of_condition(task.condition, tile);
    }

    __device__ uint32_t &marked_rows(uint32_t slot, uint32_t tile) const
    {
        return SPAN(SPAN_ROW(marks, tile, tile_count(), mark_slots), slot, mark_slots);
    }

    __device__ void mark(const query_task &task, uint32_t tile, uint32_t tile_bits) const
    {
        atomicOr(&marked_rows(task.mark_slot, tile), tile_bits);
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

    __device__ query_task &task_of(uint32_t query) const
    {
        return SPAN(tasks, query, query_count);
    }

    __device__ query_terms &terms_of(uint32_t vector) const
    {
        return SPAN(terms, vector, vector_count);
    }

    __device__ bool sits_out(uint32_t query) const
    {
        return terms_of(task_of(query).first_vector).sits_out;
    }

    __device__ uint64_t *keys_of(uint32_t query) const
    {
        return SPAN_ROW(keys, query, query_count, key_stride);
    }

    __device__ uint32_t &sample_of(uint32_t vector, uint32_t tile) const
    {
        return SPAN(SPAN_ROW(samples, vector, vector_count, sample_tiles), tile, sample_tiles);
    }

    __device__ uint32_t stored(uint32_t query) const
    {
        return sits_out(query) ? 0 : min(SPAN(counts, query, query_count), capacity);
    }

    // What is added to the row's score. Needs `has_boost`.
    __device__ float boost_of(uint32_t row) const
    {
        return boost.of(boost.load(row));
    }

    __device__ uint64_t key_of(uint32_t row, float score) const
    {
        return rank_key(has_boost ? __fadd_rn(score, boost_of(row)) : score, row, largest());
    }

    // Whether a key reaches the query's cutoff, and the floor of its row's value.
    __device__ bool wants(uint32_t query, uint64_t key) const
    {
        const query_task &task = task_of(query);
        if (rank_key_is_below(key, task.cutoff, ids))
            return false;
        if (!has_groups || task.groups.best_count == 0)
            return true;
        const value_column &column = columns[task.groups.rule.attribute];
        return !rank_key_is_below(key, task.groups.floor_of(column, rank_key_position(key)), ids);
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

// In pinned memory.
struct staged_tasks {
    query_task tasks[search_group_limit];
    uint16_t owners[search_group_limit]; // of the vectors, if some query has several
    double norms[search_group_limit];    // of the vectors, from the device
};

// search_prepare.cu
// Copies the tasks, converts the vectors, and clears the counts.
void search_prepare(cuda_stream *on, const search_pass &pass, staged_tasks *staged);
// Adds the exclusions, in lists of at most `longest`, to sets that are clear.
void search_fill_sets(cuda_stream *on, const search_pass &pass, uint64_t longest);
void search_raise_cutoffs(cuda_stream *on, const search_pass &pass);

// search_scan.cu
void search_sample(cuda_stream *on, const search_pass &pass);
// Offers every eligible row that its query wants if scores are products, and otherwise every one
// that may reach its cutoff.
void search_scan(cuda_stream *on, const search_pass &pass);

// search_candidates.cu
void search_candidates(cuda_stream *on, const search_pass &pass, uint64_t longest);

// search_rescore.cu
// Turns the offered row numbers into keys, or into 0 where the query does not want them.
void search_rescore(cuda_stream *on, const search_pass &pass, uint32_t expected);

// search_marked.cu, for scores that are not products
// Offers the key of every eligible row that its query wants: of those marked, if there are marks.
void search_score_marked(cuda_stream *on, const search_pass &pass);

// search_groups.cu
// Sorts every query's keys and returns where they lie. One with groups gets its new best rows.
const uint64_t *search_sort_groups(cuda_stream *on, const search_pass &pass);

// search_finish.cu
// Writes each query's results from the keys that were stored, and its verdict.
void search_finish(cuda_stream *on, const search_pass &pass, uint32_t largest_k,
                   query_verdict *verdicts);
