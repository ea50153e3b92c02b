// The device-wide radix passes over long segments, and the sample before them.
#include "kernels/cuda/select/select_tile.cuh"

namespace
{

constexpr unsigned sample_threads = 512;
constexpr unsigned resident_blocks = 4; // of sift, on a multiprocessor
constexpr uint32_t stage_keys = 1024;   // of each class
// Blocks end this soon, so that an urgent stream's kernels find room.
constexpr uint32_t block_tiles = 16;

constexpr unsigned sample_share = SELECT_MOST_SAMPLES / sample_threads;

// This thread's part of the sample; 0 where it has no key.
__device__ void draw(segment_scores scores, uint64_t (&keys)[sample_share])
{
    uint32_t positions[sample_share];
    float drawn[sample_share];
#pragma unroll
    for (unsigned i = 0; i < sample_share; i++) {
        const uint32_t number = i * sample_threads + threadIdx.x;
        positions[i] = number < select_sample_count(scores.length)
                           ? select_sample_position(scores.length, number)
                           : scores.length;
    }
    scores.read(drawn, [&](unsigned i) { return positions[i]; });
#pragma unroll
    for (unsigned i = 0; i < sample_share; i++)
        keys[i] = rank_key(drawn[i], positions[i], true);
}

// From the key of that rank to the best one. A thread seldom has two of the best few, so for a low
// rank its best key stands for it, which can only lower the floor.
__device__ key_range best_of_sample(const uint64_t (&keys)[sample_share], uint32_t rank)
{
    __shared__ select_shared<sample_threads> shared;
    uint64_t best = 0;
    for (const uint64_t key : keys)
        best = max_u64(best, key);
    const auto for_each = [&](auto visit) {
        if (rank <= sample_threads / 16)
            return visit(best);
#pragma unroll
        for (const uint64_t key : keys)
            visit(key);
    };
    return block_select(shared, for_each, rank);
}

// A block a segment, with the sample in registers. Bound by latency.
__global__ void __launch_bounds__(sample_threads) sample(const __grid_constant__ select_batch batch)
{
    const select_segment segment = batch.segment(blockIdx.x);
    uint64_t keys[sample_share];
    draw(segment_scores::of(batch.job, segment), keys);
    admit_next_kernel();
    key_range best = best_of_sample(keys, select_sample_rank(segment.length, batch.job.k));
    best.high = max_u64(best.low, best.high);

    select_progress &progress = SPAN(batch.progress, blockIdx.x, batch.count);
    for (unsigned bin = threadIdx.x; bin < sift_bins; bin += sample_threads)
        SPAN(progress.bins, bin, sift_bins) = 0;
    if (threadIdx.x == 0) {
        // The best keys lie beyond the best sample, so the digit reaches four times as far.
        const uint32_t shift = key_digit<sift_bins>::over(best).shift + 2;
        progress.plans[0] = {
            {best.low, RANK_KEY_BEST}, RANK_KEY_BEST, batch.job.k, shift, from_scores, 0};
        progress.selected = progress.candidates = progress.blocks_done = 0;
        progress.seen = no_keys();
    }
}

struct sift_shared {
    select_shared<sift_threads> select;
    uint64_t stage[2][stage_keys];
    uint32_t claimed; // places in the stage, which may be more than it has
    uint32_t first_place[2];
};

// One block's work in one pass.
struct sifter {
    const select_batch &batch;
    select_progress &progress;
    sift_shared &shared;
    select_plan plan;
    key_range seen;

    __device__ uint32_t target() const
    {
        return plan.source == 0 ? 1 : 0;
    }

    __device__ key_digit<sift_bins> digit() const
    {
        return {plan.open.low, plan.shift};
    }

    __device__ void put_selected(uint32_t place, uint64_t key) const
    {
        batch.deliver(batch.waiting(blockIdx.y), batch.segment(blockIdx.y), place, key);
    }

