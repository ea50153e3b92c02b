// Short segments with a small k, a warp each, with no scratch and no barrier.
#include "kernels/cuda/select/select_batch.cuh"

namespace
{

constexpr unsigned block_threads = 256;
constexpr unsigned in_flight = 8; // loads of a lane

// What a warp works on. Lane l reads the positions l, l + 32, and so on.
struct warp_task {
    const select_job &job;
    select_segment segment;
    unsigned lane;

    __device__ void read(float (&turned)[in_flight], uint32_t first) const
    {
        segment_scores::of(job, segment).read(turned, [&](unsigned i) {
            return first + i * warp_lanes + lane;
        });
    }
};

// The k-th best of the lanes' own best scores. At least k scores reach it, or all that there are.
__device__ float floor_of_lanes(const warp_task &task)
{
    float best = -INFINITY;
    for (uint32_t first = 0; first < task.segment.length; first += in_flight * warp_lanes) {
        float turned[in_flight];
        task.read(turned, first);
#pragma unroll
        for (unsigned i = 0; i < in_flight; i++)
            best = fmaxf(best, turned[i]);
    }
    uint32_t own = score_key(best, true);
    for (uint32_t taken = 1; taken < task.job.k; taken++) {
        const uint32_t highest = __reduce_max_sync(all_lanes, own);
        if (task.lane + 1 == __ffs(__ballot_sync(all_lanes, own == highest)))
            own = 0;
    }
    return score_of_key(__reduce_max_sync(all_lanes, own), true);
}

// Lane l has the l-th best key so far. Returns its key once `key` has joined.
__device__ uint64_t insert(uint64_t own, uint64_t key, unsigned lane)
{
    const uint64_t before = __shfl_up_sync(all_lanes, own, 1);
    return own > key ? own : lane > 0 ? min_u64(before, key) : key;
}

// Lane l gets the l-th best key that reaches `cutoff`, or 0. Only the first k lanes are right.
__device__ uint64_t best_from(const warp_task &task, float cutoff)
{
    uint64_t own = 0;
    for (uint32_t first = 0; first < task.segment.length; first += in_flight * warp_lanes) {
        float turned[in_flight];
        task.read(turned, first);
#pragma unroll
        for (unsigned i = 0; i < in_flight; i++) {
            uint32_t passed = __ballot_sync(all_lanes, turned[i] >= cutoff);
            if (passed == 0)
                continue;
            for (; passed != 0; passed &= passed - 1) {
                const unsigned from = __ffs(passed) - 1;
                const float score = __shfl_sync(all_lanes, turned[i], from);
                own = insert(own, rank_key(score, first + i * warp_lanes + from, true), task.lane);
            }
            // A later tie with the k-th best loses.
            if (const uint32_t last = __shfl_sync(all_lanes, own >> 32, task.job.k - 1))
                cutoff = score_of_key(last + 1, true);
        }
    }
    return own;
}

// One read finds a floor, and a second, from cache, inserts the few scores that reach it in order.
// Bound by instruction issue.
__global__ void __launch_bounds__(block_threads)
    select_by_warps(const __grid_constant__ select_batch batch)
{
    const uint32_t at = (blockIdx.x * block_threads + threadIdx.x) / warp_lanes;
    if (at >= batch.count)
        return;
    const select_job &job = batch.job;
    const warp_task task = {job, batch.segment(at), threadIdx.x % warp_lanes};
    const uint64_t own = best_from(task, floor_of_lanes(task));
    const uint32_t found = __popc(__ballot_sync(all_lanes, own != 0));
    if (task.lane < job.k)
        select_put(&job, task.segment, task.lane, own);
    if (task.lane == 0)
        SPAN(job.counts, task.segment.row, job.segments) = static_cast<int32_t>(min(found, job.k));
}

} // namespace

void cuda_select_by_warps(cuda_stream *on, const select_batch &batch)
{
    cuda_launch(on, kernel_of<select_by_warps, block_threads>(),
                shape_for(uint64_t{batch.count} * warp_lanes, block_threads), batch);
}
