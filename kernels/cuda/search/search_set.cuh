// A set of rows in device memory: a hash table with linear probing, or a bitmap where that is
// smaller. It starts as zeros. Any number of threads may add at once.
#pragma once

#include "kernels/cuda/cuda.cuh"

struct row_set {
    uint32_t *words;
    uint32_t word_count; // 0 for a set that stays empty
    bool is_bitmap;

    // The shape for up to `members` of `row_count` rows. A hash table always keeps a free word.
    static row_set sized_for(uint64_t members, uint32_t row_count)
    {
        constexpr uint64_t roomy_limit = 1 << 20;
        const uint64_t hashed = members <= roomy_limit ? 3 * members : members + members / 4;
        const uint64_t mapped = bitmap_words(row_count);
        return {nullptr, static_cast<uint32_t>(min_u64(hashed, mapped)), mapped <= hashed};
    }

    __device__ uint32_t home(uint32_t row) const
    {
        return __umulhi(static_cast<uint32_t>(mix_u64(row)), word_count);
    }

    __device__ uint32_t after(uint32_t at) const
    {
        return at + 1 == word_count ? 0 : at + 1;
    }

    // True if the row is new.
    __device__ bool add(uint32_t row) const
    {
        if (is_bitmap)
            return add_bit(row);
        for (uint32_t at = home(row);; at = after(at)) {
            const uint32_t found = atomicCAS(&SPAN(words, at, word_count), 0U, row + 1);
            if (found == 0 || found == row + 1)
                return found == 0;
        }
    }

    __device__ bool add_bit(uint32_t row) const
    {
        return !(atomicOr(&SPAN(words, row / 32, word_count), 1U << row % 32) >> row % 32 & 1U);
    }

    // The same for those lanes of a whole warp that have a row. False too if the table is full, or
    // as soon as gives_up() is true. Lanes loop together, or else the scan would spill registers.
    template <typename GivesUp>
    __device__ __forceinline__ bool add_in_warp(bool has_row, uint32_t row, GivesUp gives_up) const
    {
        constexpr uint32_t patient_probes = 16;
        bool is_new = has_row && is_bitmap && add_bit(row);
        bool probes = has_row && !is_bitmap;
        for (uint32_t at = home(row), count = 1; __any_sync(all_lanes, probes);
             at = after(at), count++) {
            if (!probes)
                continue;
            const uint32_t found = atomicCAS(&SPAN(words, at, word_count), 0U, row + 1);
            is_new = found == 0;
            probes = !is_new && found != row + 1 && count < word_count &&
                     (count < patient_probes || !gives_up());
        }
        return is_new;
    }

    __device__ bool has(uint32_t row) const
    {
        if (word_count == 0)
            return false;
        if (is_bitmap)
            return SPAN(words, row / 32, word_count) >> row % 32 & 1U;
        for (uint32_t at = home(row);; at = after(at)) {
            const uint32_t found = SPAN(words, at, word_count);
            if (found == 0 || found == row + 1)
                return found != 0;
        }
    }
};
