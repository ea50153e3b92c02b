// Radix select and sort of 64-bit keys by one block. Higher keys are better.
//
// Every thread of a one-dimensional block of `threads` calls each function, with the same
// arguments. A function has passed a barrier after its last write to shared memory when it returns,
// and `select_shared` may go straight into the next call.
#pragma once

#include "kernels/cuda/cuda.cuh"
#include "kernels/score_key.h"

constexpr unsigned bins_per_thread = 4;

// Both ends belong to it. It is empty if low > high.
struct key_range {
    uint64_t low;
    uint64_t high;

    __device__ bool holds(uint64_t key) const
    {
        return key >= low && key <= high;
    }

    __device__ void take_in(uint64_t key)
    {
        low = min_u64(low, key);
        high = max_u64(high, key);
    }
};

PORTABLE key_range no_keys()
{
    return {UINT64_MAX, 0};
}

PORTABLE key_range all_keys()
{
    return {RANK_KEY_WORST, RANK_KEY_BEST};
}

// The digit of a radix pass: `bins` ranges of 2^shift keys from `low` on, the last one without
// an end. It follows the range that is left, so keys that lie close together still spread out.
template <unsigned bins>
struct key_digit {
    uint64_t low;
    unsigned shift;

    __device__ static key_digit over(key_range range)
    {
        return {range.low, 64U - __clzll(static_cast<long long>((range.high - range.low) / bins))};
    }

    __device__ uint32_t of(uint64_t key) const
    {
        return static_cast<uint32_t>(min_u64((key - low) >> shift, bins - 1));
    }

    // The part of `seen` in a bin that has a key.
    __device__ key_range part(uint32_t bin, key_range seen) const
    {
        const uint64_t first = low + (uint64_t{bin} << shift);
        const uint64_t last = first + min_u64((uint64_t{1} << shift) - 1, seen.high - first);
        return {max_u64(first, seen.low), bin == bins - 1 ? seen.high : last};
    }
};

struct bin_choice {
    uint32_t bin;
    uint32_t above; // keys in higher bins
    uint32_t count;
};

template <unsigned threads>
struct select_shared {
    static constexpr unsigned bin_count = threads * bins_per_thread;
    static constexpr unsigned warps = threads / warp_lanes;

    alignas(16) uint32_t bins[bin_count];
    key_range warp_ranges[warps];
    uint32_t warp_counts[warps];
    bin_choice choice;

    __device__ uint4 &own_bins()
    {
        return SPAN(reinterpret_cast<uint4 *>(bins), threadIdx.x, threads);
    }
};

__device__ inline uint64_t warp_highest(uint64_t key)
{
    const uint32_t upper = __reduce_max_sync(all_lanes, static_cast<uint32_t>(key >> 32));
    const uint32_t lower = key >> 32 == upper ? static_cast<uint32_t>(key) : 0;
    return uint64_t{upper} << 32 | __reduce_max_sync(all_lanes, lower);
}

__device__ inline key_range warp_range(key_range own)
{
    return {~warp_highest(~own.low), warp_highest(own.high)};
}

struct key_census {
    key_range range;
    uint32_t count;
};

// Joins what each thread has seen.
template <unsigned threads>
__device__ key_census block_census(select_shared<threads> &shared, key_census own)
{
    const unsigned lane = threadIdx.x % warp_lanes;
    own = {warp_range(own.range), __reduce_add_sync(all_lanes, own.count)};
    if (lane == 0) {
        SPAN(shared.warp_ranges, threadIdx.x / warp_lanes, shared.warps) = own.range;
        SPAN(shared.warp_counts, threadIdx.x / warp_lanes, shared.warps) = own.count;
    }
    __syncthreads();
    own = lane < shared.warps ? key_census{shared.warp_ranges[lane], shared.warp_counts[lane]}
                              : key_census{no_keys(), 0};
    __syncthreads();
    return {warp_range(own.range), __reduce_add_sync(all_lanes, own.count)};
}

// The bin with the key of that rank, counted from 1 at the top. Each thread brings its own bins.
template <unsigned threads>
__device__ bin_choice block_choose_bin(select_shared<threads> &shared, uint4 own, uint32_t rank)
{
    const unsigned lane = threadIdx.x % warp_lanes;
    const unsigned warp = threadIdx.x / warp_lanes;
    const uint32_t counts[bins_per_thread] = {own.x, own.y, own.z, own.w};
    const uint32_t own_total = own.x + own.y + own.z + own.w;
    uint32_t from_here = own_total;
    for (unsigned step = 1; step < warp_lanes; step *= 2) {
        const uint32_t further = __shfl_down_sync(all_lanes, from_here, step);
        from_here += lane + step < warp_lanes ? further : 0;
    }
    if (lane == 0)
        SPAN(shared.warp_counts, warp, shared.warps) = from_here;
    __syncthreads();
    const uint32_t higher = lane > warp && lane < shared.warps ? shared.warp_counts[lane] : 0;
    uint32_t above = from_here - own_total + __reduce_add_sync(all_lanes, higher);
#pragma unroll
    for (int i = bins_per_thread - 1; i >= 0; i--) {
        if (above < rank && rank - above <= counts[i])
            shared.choice = {threadIdx.x * bins_per_thread + i, above, counts[i]};
        above += counts[i];
    }
    __syncthreads();
    return shared.choice;
}

