// The cache stages that work on lines.
#include "kernels/cuda/cache/cache.cuh"
#include "kernels/cuda/cache/job_batch.cuh"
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
    if (miss < job.count)
        job.reserved[miss] = LINE_NONE;
    __syncwarp(); // Another lane may give this miss a line.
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
__global__ void reserve_kernel(const __grid_constant__ job_batch<admit_job> batch,
                               kernel_counters *counter_sets)
{
    const auto place = batch.find(blockIdx.x);
    const admit_job &job = place.job;
    // Misses beyond the hand's first lap reach no group.
    for (uint64_t miss = uint64_t{job.lines.count} + place.thread(); miss < job.count;
         miss += place.share * blockDim.x)
        job.reserved[miss] = LINE_NONE;
    const uint32_t start = job.lines.hand % job.lines.count;
    const uint32_t leader = place.thread() / warp_lanes;
    const uint32_t likely = SPAN(job.misses, place.at * blockDim.x / warp_lanes, job.count).table;
    const reservation mine =
        leader < group_leaders(&job) ? reserve_in_group(job, start, leader) : reservation{};
    count_by_block(counter_sets, mine.table, likely, &kernel_counters::evictions, mine.evicted);
    count_by_block(counter_sets, mine.table, likely, &kernel_counters::locked, mine.made);
}

__global__ void publish_kernel(const __grid_constant__ job_batch<admit_job> batch,
                               kernel_counters *counter_sets)
{
    const auto place = batch.find(blockIdx.x);
    const admit_job &job = place.job;
    const uint32_t miss = place.thread();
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

// The jobs' shares are rows.
struct find_fill {
    job_batch<fill_job> batch;

    __device__ row_move operator()(uint64_t at) const
    {
        const auto place = batch.find(at);
        return miss_fill(&place.job.admit, place.job.range, place.at);
    }
};

struct find_patch {
    patch_job job;

    __device__ row_move operator()(uint64_t at) const
    {
        return line_patch(&job, at);
    }
};

void reserve(stream *opaque, const admit_job *jobs, uint32_t count)
{
    cuda_stream *on = cuda_stream_of(opaque);
    launch_jobs<reserve_kernel>(
        on, jobs, count,
        [](const admit_job &job) { return uint64_t{group_leaders(&job)} * warp_lanes; },
        expected_counter_sets(on));
}

// Neighbours whose rows are equally wide share a launch.
void fill(stream *on, const fill_job *jobs, uint32_t count)
{
    for (uint32_t first = 0, end = 0; first < count; first = end) {
        const uint32_t stride = jobs[first].admit.lines.stride;
        uint64_t alignment_bits = 0;
        for (; end < count && jobs[end].admit.lines.stride == stride; end++)
            alignment_bits |= address_bits(jobs[end].range.staged);
        for_each_batch(
            jobs + first, end - first, [](const fill_job &job) { return job.range.count; },
            [&](const job_batch<fill_job> &batch, uint32_t rows) {
                move_rows(cuda_stream_of(on), find_fill{batch}, rows, stride, alignment_bits);
            });
    }
}

void publish(stream *opaque, const admit_job *jobs, uint32_t count)
{
    cuda_stream *on = cuda_stream_of(opaque);
    launch_jobs<publish_kernel>(
        on, jobs, count, [](const admit_job &job) { return job.count; }, expected_counter_sets(on));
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
