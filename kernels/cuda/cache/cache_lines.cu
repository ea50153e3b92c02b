// The cache stages that work on lines.
#include "kernels/cuda/cache/cache.cuh"
#include "kernels/cuda/lookup/move_rows.cuh"

namespace
{

struct reservation {
    bool made;
    bool evicted;
    uint32_t table;
};

// A warp a group: each lane has one line and at most one miss, so choosing victims takes no atomic.
__device__ reservation reserve_in_group(const admit_job &job, uint32_t start, uint32_t leader)
{
    const line_group group = group_of_miss(&job.lines, start, leader);
    const uint32_t way = lane_number();
    const uint32_t miss = way < group.ways ? group_miss(&job.lines, start, group, way) : UINT32_MAX;
    if (__any_sync(all_lanes, miss < leader))
        return {};
    const bool wants = miss_has_row(&job, miss);
    const unsigned wanting = __ballot_sync(all_lanes, wants);
    if (!wanting)
        return {};

    uint32_t rank =
        way < group.ways ? line_visit(&job.lines, group, way, __popc(wanting)) : VICTIM_NONE;
    uint32_t asker = warp_lanes;
    for (unsigned left = wanting; left; left &= left - 1) {
        const uint32_t best = __reduce_min_sync(all_lanes, rank);
        if (best != VICTIM_NONE && best == rank) {
            asker = __ffs(left) - 1;
            rank = VICTIM_NONE;
        }
    }
    const uint32_t served = __shfl_sync(all_lanes, miss, asker);
    if (asker == warp_lanes)
        return {};
    const uint32_t table = SPAN(job.misses, served, job.count).table;
    return {true, line_reserve(&job, group.first + way, served), table};
}

// Bound by the latency of its few dependent loads.
__global__ void reserve_kernel(const __grid_constant__ admit_job job, uint32_t start,
                               uint32_t leaders, kernel_counters *counter_sets)
{
    const uint32_t leader = thread_number() / warp_lanes;
    const uint32_t likely = SPAN(job.misses, blockIdx.x * blockDim.x / warp_lanes, job.count).table;
    const reservation mine =
        leader < leaders ? reserve_in_group(job, start, leader) : reservation{};
    count_by_block(counter_sets, mine.table, likely, &kernel_counters::evictions, mine.evicted);
    count_by_block(counter_sets, mine.table, likely, &kernel_counters::locked, mine.made);
}

__global__ void publish_kernel(const __grid_constant__ admit_job job, kernel_counters *counter_sets)
{
    const uint32_t miss = thread_number();
    const bool conflict = miss < job.count && miss_publish(&job, miss) & LOCATION_HOST;
    count_by_lanes(counter_sets, conflict ? job.misses[miss].table : 0, &kernel_counters::conflicts,
                   conflict);
}

__global__ void evict_kernel(const __grid_constant__ lines_view lines, uint32_t first,
                             const __grid_constant__ table_view table, bool any_table)
{
    const uint32_t line = first + thread_number();
    if (line < lines.count && (any_table || line_belongs(&lines, line, &table)))
        line_free(&lines, line, 0);
}

__global__ void reindex_kernel(const __grid_constant__ lines_view lines, index_view from,
                               index_view to)
{
    if (thread_number() < lines.count)
        line_reindex(&lines, thread_number(), from, to);
}

struct find_fill {
    admit_job job;
    fill_range range;

    __device__ row_move operator()(uint64_t at) const
    {
        return miss_fill(&job, range, at);
    }
};

struct find_patch {
    patch_job job;

    __device__ row_move operator()(uint64_t at) const
    {
        return line_patch(&job, at);
    }
};

void reserve(stream *opaque, const admit_job *job)
{
    cuda_stream *on = cuda_stream_of(opaque);
    if (job->count == 0)
        return;
    static_assert(LINE_NONE == UINT32_MAX);
    cuda_check(on, cudaMemsetAsync(job->reserved, 0xff, job->count * sizeof(uint32_t), on->handle));
    const uint32_t leaders = group_leaders(job);
    cuda_launch(on, kernel_of<reserve_kernel>(), shape_for(uint64_t{leaders} * warp_lanes), *job,
                uint32_t(job->lines.hand % job->lines.count), leaders, expected_counter_sets(on));
}

void fill(stream *on, const admit_job *job, fill_range range)
{
    move_rows(cuda_stream_of(on), find_fill{*job, range}, range.count, job->lines.stride,
              address_bits(range.staged));
}

void publish(stream *opaque, const admit_job *job)
{
    cuda_stream *on = cuda_stream_of(opaque);
    cuda_launch(on, kernel_of<publish_kernel>(), shape_for(job->count), *job,
                expected_counter_sets(on));
}

void patch(stream *on, const patch_job *job)
{
    move_rows(cuda_stream_of(on), find_patch{*job}, job->count, job->lines.stride,
              address_bits(job->rows));
}

void evict(stream *on, const lines_view *lines, uint32_t first, const table_view *table)
{
    if (first < lines->count)
        cuda_launch(cuda_stream_of(on), kernel_of<evict_kernel>(), shape_for(lines->count - first),
                    *lines, first, table ? *table : table_view{}, !table);
}

void reindex(stream *on, const lines_view *lines, index_view from, index_view to)
{
    cuda_launch(cuda_stream_of(on), kernel_of<reindex_kernel>(), shape_for(lines->count), *lines,
                from, to);
}

} // namespace

const cache_ops cuda_cache_ops = {
    .linearise = cuda_linearise,
    .unique = cuda_unique,
    .probe = cuda_probe,
    .reserve = reserve,
    .fill = fill,
    .publish = publish,
    .expand = cuda_expand,
    .unlock = cuda_unlock,
    .patch = patch,
    .evict = evict,
    .reindex = reindex,
};
