// A merge sort: runs are sorted in shared memory, and each further launch doubles their length.
#include "kernels/cuda/select/select_sort.cuh"

#include <utility>

#include "kernels/cuda/runtime/overlap.cuh"

namespace
{

constexpr unsigned run_threads = 512;
constexpr uint32_t run_keys = 2048;
constexpr unsigned merge_threads = 256;
constexpr uint32_t merge_keys = 4; // a thread

__device__ uint32_t list_count(const key_lists &job)
{
    return min(SPAN(job.counts, blockIdx.y, job.lists), job.stride);
}

// A block a run. Bound by shared memory.
__global__ void __launch_bounds__(run_threads) sort_runs(key_lists job)
{
    __shared__ uint64_t run[run_keys];
    await_earlier_kernels();
    const uint32_t total = list_count(job);
    const uint32_t first = blockIdx.x * run_keys;
    if (first >= total)
        return;
    const uint32_t count = min(total - first, run_keys);
    uint64_t *keys = SPAN_ROW(job.keys, blockIdx.y, job.lists, job.stride);
    for (uint32_t at = threadIdx.x; at < count; at += run_threads)
        SPAN(run, at, run_keys) = SPAN(keys, first + at, total);
    if (job.ids)
        block_sort_with_ids<run_threads>(run, count, job.ids);
    else
        block_sort<run_threads>(run, count);
    for (uint32_t at = threadIdx.x; at < count; at += run_threads)
        SPAN(keys, first + at, total) = SPAN(run, at, run_keys);
}

// A thread finds by bisection where its few outputs start in two runs, and merges from there.
// Bound by the latency of the L2 cache.
__global__ void __launch_bounds__(merge_threads) merge_runs(key_lists job, uint32_t run)
{
    await_earlier_kernels();
    const uint32_t total = list_count(job);
    const uint32_t first = (blockIdx.x * merge_threads + threadIdx.x) * merge_keys;
    if (first >= total)
        return;
    const uint64_t *from = SPAN_ROW(job.keys, blockIdx.y, job.lists, job.stride);
    uint64_t *to = SPAN_ROW(job.spare, blockIdx.y, job.lists, job.stride);
    const uint32_t start = first & ~(2 * run - 1);
    const uint32_t middle = min(start + run, total);
    const uint32_t end = min(middle + run, total);

    const auto reaches = [&](uint64_t a, uint64_t b) { return !rank_key_is_below(a, b, job.ids); };

    // The next keys are from[left] and from[first + middle - left].
    uint32_t left = first - min(first - start, end - middle);
    for (uint32_t limit = min(first, middle); left < limit;) {
        const uint32_t probe = (left + limit) / 2;
        if (reaches(SPAN(from, probe, middle), SPAN(from, first + middle - probe - 1, end)))
            left = probe + 1;
        else
            limit = probe;
    }
    uint32_t right = first + middle - left;
    for (uint32_t at = first; at < min(first + merge_keys, end); at++) {
        const bool take_left = right == end || (left < middle && reaches(SPAN(from, left, middle),
                                                                         SPAN(from, right, end)));
        const uint32_t taken = take_left ? left++ : right++;
        SPAN(to, at, total) = SPAN(from, taken, end);
    }
}

launch_shape shape_over(const key_lists &job, uint32_t block_keys, unsigned threads)
{
    return {dim3(static_cast<unsigned>(divide_up(job.stride, block_keys)), job.lists), threads};
}

} // namespace

uint64_t *cuda_sort_keys(cuda_stream *on, const key_lists &job)
{
    key_lists now = job;
    if (job.lists == 0)
        return job.keys;
    cuda_launch_overlapped<sort_runs, run_threads>(on, shape_over(now, run_keys, run_threads), now);
    for (uint32_t run = run_keys; run < job.stride; run *= 2) {
        cuda_launch_overlapped<merge_runs, merge_threads>(
            on, shape_over(now, merge_threads * merge_keys, merge_threads), now, run);
        std::swap(now.keys, now.spare);
    }
    return now.keys;
}
