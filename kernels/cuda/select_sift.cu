// The device-wide radix passes over long segments, and the sample before them.
#include <cstdlib> // TUNE
#include "kernels/cuda/select_batch.cuh"

namespace
{

constexpr unsigned sample_threads = 512;
constexpr unsigned resident_blocks = 4; // of sift, on a multiprocessor
constexpr uint32_t stage_keys = 1024;   // of each class
// Blocks end this soon, so that an urgent stream's kernels find room.
constexpr uint32_t block_tiles = 16;

// A block a segment, with the sample in registers. Bound by latency.
__global__ void __launch_bounds__(sample_threads) sample(const __grid_constant__ select_batch batch)
{
    __shared__ select_shared<sample_threads> shared;
    const select_segment segment = batch.segment(blockIdx.x);
    const float *scores = batch.job.scores + segment.first;
    constexpr unsigned share = SELECT_MOST_SAMPLES / sample_threads;
    uint32_t positions[share];
    float drawn[share];
#pragma unroll
    for (unsigned i = 0; i < share; i++) {
        const uint32_t number = i * sample_threads + threadIdx.x;
        positions[i] = select_sample_position(segment.length, number);
        drawn[i] = number < select_sample_count(segment.length)
                       ? SPAN(scores, positions[i], segment.length)
                       : NAN;
    }
    const auto for_each = [&](auto visit) {
#pragma unroll
        for (unsigned i = 0; i < share; i++)
            visit(rank_key(drawn[i], positions[i], batch.job.largest));
    };
    key_range best =
        block_select(shared, for_each, select_sample_rank(segment.length, batch.job.k));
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

// A thread's part of a tile of scores: four loads of 16 bytes. Tiles start at the aligned address
// at or before the segment, and what lies outside the segment reads as NaN.
struct score_tile {
    static constexpr unsigned share = 16;
    static constexpr unsigned size = share * sift_threads;

    const float *scores;
    uint32_t length;
    bool largest;
    float bar; // the floor's score, turned so that larger is better
    uint32_t position;
    float turned[share];

    __device__ uint32_t skew() const
    {
        return reinterpret_cast<uintptr_t>(scores) % sizeof(float4) / sizeof(float);
    }

    __device__ uint32_t tiles() const
    {
        return static_cast<uint32_t>(divide_up(uint64_t{length} + skew(), size));
    }

    __device__ static uint32_t offset(unsigned i)
    {
        return i / 4 * 4 * sift_threads + i % 4;
    }

    __device__ void load(uint32_t tile)
    {
        const int64_t start = int64_t{tile} * size - skew();
        const int64_t own = start + 4 * threadIdx.x;
        position = static_cast<uint32_t>(own);
        if (start >= 0 && start + size <= length) {
#pragma unroll
            for (unsigned i = 0; i < share; i += 4) {
                const float4 four = __ldcs(reinterpret_cast<const float4 *>(
                    SPAN_RANGE(scores, own + offset(i), 4, length)));
                memcpy(&turned[i], &four, sizeof four);
            }
        } else {
#pragma unroll
            for (unsigned i = 0; i < share; i++) {
                const int64_t at = own + offset(i);
                turned[i] = at >= 0 && at < length ? SPAN(scores, at, length) : NAN;
            }
        }
#pragma unroll
        for (unsigned i = 0; i < share; i++)
            turned[i] *= largest ? 1.0F : -1.0F;
    }

    // False if none of the four items from `i` on reaches the floor.
    __device__ bool promising(unsigned i) const
    {
        return fmaxf(fmaxf(turned[i], turned[i + 1]), fmaxf(turned[i + 2], turned[i + 3])) >= bar;
    }

    __device__ uint64_t key(unsigned i) const
    {
        return rank_key(turned[i], position + offset(i), true);
    }
};

// The same for candidates.
struct key_tile {
    static constexpr unsigned share = 4;
    static constexpr unsigned size = share * sift_threads;

    const uint64_t *keys;
    uint32_t count;
    uint64_t own[share];

    __device__ uint32_t tiles() const
    {
        return static_cast<uint32_t>(divide_up(count, size));
    }

    __device__ void load(uint32_t tile)
    {
#pragma unroll
        for (unsigned i = 0; i < share; i++) {
            const uint32_t at = tile * size + i * sift_threads + threadIdx.x;
            own[i] = at < count ? SPAN(keys, at, count) : 0;
        }
    }

    __device__ bool promising(unsigned) const
    {
        return true;
    }

    __device__ uint64_t key(unsigned i) const
    {
        return own[i];
    }
};

// The two classes of keys that a pass writes. Words that count or mark both have a half for each.
enum key_class { selected_class, candidate_class };

__device__ uint32_t half_of(uint32_t both, unsigned key_class)
{
    return both >> 16 * key_class & 0xffffU;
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

    // A bit for each of this thread's items, in its class's half.
    template <typename Tile>
    __device__ uint32_t classify(const Tile &tile) const
    {
        uint32_t marks = 0;
#pragma unroll
        for (unsigned four = 0; four < Tile::share; four += 4) {
            if (!tile.promising(four))
                continue;
#pragma unroll
            for (unsigned i = four; i < four + 4; i++) {
                const uint64_t key = tile.key(i);
                if (key >= plan.open.low && key <= plan.ceiling)
                    marks |= (key > plan.open.high ? 1U : 0x10000U) << i;
            }
        }
        return marks;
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
            uint32_t marks = classify(tile);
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
template <select_writes writes, unsigned resident>
__global__ void __launch_bounds__(sift_threads, resident)
    sift(const __grid_constant__ select_batch batch, unsigned pass)
{
    __shared__ sift_shared shared;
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
    const select_segment segment = batch.segment(blockIdx.y);
    const uint32_t blocks =
        plan.source == from_scores
            ? self.sweep<writes>(score_tile{batch.job.scores + segment.first, segment.length,
                                            batch.job.largest, rank_key_score(plan.open.low, true)})
            : self.sweep<writes>(
                  key_tile{batch.buffer(blockIdx.y, plan.source), plan.source_count});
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

static int tune(const char *n, int d) { return getenv(n) ? atoi(getenv(n)) : d; } static int tune_resident = tune("RES", resident_blocks), tune_tiles = tune("TILES", block_tiles); // TUNE

void cuda_select_sift(cuda_stream *on, const select_batch &batch, select_writes writes)
{
    const uint64_t tiles = divide_up(batch.longest, score_tile::size);
    const uint64_t resident = uint64_t(tune_resident) * on->backend->multiprocessors;
    const uint64_t one_wave = min_u64(max_u64(resident / batch.count, 1), tiles);
    cuda_launch(on, sample, {dim3(batch.count), sample_threads}, batch);
    for (unsigned pass = 0; pass < sift_passes; pass++) {
        const uint64_t blocks = max_u64(one_wave, pass == 0 ? divide_up(tiles, tune_tiles) : 0);
        cuda_launch(on, writes == SELECT_STAGED ? (tune_resident == 4 ? sift<SELECT_STAGED, 4> : sift<SELECT_STAGED, 5>) : sift<SELECT_DIRECT, 4>,
                    {dim3(static_cast<unsigned>(blocks), batch.count), sift_threads}, batch, pass);
    }
}
