// How a search is cut into groups of queries, and each group's sample, buffers and scratch.
// Host code. The same job always gets the same plans.
#pragma once

#include "kernels/cuda/search/search.cuh"

// Offsets into the scratch.
struct search_scratch {
    size_t tasks, terms, first_vectors, vectors, operands, counts, keys, spare, sets, repeats,
        fresh_tiles;
    size_t bytes;
};

struct search_plan {
    uint32_t query_count;
    uint32_t largest_k;
    bool scans;            // if not, every row or candidate is scored exactly
    uint32_t sample_tiles; // 0 for no sample
    uint32_t expected;     // survivors for each query in the first round
    uint32_t capacity;
    bool sorts_all; // the keys are too many for one block
    search_scratch scratch;
};

// For the longest group from query `first` on that fits the scratch limit.
search_plan search_plan_group(const search_job &job, uint32_t first);

// The rank in the sample whose score very likely leaves the query k rows.
uint32_t search_sample_rank(const search_job &job, const search_query &query,
                            uint32_t sample_tiles);

// A set without its memory.
row_set search_set_for(const search_job &job, const search_query &query);
bool search_shares_set(const search_job &job, const search_query &a, const search_query &b);