// The range that holds the best `wanted` (at least 1) of the distinct keys within `range`, and no
// other. If there are no more than that, it starts at range.low. It ends at the best key.
// `for_each(visit)` calls visit(key) on this thread's share of the keys, once for each pass.
template <unsigned threads, typename ForEach>
__device__ key_range block_select(select_shared<threads> &shared, ForEach for_each, uint32_t wanted,
                                  key_range range = all_keys())
{
    key_census own = {no_keys(), 0};
    for_each([&](uint64_t key) {
        if (range.holds(key)) {
            own.range.take_in(key);
            own.count++;
        }
    });
    const key_census all = block_census(shared, own);
    if (all.count <= wanted)
        return {range.low, all.range.high};

    range = all.range;
    // The bound on passes matters only for keys that repeat, or change between them.
    constexpr unsigned most_passes = 10;
    for (uint32_t pass = 0, left = all.count; left > wanted && pass < most_passes; pass++) {
        const auto digit = key_digit<threads * bins_per_thread>::over(range);
        shared.own_bins() = {};
        __syncthreads();
        own.range = no_keys();
        for_each([&](uint64_t key) {
            if (range.holds(key)) {
                own.range.take_in(key);
                atomicAdd(&SPAN(shared.bins, digit.of(key), shared.bin_count), 1U);
            }
        });
        const key_range seen = block_census(shared, own).range;
        const bin_choice choice = block_choose_bin(shared, shared.own_bins(), wanted);
        range = digit.part(choice.bin, seen);
        wanted -= choice.above;
        left = choice.count;
    }
    return {range.low, all.range.high};
}

// A `for_each` over an array.
template <unsigned threads>
struct key_array {
    const uint64_t *keys;
    uint32_t count;

    template <typename Visit>
    __device__ void operator()(Visit visit) const
    {
#pragma unroll 4
        for (uint32_t at = threadIdx.x; at < count; at += threads)
            visit(SPAN(keys, at, count));
    }
};

// The sort is a bitonic network whose every comparison puts the better key first, so places past
// the last key need not exist. A stage joins sorted runs of `half` keys: it compares mirrored
// places, and then places half / 2, half / 4, ... 1 apart.

// 64 neighbouring keys of the network, in a warp's registers.
struct sort_chunk {
    static constexpr uint32_t size = 2 * warp_lanes;

    uint64_t first;  // at twice the lane's number
    uint64_t second; // at the place after it

    __device__ static uint64_t keep(uint64_t own, uint64_t other, bool better)
    {
        return (own > other) == better ? own : other;
    }

    __device__ void compare_mirrored(uint32_t half)
    {
        const bool better = !(threadIdx.x & half / 2);
        const uint64_t other_first = __shfl_xor_sync(all_lanes, first, half - 1);
        first = keep(first, __shfl_xor_sync(all_lanes, second, half - 1), better);
        second = keep(second, other_first, better);
    }

    __device__ void compare_from(uint32_t widest_step)
    {
#pragma unroll
        for (uint32_t lanes = widest_step / 2; lanes > 0; lanes /= 2) {
            const bool better = !(threadIdx.x & lanes);
            first = keep(first, __shfl_xor_sync(all_lanes, first, lanes), better);
            second = keep(second, __shfl_xor_sync(all_lanes, second, lanes), better);
        }
        *this = {max_u64(first, second), min_u64(first, second)};
    }

    __device__ void sort()
    {
        compare_from(1);
#pragma unroll
        for (uint32_t half = 2; half < size; half *= 2) {
            compare_mirrored(half);
            compare_from(half / 2);
        }
    }
};

template <unsigned threads, typename Change>
__device__ void for_each_chunk(uint64_t *keys, uint32_t count, Change change)
{
    for (uint32_t at = 2 * threadIdx.x; at - at % sort_chunk::size < count; at += 2 * threads) {
        sort_chunk chunk = {at < count ? SPAN(keys, at, count) : 0,
                            at + 1 < count ? SPAN(keys, at + 1, count) : 0};
        change(chunk);
        if (at < count)
            keys[at] = chunk.first;
        if (at + 1 < count)
            keys[at + 1] = chunk.second;
    }
    __syncthreads();
}

// Calls order(first, second) for each place without the bit `step`, and the place that differs from
// it by `flip`.
template <unsigned threads, typename Order>
__device__ void order_across(uint64_t *keys, uint32_t count, uint32_t step, uint32_t flip,
                             Order order)
{
    for (uint32_t pair = threadIdx.x;; pair += threads) {
        const uint32_t first = 2 * pair - (pair & (step - 1));
        const uint32_t second = first ^ flip;
        if (first >= count)
            break;
        if (second < count)
            order(SPAN(keys, first, count), SPAN(keys, second, count));
    }
    __syncthreads();
}

template <unsigned threads>
__device__ void compare_across(uint64_t *keys, uint32_t count, uint32_t step, uint32_t flip)
{
    order_across<threads>(keys, count, step, flip, [](uint64_t &first, uint64_t &second) {
        const uint64_t a = first;
        const uint64_t b = second;
        first = max_u64(a, b);
        second = min_u64(a, b);
    });
}

// Sorts `count` keys in shared memory, best first, after a barrier of its own.
template <unsigned threads>
__device__ void block_sort(uint64_t *keys, uint32_t count)
{
    __syncthreads();
    for_each_chunk<threads>(keys, count, [](sort_chunk &chunk) { chunk.sort(); });
    for (uint32_t half = sort_chunk::size; half < count; half *= 2) {
        compare_across<threads>(keys, count, half, 2 * half - 1);
        for (uint32_t step = half / 2; step >= sort_chunk::size; step /= 2)
            compare_across<threads>(keys, count, step, step);
        for_each_chunk<threads>(keys, count,
                                [](sort_chunk &chunk) { chunk.compare_from(chunk.size / 2); });
    }
}
