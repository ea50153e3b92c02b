// Sorting lists of 64-bit keys of any length, whose counts only the device knows.
#pragma once

#include "kernels/cuda/cuda.cuh"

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