    // A candidate that finds no room is counted all the same, and the next pass finds it again.
    __device__ void put_candidate(uint32_t place, uint64_t key)
    {
        seen.take_in(key);
        atomicAdd(&SPAN(shared.select.bins, digit().of(key), sift_bins), 1U);
        uint64_t *candidates = batch.buffer(blockIdx.y, target());
        if (place < batch.capacity)
            SPAN(candidates, place, batch.capacity) = key;
    }

    // Follows a barrier.
    __device__ void flush()
    {
        const uint32_t selected = min(half_of(shared.claimed, selected_class), stage_keys);
        const uint32_t candidates = min(half_of(shared.claimed, candidate_class), stage_keys);
        if (threadIdx.x == 0 && selected > 0)
            shared.first_place[selected_class] = atomicAdd(&progress.selected, selected);
        if (threadIdx.x == warp_lanes && candidates > 0)
            shared.first_place[candidate_class] = atomicAdd(&progress.candidates, candidates);
        __syncthreads();
#pragma unroll 1
        for (uint32_t at = threadIdx.x; at < selected; at += sift_threads)
            put_selected(shared.first_place[selected_class] + at,
                         SPAN(shared.stage[selected_class], at, stage_keys));
#pragma unroll 1
        for (uint32_t at = threadIdx.x; at < candidates; at += sift_threads)
            put_candidate(shared.first_place[candidate_class] + at,
                          SPAN(shared.stage[candidate_class], at, stage_keys));
        if (threadIdx.x == 0)
            shared.claimed = 0;
        __syncthreads();
    }

    // Returns the marks of the items that found the stage full.
    template <typename Tile>
    __device__ uint32_t stage(const Tile &tile, uint32_t marks)
    {
        if (marks == 0)
            return 0;
        uint32_t places =
            atomicAdd(&shared.claimed, __popc(marks >> 16) << 16 | __popc(marks & 0xffffU));
#pragma unroll
        for (unsigned i = 0; i < Tile::share; i++) {
            const uint32_t mark = marks >> i & 0x10001U;
            if (mark == 0)
                continue;
            const uint32_t place = half_of(places, mark >> 16);
            places += mark;
            if (place < stage_keys) {
                SPAN(shared.stage[mark >> 16], place, stage_keys) = tile.key(i);
                marks ^= mark << i;
            }
        }
        return marks;
    }

    // The compiler joins a warp's atomics into one.
    template <typename Tile>
    __device__ void write_direct(const Tile &tile, uint32_t marks)
    {
        if (marks == 0)
            return;
#pragma unroll
        for (unsigned i = 0; i < Tile::share; i++) {
            if (half_of(marks, selected_class) >> i & 1U)
                put_selected(atomicAdd(&progress.selected, 1U), tile.key(i));
            if (half_of(marks, candidate_class) >> i & 1U)
                put_candidate(atomicAdd(&progress.candidates, 1U), tile.key(i));
        }
    }

    // Returns how many blocks have a tile.
    template <select_writes writes, typename Tile>
    __device__ uint32_t sweep(Tile tile)
    {
        const uint32_t tiles = tile.tiles();
        for (uint32_t number = blockIdx.x; number < tiles; number += gridDim.x) {
            tile.load(number);
            uint32_t marks = tile.classify(plan);
            if constexpr (writes == SELECT_DIRECT)
                write_direct(tile, marks);
            else
                while (__syncthreads_or((marks = stage(tile, marks)) != 0))
                    flush();
        }
        return min(tiles, gridDim.x);
    }

    // Adds this block's histogram to the segment's. True in the last block to do so.
    __device__ bool report(uint32_t blocks)
    {
        const key_range range = block_census(shared.select, {seen, 0}).range;
        for (unsigned bin = threadIdx.x; bin < sift_bins; bin += sift_threads)
            if (const uint32_t count = SPAN(shared.select.bins, bin, sift_bins))
                atomicAdd(&progress.bins[bin], count);
        if (threadIdx.x == 0 && range.low <= range.high) {
            atomicMin(reinterpret_cast<unsigned long long *>(&progress.seen.low), range.low);
            atomicMax(reinterpret_cast<unsigned long long *>(&progress.seen.high), range.high);
        }
        __syncthreads();
        bool last = false;
        if (threadIdx.x == 0) {
            __threadfence();
            last = atomicAdd(&progress.blocks_done, 1U) == blocks - 1;
            __threadfence();
        }
        return __syncthreads_or(last);
    }

