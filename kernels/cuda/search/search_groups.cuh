// What a query with a limit for each value keeps from round to round: its best rows so far, and a
// hash table of their values. A value that has its fill has a floor, the key of its last row.
#pragma once

#include "kernels/cuda/cuda.cuh"

struct group_entry {
    int64_t value;
    uint64_t floor; // 0 while the value has room
    uint32_t count; // 0 for a free entry
};

struct query_groups {
    group_entry *entries; // and after them, the keys of the best rows
    uint32_t entry_count;
    uint32_t best_count; // 0 before the first round, when the entries have any content
    search_group rule;

    // A warp takes its rows together, so it may count a few past the k-th.
    static uint32_t entries_for(uint32_t k)
    {
        return 2 * (k + warp_lanes);
    }

    static size_t bytes_for(uint32_t k)
    {
        return k == 0 ? 0 : entries_for(k) * sizeof(group_entry) + k * sizeof(uint64_t);
    }

    __device__ uint64_t *best() const
    {
        return reinterpret_cast<uint64_t *>(entries + entry_count);
    }

    __device__ uint32_t after(uint32_t at) const
    {
        return at + 1 == entry_count ? 0 : at + 1;
    }

    // The place of the value's entry, or of the free one where the search for it ends.
    __device__ uint32_t find(int64_t value) const
    {
        uint32_t at = __umulhi(static_cast<uint32_t>(mix_u64(value)), entry_count);
        while (SPAN(entries, at, entry_count).count > 0 && entries[at].value != value)
            at = after(at);
        return at;
    }

    __device__ uint64_t floor_of(const value_column &column, uint32_t row) const
    {
        return value_is_present(&column, row) ? entries[find(value_key(&column, row))].floor : 0;
    }
};
