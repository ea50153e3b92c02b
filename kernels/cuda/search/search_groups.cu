// The limit for each value. A query's keys are sorted, and taken from the best down while their
// value has room. Its best rows of the last round take part too, so its floors never fall.
#include "kernels/cuda/search/search.cuh"
#include "kernels/cuda/select/select_sort.cuh"

namespace
{

constexpr unsigned group_threads = 1024;

// A block a query.
__global__ void __launch_bounds__(group_threads)
    add_earlier_best(const __grid_constant__ search_pass pass)
{
    follow_previous_kernel();
    const uint32_t query = blockIdx.x;
    const query_groups &groups = pass.task_of(query).groups;
    const uint32_t stored = pass.stored(query);
    for (uint32_t at = threadIdx.x; at < groups.best_count; at += group_threads)
        SPAN(pass.keys_of(query), stored + at, pass.key_stride) = groups.best()[at];
    if (threadIdx.x == 0)
        SPAN(pass.lengths, query, pass.query_count) = stored + groups.best_count;
}

struct contender {
    uint64_t key; // 0 for none
    int64_t value;
    bool grouped; // it has a value
};

// None for a repeat, and for a row whose value is known to be full.
__device__ contender contender_at(const query_groups &groups, const value_column &column,
                                  const uint64_t *keys, uint32_t at, uint32_t count)
{
    const uint64_t key = at < count ? keys[at] : 0;
    if (key == 0 || (at > 0 && key == keys[at - 1]))
        return {};
    const uint32_t row = rank_key_position(key);
    if (groups.floor_of(column, row) != 0)
        return {};
    return {key, value_key(&column, row), value_is_present(&column, row)};
}

// A warp counts its rows, which are in order. True if the lane's has room.
__device__ bool finds_room(const query_groups &groups, contender own)
{
    const unsigned lane = threadIdx.x % warp_lanes;
    const unsigned peers =
        __match_any_sync(all_lanes, own.value) & __ballot_sync(all_lanes, own.grouped);
    uint32_t at = own.grouped ? groups.find(own.value) : 0;
    const uint32_t before = own.grouped ? groups.entries[at].count : 0;
    const uint32_t rank = before + __popc(peers & ((1U << lane) - 1));
    __syncwarp();
    if (own.grouped && rank == before) {
        // Two new values may have found the same free entry.
        while (before == 0 && atomicCAS(&groups.entries[at].count, 0U, 1U) != 0)
            at = groups.after(at);
        groups.entries[at].value = own.value;
        atomicExch(&groups.entries[at].count, before + __popc(peers));
    }
    at = __shfl_sync(all_lanes, at, own.grouped ? __ffs(static_cast<int>(peers)) - 1 : lane);
    if (own.grouped && rank + 1 == groups.rule.limit)
        groups.entries[at].floor = own.key;
    __syncwarp();
    return own.key != 0 && (!own.grouped || rank < groups.rule.limit);
}

// One warp adds a block's contenders to the `found` best rows, and returns their new number.
__device__ uint32_t take_contenders(const query_task &task, const contender *contenders,
                                    uint32_t found)
{
    const unsigned lane = threadIdx.x % warp_lanes;
    for (uint32_t at = lane; at < group_threads && found < task.asked.k; at += warp_lanes) {
        const contender own = contenders[at];
        if (!__any_sync(all_lanes, own.key != 0))
            continue;
        const bool stays = finds_room(task.groups, own);
        const unsigned staying = __ballot_sync(all_lanes, stays);
        const uint32_t place = found + __popc(staying & ((1U << lane) - 1));
        if (stays && place < task.asked.k)
            task.groups.best()[place] = own.key;
        found = min(found + __popc(staying), task.asked.k);
    }
    return found;
}

// A block a query. All its threads look rows up, and one warp counts those that are left. Bound by
// memory latency.
__global__ void __launch_bounds__(group_threads)
    keep_within_limits(const __grid_constant__ search_pass pass, const uint64_t *sorted)
{
    __shared__ contender contenders[group_threads];
    __shared__ uint32_t found_so_far;
    follow_previous_kernel();
    const uint32_t query = blockIdx.x;
    const query_task &task = pass.task_of(query);
    const query_groups &groups = task.groups;
    if (groups.rule.limit == 0)
        return;
    const value_column column = pass.columns[groups.rule.attribute];
    const uint64_t *keys = SPAN_ROW(sorted, query, pass.query_count, pass.key_stride);
    const uint32_t count = pass.lengths[query];
    for (uint32_t at = threadIdx.x; at < groups.entry_count; at += group_threads)
        groups.entries[at] = {};
    __syncthreads();
    uint32_t found = 0;
    for (uint32_t first = 0; first < count && found < task.asked.k && keys[first] != 0;
         first += group_threads) {
        contenders[threadIdx.x] = contender_at(groups, column, keys, first + threadIdx.x, count);
        if (!__syncthreads_or(contenders[threadIdx.x].key != 0))
            continue;
        if (threadIdx.x < warp_lanes)
            found = take_contenders(task, contenders, found);
        if (threadIdx.x == 0)
            found_so_far = found;
        __syncthreads();
        found = found_so_far;
    }
    if (threadIdx.x == 0)
        SPAN(pass.found, query, pass.query_count) = found;
}

} // namespace

const uint64_t *search_sort_groups(cuda_stream *on, const search_pass &pass)
{
    const launch_shape shape = {pass.query_count, group_threads};
    search_launch(on, kernel_of<add_earlier_best, group_threads>(), shape, pass);
    const uint64_t *sorted = cuda_sort_keys(
        on, {pass.keys, pass.spare, pass.lengths, pass.query_count, pass.key_stride, pass.ids});
    search_launch(on, kernel_of<keep_within_limits, group_threads>(), shape, pass, sorted);
    return sorted;
}
