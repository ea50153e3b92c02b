// Sorting lists of 64-bit keys of any length, whose counts only the device knows.
#pragma once

#include "kernels/cuda/select/select_block.cuh"

// The network of block_sort(), with a comparison that looks at ids.
template <unsigned threads>
__device__ void block_sort_with_ids(uint64_t *keys, uint32_t count, const int64_t *ids)
{
    const auto order = [ids](uint64_t &first, uint64_t &second) {
        const uint64_t a = first;
        if (rank_key_is_below(a, second, ids)) {
            first = second;
            second = a;
        }
    };
    __syncthreads();
    for (uint32_t half = 1; half < count; half *= 2)
        for (uint32_t step = half; step > 0; step /= 2)
            order_across<threads>(keys, count, step, step == half ? 2 * half - 1 : step, order);
}

struct key_lists {
    uint64_t *keys;         // [lists, stride]
    uint64_t *spare;        // as large, with any content
    const uint32_t *counts; // [lists]; one above `stride` counts as `stride`
    uint32_t lists;         // at most 65,535
    uint32_t stride;        // at most 2^30
    const int64_t *ids;     // null, or by position: rank keys with equal scores then go by these
};

// Sorts each list, highest first, without waiting. Returns `keys` or `spare`: where they will lie.
uint64_t *cuda_sort_keys(cuda_stream *on, const key_lists &job);
