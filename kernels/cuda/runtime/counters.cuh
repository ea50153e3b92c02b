// Counting and appending from kernels, with few atomics. Whole warps call these.
#pragma once

#include "kernels/cuda/cuda.cuh"

__device__ __forceinline__ unsigned lane_number()
{
    return threadIdx.x % warp_lanes;
}

__device__ __forceinline__ uint32_t thread_number()
{
    return blockIdx.x * blockDim.x + threadIdx.x;
}

// For kernels that nearly always count something.
inline kernel_counters *expected_counter_sets(cuda_stream *on)
{
    on->expect_counter_sets = true;
    return on->sink.counter_sets;
}

// Adds `amount` for each lane that `counts` to a member of that lane's counters.
template <typename Count>
__device__ __forceinline__ void count_by_lanes(kernel_counters *counter_sets, uint32_t number,
                                               Count kernel_counters::*member, bool counts,
                                               Count amount = 1)
{
    const unsigned counting = __ballot_sync(all_lanes, counts);
    if (!counts)
        return;
    const unsigned peers = __match_any_sync(counting, number);
    if (lane_number() == __ffs(peers) - 1U)
        atomicAdd(&(SPAN(counter_sets, number, KERNEL_COUNTER_SETS).*member),
                  amount * __popc(peers));
}

// The same for whole blocks, with one atomic for all the threads that count into the set that is
// given as `likely`. Atomics on one address take a nanosecond each, however many run at once.
template <typename Count>
__device__ __forceinline__ void count_by_block(kernel_counters *counter_sets, uint32_t number,
                                               uint32_t likely, Count kernel_counters::*member,
                                               bool counts, Count amount = 1)
{
    const int total = __syncthreads_count(counts && number == likely);
    if (threadIdx.x == 0 && total > 0)
        atomicAdd(&(SPAN(counter_sets, likely, KERNEL_COUNTER_SETS).*member), amount * total);
    count_by_lanes(counter_sets, number, member, counts && number != likely, amount);
}

// A place in a list for each thread that `appends`, for one atomic a block. Whole blocks call it,
// once.
__device__ __forceinline__ uint32_t block_append(uint32_t *length, bool appends)
{
    __shared__ uint32_t warp_counts[warp_lanes];
    __shared__ uint32_t block_first;
    const unsigned appending = __ballot_sync(all_lanes, appends);
    const unsigned warp = threadIdx.x / warp_lanes;
    if (lane_number() == 0)
        warp_counts[warp] = __popc(appending);
    const uint32_t total = __syncthreads_count(appends);
    if (threadIdx.x == 0)
        block_first = total ? atomicAdd(length, total) : 0;
    const uint32_t before =
        __reduce_add_sync(all_lanes, lane_number() < warp ? warp_counts[lane_number()] : 0);
    __syncthreads();
    return block_first + before + __popc(appending & ((1U << lane_number()) - 1));
}
