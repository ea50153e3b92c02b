// The end of every select: the last choice, the order and the padding.
#include "kernels/cuda/select/select_batch.cuh"
#include "kernels/cuda/select/select_sort.cuh"

namespace
{

constexpr unsigned small_threads = 128;
constexpr unsigned large_threads = 512;
constexpr unsigned emit_threads = 256;
constexpr size_t most_sort_bytes = block_k * sizeof(uint64_t);

// A `for_each` over the source of a plan.
template <unsigned threads>
struct source_keys {
    segment_scores scores;
    key_array<threads> candidates; // in place of the scores, unless its keys are nullptr

    template <typename Visit>
    __device__ void operator()(Visit visit) const
    {
        if (candidates.keys)
            return candidates(visit);
        constexpr unsigned in_flight = 4;
        for (uint64_t first = threadIdx.x; first < scores.length; first += in_flight * threads) {
            float turned[in_flight];
            scores.read(turned, [&](unsigned i) { return first + i * threads; });
#pragma unroll
            for (unsigned i = 0; i < in_flight; i++)
                visit(rank_key(turned[i], static_cast<uint32_t>(first) + i * threads, true));
        }
    }
};

// Sorts the keys of a small k, writes them out, and pads. The first `earlier` are in scratch.
template <unsigned threads>
__device__ void write_small(const select_batch &batch, select_segment segment, uint64_t *keys,
                            uint32_t earlier, uint32_t count)
{
    if (batch.job.sorted) {
        const uint64_t *waiting = batch.waiting(blockIdx.x);
        for (uint32_t place = threadIdx.x; place < min(earlier, count); place += threads)
            SPAN(keys, place, batch.kept) = SPAN(waiting, place, batch.kept);
        block_sort<threads>(keys, count);
        for (uint32_t place = threadIdx.x; place < count; place += threads)
            select_put(&batch.job, segment, place, SPAN(keys, place, batch.kept));
    }
    for (uint32_t place = count + threadIdx.x; place < batch.job.k; place += threads)
        select_put(&batch.job, segment, place, 0);
}

// A block a segment. It reads its source once for each digit, from cache. Bound by latency.
template <unsigned threads>
__global__ void __launch_bounds__(threads) finish(const __grid_constant__ select_batch batch)
{
    extern __shared__ uint64_t sorted_here[];
    __shared__ select_shared<threads> shared;
    __shared__ uint32_t selected;
    const select_job &job = batch.job;
    await_earlier_kernels();
    const select_segment segment = batch.segment(blockIdx.x);
    select_plan plan = {all_keys(), RANK_KEY_BEST, job.k, 0, from_scores, 0};
    uint32_t earlier = 0;
    if (batch.progress) {
        plan = SPAN(batch.progress, blockIdx.x, batch.count).plans[batch.passes];
        earlier = batch.progress[blockIdx.x].selected;
    }
    if (threadIdx.x == 0)
        selected = earlier;

    source_keys<threads> source = {segment_scores::of(job, segment)};
    if (plan.source != from_scores)
        source.candidates = {batch.buffer(blockIdx.x, plan.source), plan.source_count};
    const key_range chosen = {block_select(shared, source, plan.wanted, plan.open).low,
                              plan.ceiling};
    uint64_t *keys = job.sorted && job.k <= block_k ? sorted_here : batch.waiting(blockIdx.x);
    source([&](uint64_t key) {
        if (chosen.holds(key))
            batch.deliver(keys, segment, atomicAdd(&selected, 1U), key);
    });
    __syncthreads();

    const uint32_t count = min(selected, batch.kept);
    if (threadIdx.x == 0)
        SPAN(job.counts, segment.row, job.segments) = static_cast<int32_t>(count);
    if (job.k <= block_k)
        write_small<threads>(batch, segment, sorted_here, earlier, count);
    else if (threadIdx.x == 0)
        SPAN(batch.found, blockIdx.x, batch.count) = count;
}

// A thread a place, and a row of blocks a segment. Bound by memory bandwidth.
__global__ void __launch_bounds__(emit_threads) emit(const __grid_constant__ select_batch batch)
{
    await_earlier_kernels();
    const uint32_t place = blockIdx.x * emit_threads + threadIdx.x;
    const uint32_t count = SPAN(batch.found, blockIdx.y, batch.count);
    const uint64_t *keys = batch.waiting(blockIdx.y);
    if (place < count ? batch.job.sorted : place < batch.job.k)
        select_put(&batch.job, batch.segment(blockIdx.y), place,
                   place < count ? SPAN(keys, place, batch.kept) : 0);
}

void finish_large_k(cuda_stream *on, select_batch batch)
{
    if (batch.job.sorted)
        batch.selected =
            cuda_sort_keys(on, {batch.selected, batch.spare, batch.found, batch.count, batch.kept});
    launch_shape shape = shape_for(batch.job.k, emit_threads);
    shape.blocks.y = batch.count;
    cuda_launch_overlapped<emit, emit_threads>(on, shape, batch);
}

} // namespace

void cuda_select_finish(cuda_stream *on, const select_batch &batch)
{
    const bool small_k = batch.job.k <= block_k;
    const size_t sort_bytes = small_k && batch.job.sorted ? batch.kept * sizeof(uint64_t) : 0;
    if (batch.longest <= small_segment_length)
        cuda_launch_overlapped<finish<small_threads>, small_threads, most_sort_bytes>(
            on, {batch.count, small_threads, sort_bytes}, batch);
    else
        cuda_launch_overlapped<finish<large_threads>, large_threads, most_sort_bytes>(
            on, {batch.count, large_threads, sort_bytes}, batch);
    if (!small_k)
        finish_large_k(on, batch);
}
