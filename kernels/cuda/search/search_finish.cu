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
                              uint64_t last_key, query_verdict *verdicts)
{
    const query_task &task = SPAN(pass.tasks, query, pass.query_count);
    *task.asked.count = static_cast<int32_t>(min(kept, task.asked.k));
    const query_terms &terms = SPAN(pass.terms, query, pass.query_count);
    SPAN(verdicts, query, pass.query_count) = {
        .cutoff = task.cutoff,
        .last_key = last_key,
        .offered = pass.counts[query],
        .kept = kept,
        .has_nan = terms.has_nan,
        .sat_out = terms.sits_out,
        .last_is_best = terms.rules_out(pass.row_count, last_key),
        .norm = terms.norm,
    };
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
    const search_query asked = SPAN(pass.tasks, query, pass.query_count).asked;
    const key_array<finish_threads> keys = {pass.keys_of(query),
                                            pass.terms[query].sits_out ? 0 : pass.stored(query)};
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
    for (uint32_t place = threadIdx.x; place < asked.k; place += finish_threads)
        write_result(pass, asked, place, place < count ? chosen[place] : 0);
    if (threadIdx.x == 0)
        write_verdict(pass, query, kept, count ? chosen[count - 1] : 0, verdicts);
}

// A thread a result, and a row of blocks a query.
__global__ void finish_from_sorted(const __grid_constant__ search_pass pass, const uint64_t *sorted,
                                   query_verdict *verdicts)
{
    const uint32_t query = blockIdx.y;
    const search_query &asked = SPAN(pass.tasks, query, pass.query_count).asked;
    const uint64_t *keys = SPAN_ROW(sorted, query, pass.query_count, pass.capacity);
    const uint32_t count = pass.terms[query].sits_out ? 0 : pass.stored(query);
    const uint32_t place = blockIdx.x * blockDim.x + threadIdx.x;
    if (place < asked.k)
        write_result(pass, asked, place, place < count ? keys[place] : 0);
    if (place != 0)
        return;
    uint32_t kept = 0; // the zeros come last
    for (uint32_t step = 1U << 30; step > 0; step /= 2)
        if (kept + step <= count && keys[kept + step - 1] != 0)
            kept += step;
    write_verdict(pass, query, kept, kept ? keys[min(kept, asked.k) - 1] : 0, verdicts);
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
        cuda_sort_keys(on, {pass.keys, pass.spare, pass.counts, pass.query_count, pass.capacity});
    launch_shape shape = shape_for(largest_k);
    shape.blocks.y = pass.query_count;
    cuda_launch(on, kernel_of<finish_from_sorted>(), shape, pass, sorted, verdicts);
}
