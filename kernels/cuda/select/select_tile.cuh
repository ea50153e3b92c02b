// Tiles: what a block of sift takes at a time. Each thread holds its share in registers.
#pragma once

#include "kernels/cuda/select/select_batch.cuh"

// The two classes of keys that a pass writes. Words that count or mark both have a half for each.
enum key_class {
    selected_class,
    candidate_class
};

__device__ inline uint32_t half_of(uint32_t both, unsigned key_class)
{
    return both >> 16 * key_class & 0xffffU;
}

// A bit for each of this thread's items, in its class's half.
template <typename Tile>
__device__ uint32_t classify_keys(const Tile &tile, const select_plan &plan)
{
    uint32_t marks = 0;
#pragma unroll
    for (unsigned i = 0; i < Tile::share; i++) {
        const uint64_t key = tile.key(i);
        if (key >= plan.open.low && key <= plan.ceiling)
            marks |= (key > plan.open.high ? 1U : 0x10000U) << i;
    }
    return marks;
}

// Scores, in four quads a thread. Tiles start at the quad boundary at or before the segment, and
// what lies outside the segment reads as NaN.
struct score_tile {
    static constexpr unsigned share = 16;
    static constexpr unsigned size = share * sift_threads;

    segment_scores scores;
    uint32_t skew;
    uint32_t position; // of this thread's first item; it wraps before the segment
    float turned[share];

    __device__ explicit score_tile(segment_scores source) : scores(source), skew(source.skew())
    {
    }

    __device__ uint32_t tiles() const
    {
        return static_cast<uint32_t>(divide_up(uint64_t{scores.length} + skew, size));
    }

    __device__ static uint32_t offset(unsigned i)
    {
        return i / 4 * 4 * sift_threads + i % 4;
    }

    __device__ bool is_whole(uint32_t tile) const
    {
        return (tile > 0 || skew == 0) && (tile + uint64_t{1}) * size - skew <= scores.length;
    }

    __device__ void load(uint32_t tile)
    {
        const uint64_t own = uint64_t{tile} * size + 4 * threadIdx.x - skew;
        position = static_cast<uint32_t>(own);
        if (is_whole(tile))
            scores.read_quads(turned, position, offset(4));
        else
            scores.read(turned, [&](unsigned i) { return own + offset(i); });
    }

    __device__ uint64_t key(unsigned i) const
    {
        return rank_key(turned[i], position + offset(i), true);
    }

    // The first pass has a floor alone. A tie with it passes before the floor's own position and
    // fails behind it, so in every other tile one comparison of floats decides.
    __device__ uint32_t classify(const select_plan &plan) const
    {
        const uint32_t floor_position = rank_key_position(plan.open.low);
        const bool behind = position > floor_position;
        const uint32_t last = position + offset(share - 1);
        if (plan.open.high != RANK_KEY_BEST || last < position || behind != (last > floor_position))
            return classify_keys(*this, plan);
        // Past the best infinity lies a NaN, which nothing reaches.
        const float cutoff =
            score_of_key(static_cast<uint32_t>(plan.open.low >> 32) + behind, true);
        uint32_t marks = 0;
#pragma unroll
        for (unsigned i = 0; i < share; i++)
            if (turned[i] >= cutoff)
                marks |= 0x10000U << i;
        return marks;
    }
};

// The candidates of the pass before.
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

    __device__ uint64_t key(unsigned i) const
    {
        return own[i];
    }

    __device__ uint32_t classify(const select_plan &plan) const
    {
        return classify_keys(*this, plan);
    }
};