    // Narrows the open range to the bin of the last wanted key.
    __device__ select_plan next_plan() const
    {
        uint4 *bins = reinterpret_cast<uint4 *>(progress.bins);
        const uint4 own_bins = __ldcg(&SPAN(bins, threadIdx.x, sift_threads));
        const uint32_t total = __ldcg(&progress.candidates);
        const key_range range = {__ldcg(&progress.seen.low), __ldcg(&progress.seen.high)};
        bins[threadIdx.x] = {};

        select_plan next = plan;
        next.ceiling = plan.open.high;
        if (total <= batch.capacity) {
            next.source = target();
            next.source_count = total;
        }
        if (total < plan.wanted && plan.open.low > RANK_KEY_WORST) { // The sample misled.
            next.open = {RANK_KEY_WORST, plan.open.low - 1};
            next.wanted -= total;
            next.source = from_scores;
        } else if (total > 0) {
            const uint32_t rank = min(plan.wanted, total);
            const bin_choice choice = block_choose_bin(shared.select, own_bins, rank);
            next.open = digit().part(choice.bin, range);
            next.wanted = rank - choice.above;
        }
        next.shift = key_digit<sift_bins>::over(next.open).shift;
        return next;
    }
};

// A row of blocks a segment, taking tiles in turn; the last to end plans the next pass. Bound by
// memory bandwidth on scores, and by latency on candidates.
template <select_writes writes>
__global__ void __launch_bounds__(sift_threads, resident_blocks)
    sift(const __grid_constant__ select_batch batch, unsigned pass)
{
    __shared__ sift_shared shared;
    await_earlier_kernels();
    select_progress &progress = SPAN(batch.progress, blockIdx.y, batch.count);
    const select_plan plan = SPAN(progress.plans, pass, sift_passes);
    if (plan.settled()) {
        if (blockIdx.x == 0 && threadIdx.x == 0)
            progress.plans[pass + 1] = plan;
        return;
    }
    shared.select.own_bins() = {};
    if (threadIdx.x == 0)
        shared.claimed = 0;
    __syncthreads();

    sifter self = {batch, progress, shared, plan, no_keys()};
    const uint32_t blocks = plan.source == from_scores
                                ? self.sweep<writes>(score_tile{
                                      segment_scores::of(batch.job, batch.segment(blockIdx.y))})
                                : self.sweep<writes>(key_tile{batch.buffer(blockIdx.y, plan.source),
                                                              plan.source_count});
    if (blockIdx.x >= blocks)
        return;
    if constexpr (writes == SELECT_STAGED)
        self.flush();
    if (!self.report(blocks))
        return;
    const select_plan next = self.next_plan();
    __syncthreads();
    if (threadIdx.x == 0) {
        progress.plans[pass + 1] = next;
        progress.candidates = progress.blocks_done = 0;
        progress.seen = no_keys();
    }
}

} // namespace

void cuda_select_sift(cuda_stream *on, const select_batch &batch, select_writes writes)
{
    const uint64_t tiles = divide_up(batch.longest, score_tile::size);
    const uint64_t resident = uint64_t{resident_blocks} * on->backend->multiprocessors;
    const uint64_t one_wave = min_u64(max_u64(resident / batch.count, 1), tiles);
    cuda_launch(on, kernel_of<sample, sample_threads>(), {dim3(batch.count), sample_threads},
                batch);
    for (unsigned pass = 0; pass < batch.passes; pass++) {
        const uint64_t blocks = max_u64(one_wave, pass == 0 ? divide_up(tiles, block_tiles) : 0);
        const launch_shape shape = {dim3(static_cast<unsigned>(blocks), batch.count), sift_threads};
        if (writes == SELECT_STAGED)
            cuda_launch_overlapped<sift<SELECT_STAGED>, sift_threads>(on, shape, batch, pass);
        else
            cuda_launch_overlapped<sift<SELECT_DIRECT>, sift_threads>(on, shape, batch, pass);
    }
}
