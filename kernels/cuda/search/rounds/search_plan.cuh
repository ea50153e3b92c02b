// How a search is cut into groups of queries, and each group's sample, buffers and scratch.
// Host code. The same job always gets the same plans.
#pragma once

#include "kernels/cuda/narrow/narrow_round.cuh"
#include "kernels/cuda/search/where/search_conditions.cuh"

// Offsets into the scratch. A sample lies over the keys and what follows them, up to the sets.
struct search_scratch {
    size_t tasks, terms, kept_vectors, vectors, operands, counts, lengths, found, keys, spare,
        marks, sets, groups, conditions, allowed, unwanted, narrow;
    size_t bytes;
};

struct search_plan {
    uint32_t query_count;
    uint32_t vector_count;
    uint32_t largest_k;
    bool scans;            // if not, every row or candidate is scored exactly
    uint32_t sample_tiles; // 0 for no sample
    uint32_t expected;     // survivors for each query in the first round
    uint32_t capacity;
    uint32_t most_capacity; // of a round without a scan
    uint32_t carried;       // keys that a query with groups brings along; 0 if none has groups
    uint64_t key_count;     // for all queries
    uint32_t mark_slots;    // 0 if there is no room for marks
    bool sorts_all;         // the keys are too many for one block
    conditions_size conditions;
    narrow_plan narrow;
    search_scratch scratch;

    // For so many queries in a round without a scan.
    uint32_t capacity_among(uint32_t queries) const
    {
        return static_cast<uint32_t>(min_u64(most_capacity, key_count / queries - carried));
    }
};

// For the longest group from query `first` on that fits the scratch limit.
search_plan search_plan_group(const search_job &job, uint32_t first);

// The rank among all rows down to which the query may have to look.
uint64_t search_depth(query_range queries, uint32_t at);

// The rank in the sample whose score very likely leaves the query k rows.
uint32_t search_sample_rank(query_range queries, uint32_t at, uint32_t sample_tiles);

// A set without its memory.
row_set search_set_for(query_range queries, uint32_t at, const search_plan &plan);
bool search_shares_set(query_range queries, uint32_t a, uint32_t b);

// The most rows that a query keeps for its groups; 0 if it has none.
uint32_t search_grouped_rows(query_range queries, uint32_t at);
