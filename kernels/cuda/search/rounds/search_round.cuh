// A group of queries, and one round of those among them that stand alike. Host code.
#pragma once

#include "kernels/cuda/search/rounds/search_progress.cuh"

// The stream's pinned memory.
struct staged_round {
    staged_tasks asked;
    query_verdict verdicts[search_group_limit];
    narrow_verdict narrow_verdicts[search_group_limit];
};
static_assert(sizeof(staged_round) <= staging_bytes);

// What lasts from round to round.
struct search_group_state {
    cuda_stream *const on;
    const query_range queries;
    const search_plan &plan;
    const search_job &job = queries.job;
    staged_round &staged = *reinterpret_cast<staged_round *>(on->staging);
    device_conditions conditions = {};
    const uint32_t *skip = job.skip;
    query_progress progress[search_group_limit];

    search_group_state(cuda_stream *stream, query_range range, const search_plan &chosen)
        : on(stream), queries(range), plan(chosen)
    {
    }

    template <typename Item>
    Item *scratch(size_t offset) const
    {
        return reinterpret_cast<Item *>(static_cast<uint8_t *>(job.scratch) + offset);
    }

    stream *opaque() const
    {
        return reinterpret_cast<stream *>(on);
    }

    // All that is the same in every round.
    search_pass table_pass() const;
};

// They agree in stage, boost, and the way in which they are scored and bounded.
struct round_members {
    uint16_t queries[search_group_limit];
    uint32_t count;
};

// Queues the round, whose verdicts will be staged in the members' order. Returns its capacity.
uint32_t search_queue_round(search_group_state &group, const round_members &members);
