// Locating a warp's ids together. The results are those of kernels/locate.h.
#pragma once

#include "kernels/cuda/tally.cuh"
#include "kernels/locate.h"

// Four lanes read each of their four buckets together, an entry a lane, so that a bucket is one
// request to memory and not four.
__device__ __forceinline__ found_word index_seek_together(index_view index, uint32_t table,
                                                          uint64_t id, bool seeks)
{
    const uint32_t way = lane_number() % INDEX_BUCKET;
    const uint32_t first_lane = lane_number() - way;
    constexpr uint32_t done = UINT32_MAX;
    uint32_t bucket = seeks ? index_home(index, table, id) / INDEX_BUCKET : done;
    found_word found = {};
    for (uint32_t at = 0; at < INDEX_WINDOW && __any_sync(all_lanes, bucket != done);
         at += INDEX_BUCKET) {
        index_entry entries[INDEX_BUCKET] = {};
#pragma unroll
        for (uint32_t i = 0; i < INDEX_BUCKET; i++) {
            const uint64_t theirs = __shfl_sync(all_lanes, bucket, first_lane + i);
            if (theirs != done)
                entries[i] = SPAN(index.entries, theirs * INDEX_BUCKET + at + way,
                                  index_size(index.buckets));
        }
#pragma unroll
        for (uint32_t i = 0; i < INDEX_BUCKET; i++) {
            const uint64_t their_id = __shfl_sync(all_lanes, id, first_lane + i);
            const uint32_t ways =
                __ballot_sync(all_lanes, index_entry_holds(entries[i], table, their_id)) >>
                    first_lane &
                ((1U << INDEX_BUCKET) - 1);
            const uint32_t holder = __ffs(ways) - 1;
            const uint32_t word = __shfl_sync(all_lanes, entries[i].word, first_lane + holder);
            if (way == i && ways) {
                found = {word, &index.entries[uint64_t{bucket} * INDEX_BUCKET + at + holder].word};
                bucket = done;
            }
        }
    }
    return found;
}

// Whole warps call it, on one feature. A lane that locates nothing gets LOCATION_PADDING.
__device__ __forceinline__ uint64_t locate_together(const gather_feature &feature,
                                                    uint32_t position, bool locates)
{
    const table_view &table = feature.table;
    if (feature.locations)
        return locates ? SPAN(feature.locations, position, feature.ids.count) : LOCATION_PADDING;
    const int64_t id = locates ? integers_at(feature.ids, position) : ID_PADDING;
    const uint64_t bounds = locate_bounds(&table, id);
    const bool seeks = bounds == LOCATION_MISS;
    if (!locate_uses_index(&table))
        return seeks ? locate_dense(&table, id) : bounds;
    const found_word found = index_seek_together(table.index, table.tag, id, seeks);
    return seeks ? locate_word(&table, found) : bounds;
}
