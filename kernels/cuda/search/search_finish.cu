// The end of a round: the best stored keys become results, and the host learns how the round went.
#include "kernels/cuda/search/search.cuh"
#include "kernels/cuda/select/select_block.cuh"
#include "kernels/cuda/select/select_sort.cuh"

namespace
{

constexpr unsigned finish_threads = 1024;

// Key 0 gives padding.
__device__ void write_result(const search_pass &pass, const search_query &asked, uint32_t place,
                             uint64_t key)
{
    SPAN(asked.numbers, place, asked.k) =
        key ? static_cast<int64_t>(pass.first + rank_key_position(key)) : -1;
    SPAN(asked.scores, place, asked.k) =
        key ? rank_key_score(key, pass.largest()) : score_worst(pass.largest());
}

__device__ void write_verdict(const search_pass &pass, uint32_t query, uint32_t kept,
                              uint32_t found, uint64_t last_key, query_verdict *verdicts)
{
    const query_task &task = pass.task_of(query);
    *task.asked.count = static_cast<int32_t>(found);
    const query_terms &terms = pass.terms_of(task.first_vector);
    SPAN(verdicts, query, pass.query_count) = {
        .cutoff = task.cutoff,
        .last_key = last_key,
        .offered = pass.counts[query],
        .kept = kept,
        .found = found,
        .has_nan = terms.has_nan,
        .sat_out = terms.sits_out,
        .last_is_best = terms.rules_out(pass.row_count, last_key),
    };
}

// How many of these sorted keys are at least `least`.
__device__ uint32_t count_from(const uint64_t *keys, uint32_t count, uint64_t least)
{
    uint32_t found = 0;
    for (uint32_t step = count ? 1U << (31 - __clz(static_cast<int>(count))) : 0; step > 0;
         step /= 2)
        if (found + step <= count && keys[found + step - 1] >= least)
            found += step;
    return found;
}

// Of the keys that tie with the last one chosen, those with the lowest ids take the places. The
// highest of these ids comes last.
__device__ void break_ties(select_shared<finish_threads> &shared, const int64_t *ids,
                           key_array<finish_threads> keys, uint64_t *chosen, uint32_t count)
{
    __shared__ uint32_t next_place;
    const uint64_t score = chosen[count - 1] >> 32;
    const uint32_t first = count_from(chosen, count, (score + 1) << 32);
    const auto for_each_tie = [&](auto visit) {
        keys([&](uint64_t key) {
            if (key >> 32 == score)
                visit(key, rank_key_of_id(ids, key));
        });
    };
    const auto for_each_id = [&](auto visit) {
        for_each_tie([&](uint64_t, uint64_t id) { visit(id); });
    };
    if (threadIdx.x == 0)
        next_place = first;
    const key_range lowest = block_select(shared, for_each_id, count - first, {0, UINT64_MAX});
    key_census own = {no_keys(), 0};
    for_each_id([&](uint64_t id) {
        if (lowest.holds(id))
            own.range.take_in(id);
    });
    const uint64_t last = block_census(shared, own).range.low;
    for_each_tie([&](uint64_t key, uint64_t id) {
        if (lowest.holds(id))
            SPAN(chosen, id == last ? count - 1 : atomicAdd(&next_place, 1U), count) = key;
    });
    __syncthreads();
}

// The host puts ties in the order of their ids, but takes far longer over a long run.
__device__ void order_long_ties(const int64_t *ids, uint64_t *chosen, uint32_t count)
{
    constexpr uint32_t long_run = 16;
    bool has_long_run = false;
    for (uint32_t place = threadIdx.x; place + long_run < count; place += finish_threads)
        has_long_run |= chosen[place] >> 32 == chosen[place + long_run] >> 32;
    if (__syncthreads_or(has_long_run))
        block_sort_with_ids<finish_threads>(chosen, count, ids);
}

// A block a query: selects, sorts in shared memory and writes. Bound by its barriers.
__global__ void __launch_bounds__(finish_threads)
    finish_in_block(const __grid_constant__ search_pass pass, query_verdict *verdicts)
{
    __shared__ select_shared<finish_threads> shared;
    __shared__ uint32_t chosen_count;
    __shared__ uint32_t kept;
    extern __shared__ uint64_t chosen[];
    follow_previous_kernel();
    const uint32_t query = blockIdx.x;
    const search_query asked = pass.task_of(query).asked;
    const key_array<finish_threads> keys = {pass.keys_of(query), pass.stored(query)};
    if (threadIdx.x == 0)
        chosen_count = kept = 0;
    const key_range best = block_select(shared, keys, asked.k);
    uint32_t own_kept = 0;
    keys([&](uint64_t key) {
        own_kept += key != 0;
        if (best.holds(key))
            SPAN(chosen, atomicAdd(&chosen_count, 1U), asked.k) = key;
    });
    own_kept = __reduce_add_sync(all_lanes, own_kept);
    if (threadIdx.x % warp_lanes == 0)
        atomicAdd(&kept, own_kept);
    __syncthreads();
    const uint32_t count = chosen_count;
    block_sort<finish_threads>(chosen, count);
    if (pass.ids && count == asked.k)
        break_ties(shared, pass.ids, keys, chosen, count);
    if (pass.ids)
        order_long_ties(pass.ids, chosen, count);
    for (uint32_t place = threadIdx.x; place < asked.k; place += finish_threads)
        write_result(pass, asked, place, place < count ? chosen[place] : 0);
    if (threadIdx.x == 0)
        write_verdict(pass, query, kept, count, count ? chosen[count - 1] : 0, verdicts);
}

// A thread a result, and a row of blocks a query.
__global__ void finish_from_sorted(const __grid_constant__ search_pass pass, const uint64_t *sorted,
                                   query_verdict *verdicts)
{
    const uint32_t query = blockIdx.y;
    const query_task &task = pass.task_of(query);
    const uint64_t *keys = SPAN_ROW(sorted, query, pass.query_count, pass.key_stride);
    const uint32_t count = pass.stored(query);
    const bool grouped = task.groups.rule.limit > 0;
    const uint64_t *best = grouped ? task.groups.best() : keys;
    const uint32_t best_count = grouped ? pass.found[query] : count;
    const uint32_t place = blockIdx.x * blockDim.x + threadIdx.x;
    if (place < task.asked.k)
        write_result(pass, task.asked, place, place < best_count ? best[place] : 0);
    if (place != 0)
        return;
    const uint32_t kept = count_from(keys, count, 1);
    const uint32_t found = grouped ? best_count : min(kept, task.asked.k);
    write_verdict(pass, query, kept, found, found ? best[found - 1] : 0, verdicts);
}

} // namespace

void search_finish(cuda_stream *on, const search_pass &pass, uint32_t largest_k,
                   query_verdict *verdicts)
{
    if (!pass.spare) {
        const size_t shared_bytes = min_u64(largest_k, pass.capacity) * sizeof(uint64_t);
        search_launch(
            on, kernel_of<finish_in_block, finish_threads, block_sort_limit * sizeof(uint64_t)>(),
            {pass.query_count, finish_threads, shared_bytes}, pass, verdicts);
        return;
    }
    const uint64_t *sorted =
        pass.has_groups ? search_sort_groups(on, pass)
                        : cuda_sort_keys(on, {pass.keys, pass.spare, pass.counts, pass.query_count,
                                              pass.key_stride, pass.ids});
    launch_shape shape = shape_for(largest_k);
    shape.blocks.y = pass.query_count;
    cuda_launch(on, kernel_of<finish_from_sorted>(), shape, pass, sorted, verdicts);
}
