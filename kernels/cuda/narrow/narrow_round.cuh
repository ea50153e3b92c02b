// What a search needs in order to take a round through integer codes; narrow.cuh tells how.
// Host code. The same job always gets the same plan, whatever its copy holds.
#pragma once

#include "kernels/cuda/narrow/narrow.cuh"

struct narrow_plan {
    uint32_t capacity; // 0 if the job has no codes to scan, or wants too many of its rows
    uint32_t sample_tiles;
    row_fetch fetch; // without its memory
    // Offsets into its part of the scratch.
    size_t vectors, codes, counts, lists, page_counts, wanted, fetched;
    size_t bytes;
};

// `depth` is the deepest rank that a query may need.
narrow_plan narrow_plan_for(const search_job &job, uint32_t vectors, uint64_t depth);

// A copy serves only if it holds all of the job's rows.
bool narrow_copy_serves(const search_job &job);
bool narrow_serves(const search_job &job, const narrow_plan &plan);

struct narrow_round {
    const search_job &job;
    const narrow_plan &plan;
    void *scratch;
    narrow_verdict *verdicts;
    bool samples; // some task has a `sample_rank`
};

// Offers the key of every eligible row that its query wants, unless the verdict says otherwise.
void narrow_offer(cuda_stream *on, const search_pass &pass, const narrow_round &round);
