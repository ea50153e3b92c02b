// What a warp of the scan does with a tile's excesses while they are still in registers: it lists
// the rows that survive, or for a sample notes each vector's best.
#pragma once

#include "kernels/cuda/narrow/narrow_bound.cuh"

// What listing a row takes, of a vector and its query.
struct alignas(16) vector_facts {
    float scale;
    float cutoff; // as an ordered score
    uint16_t query;
    uint16_t condition;
    uint16_t first_vector; // of the query
    bool is_alone;         // in the query
    bool is_open;          // it exists, and its list had room
};

// The excesses of a lane's eight pairs of row and vector in one column, of which some may survive.
// They wait until there is one such entry for each lane, so that one wait for memory serves all.
struct survivor_queue {
    static constexpr uint32_t places = 2 * warp_lanes;

    struct alignas(8) origin {
        uint32_t row;    // the first
        uint16_t vector; // the first, in the batch
        uint16_t wanted; // a bit for each row that some query may have
    };

    int4 halves[2][places];
    float4 scales[places]; // of the rows
    origin origins[places];
};

// Pair 2 r + s is row r of a quad's four with the vector on side s of a lane's two. These are the
// pairs of side 0, for a bit of each row.
__device__ __forceinline__ uint32_t pairs_of_rows(uint32_t rows)
{
    return (rows & 1U) | (rows & 2U) << 1 | (rows & 4U) << 2 | (rows & 8U) << 3;
}

// For `folds`, see narrow_bound.cuh.
template <unsigned columns, bool folds>
struct bound_filter {
    const search_pass &pass;
    const narrow_pass &narrow;
    const uint32_t first_vector; // of the block's batch, which the next two have in shared memory
    vector_factors *const factors;
    const vector_facts *const facts;
    survivor_queue &queue;
    const unsigned lane = threadIdx.x % warp_lanes;
    const bool has_columns = pass.skip || pass.has_filters || pass.has_boost || pass.allowed;
    uint32_t queued = 0;

    // Of the tile in hand.
    uint32_t first_row = 0; // of the quad
    uint32_t wanted = 0;    // a bit for each row that some query may have
    tile_factors rows = {};

    // Asks L2 for what start_tile() and drain() will wait for.
    __device__ __forceinline__ void prefetch(uint32_t tile) const
    {
        const uint32_t row = min(tile * tile_rows + lane, pass.row_count - 1);
        if (pass.tags)
            prefetch_line(pass.tags + row);
        if (pass.has_boost)
            prefetch_line(static_cast<const uint32_t *>(pass.boost.values) +
                          (size_t{row} << pass.boost.of_ints));
        if (pass.allowed && lane * 8 < pass.conditions)
            prefetch_line(pass.allowed + size_t{tile} * pass.conditions + lane * 8);
    }

    // Each lane brings its own row. A tile past the last has none.
    __device__ __forceinline__ void start_tile(uint32_t tile, uint32_t next, narrow_row own)
    {
        const uint32_t row = tile * tile_rows + lane;
        narrow_terms terms = row_terms_for(pass, narrow, own);
        bool is_wanted = row < pass.row_count;
        if (has_columns) {
            const uint32_t nearest = min(row, pass.row_count - 1);
            const uint64_t tags = pass.tags_of(nearest);
            const float boost = pass.has_boost ? pass.boost_of(nearest) : 0;
            is_wanted &= !pass.skips(nearest) && tag_filter_passes(pass.common_filter, tags);
            terms.rest += pass.largest() ? boost : -boost;
            prefetch(next);
        }
        terms.rest = is_wanted ? terms.rest : -INFINITY;
        first_row = row - lane % quad_lanes;
        wanted = __ballot_sync(all_lanes, is_wanted);
        rows = tile_factors::of(terms);
    }

    __device__ __forceinline__ uint32_t wanted_of_quad() const
    {
        return wanted >> first_row % tile_rows & 0xfU;
    }

    // Also for a NaN, which on the GPU is positive.
    __device__ __forceinline__ static bool survives(int32_t excess_bits)
    {
        return excess_bits >= (folds ? fold_zero : 0);
    }

    // Of the `bits` for four rows from `row` on, those that the vector's own query may have.
    __device__ __forceinline__ uint32_t eligible(const vector_facts &vector, uint32_t row,
                                                 uint32_t bits) const
    {
        if (!vector.is_open || bits == 0)
            return 0;
        if (vector.condition != no_condition)
            bits &= pass.rows_of_condition(vector.condition, row / tile_rows) >> row % tile_rows;
#pragma unroll 1
        for (uint32_t left = pass.filters_differ ? bits : 0; left; left &= left - 1) {
            const unsigned at = __ffs(static_cast<int>(left)) - 1;
            if (!tag_filter_passes(pass.task_of(vector.query).asked.filter, pass.tags_of(row + at)))
                bits ^= 1U << at;
        }
        return bits;
    }

    // Other warps may be reading the vector's factors, and gain by it only if they see this.
    __device__ __forceinline__ void close(uint32_t vector) const
    {
        const uint2 rest = vector_factors::closed().operands[0];
        atomicExch(reinterpret_cast<unsigned long long *>(factors[vector].operands),
                   uint64_t{rest.y} << 32 | rest.x);
    }

    // The first of `count` places, up to 4, in the vector's list. The whole warp calls it. Atomics
    // on one address take turns, so lanes with the same vector share one.
    __device__ __forceinline__ uint32_t reserve(uint32_t vector, uint32_t count) const
    {
        const unsigned peers = __match_any_sync(all_lanes, count ? vector : UINT32_MAX);
        const unsigned earlier = peers & ((1U << lane) - 1);
        uint32_t before = 0;
        uint32_t total = 0;
#pragma unroll
        for (uint32_t bit = 1; bit <= quad_rows; bit *= 2) {
            const unsigned lanes = __ballot_sync(all_lanes, count & bit);
            before += bit * __popc(lanes & earlier);
            total += bit * __popc(lanes & peers);
        }
        uint32_t first = 0;
        if (count > 0 && earlier == 0)
            first = atomicAdd(&narrow.count_of(first_vector + vector), total);
        return __shfl_sync(all_lanes, first, __ffs(static_cast<int>(peers)) - 1) + before;
    }

    // Lists the survivors of one side of each lane's entry. A lane without any may have no entry.
    __device__ __forceinline__ void list(uint32_t entry, unsigned side, uint32_t pairs) const
    {
        const survivor_queue::origin origin =
            pairs ? SPAN(queue.origins, entry, queue.places) : survivor_queue::origin{};
        const uint32_t vector = origin.vector + side;
        const vector_facts own = facts[vector];
        pairs &= pairs_of_rows(eligible(own, origin.row, origin.wanted)) << side;
        uint32_t place = reserve(vector, __popc(pairs));
#pragma unroll 1
        for (; pairs && place < narrow.capacity; pairs &= pairs - 1, place++) {
            const unsigned pair = __ffs(static_cast<int>(pairs)) - 1;
            const int32_t bits =
                reinterpret_cast<int32_t *>(&queue.halves[pair / 4][entry])[pair % 4];
            const float scale = reinterpret_cast<float *>(&queue.scales[entry])[pair / 2];
            const float excess = __fmul_ru(excess_of(bits, folds), scale);
            const float bound = fminf(__fmaf_ru(excess, own.scale, own.cutoff), INFINITY);
            narrow.list_of(pass, first_vector + vector)[place] =
                rank_key(bound, origin.row + pair / 2, true);
        }
        if (pairs)
            close(vector);
    }

    __device__ __forceinline__ void drain()
    {
        const uint32_t taken = min(queued, warp_lanes);
        queued -= taken;
        __syncwarp();
        uint32_t pairs = 0;
#pragma unroll
        for (unsigned half = 0; half < 2; half++) {
            const int4 four = queue.halves[half][queued + lane];
            pairs |= (survives(four.x) | survives(four.y) << 1 | survives(four.z) << 2 |
                      survives(four.w) << 3)
                     << 4 * half;
        }
#pragma unroll 1
        for (pairs = lane < taken ? pairs : 0; __any_sync(all_lanes, pairs);) {
            const unsigned side = pairs & 0x55U ? 0 : 1;
            list(queued + lane, side, pairs);
            pairs &= ~(0x55U << side);
        }
        __syncwarp();
    }

    __device__ __forceinline__ static int32_t best_of(const code_products<columns> &excesses,
                                                      unsigned column)
    {
        const int32_t(&a)[4] = excesses[0][column];
        const int32_t(&b)[4] = excesses[1][column];
        return max(__vimax3_s32(__vimax3_s32(a[0], a[1], a[2]), a[3], b[0]),
                   __vimax3_s32(b[1], b[2], b[3]));
    }

    __device__ __forceinline__ void push(const code_products<columns> &excesses, unsigned column,
                                         uint32_t panel_start, bool has_survivor)
    {
        const unsigned lanes = __ballot_sync(all_lanes, has_survivor);
        if (has_survivor) {
            const uint32_t entry = queued + __popc(lanes & ((1U << lane) - 1));
#pragma unroll
            for (unsigned half = 0; half < 2; half++) {
                const int32_t(&four)[4] = excesses[half][column];
                queue.halves[half][entry] = {four[0], four[1], four[2], four[3]};
            }
            queue.scales[entry] = rows.scales;
            SPAN(queue.origins, entry, queue.places) = {
                first_row, static_cast<uint16_t>(panel_start + 8 * column + lane % quad_lanes * 2),
                static_cast<uint16_t>(wanted_of_quad())};
        }
        queued += __popc(lanes);
    }

    // Queues the columns that have a survivor. The loop keeps drain() to one copy in the code.
    __device__ __forceinline__ void sift(const code_products<columns> &excesses,
                                         uint32_t panel_start)
    {
        int32_t bests[columns];
        int32_t best = INT32_MIN;
#pragma unroll
        for (unsigned column = 0; column < columns; column++)
            best = max(best, bests[column] = best_of(excesses, column));
        if (!__any_sync(all_lanes, survives(best)))
            return;
        uint32_t own = 0;
#pragma unroll
        for (unsigned column = 0; column < columns; column++)
            own |= survives(bests[column]) << column;
        uint32_t left = __reduce_or_sync(all_lanes, own);
        do {
#pragma unroll
            for (unsigned column = 0; column < columns; column++) {
                if (!(left >> column & 1U))
                    continue;
                push(excesses, column, panel_start, own >> column & 1U);
                left ^= 1U << column;
                if (queued >= warp_lanes)
                    break;
            }
            if (queued >= warp_lanes)
                drain();
        } while (left);
    }

    // Bit 8 c + p is set if pair p of column c is eligible.
    __device__ __forceinline__ uint64_t eligible_pairs(uint32_t panel_start) const
    {
        if (!pass.allowed && !pass.filters_differ)
            return pairs_of_rows(wanted_of_quad()) * UINT64_C(0x0303030303030303);
        uint64_t pairs = 0;
#pragma unroll 2
        for (unsigned at = 0; at < 2 * columns; at++) {
            const uint32_t vector = panel_start + at / 2 * 8 + lane % quad_lanes * 2 + at % 2;
            pairs |= uint64_t{pairs_of_rows(eligible(facts[vector], first_row, wanted_of_quad()))}
                     << (at / 2 * 8 + at % 2);
        }
        return pairs;
    }

    // `best` is a bound over the vector's scale, with its row in the lowest bits.
    __device__ __forceinline__ void note(vector_facts vector, uint32_t place, float best) const
    {
        if (!vector.is_open || place >= narrow.sample_tiles)
            return;
        const uint32_t row = first_row - first_row % tile_rows + __float_as_uint(best) % tile_rows;
        const uint64_t key = best > -INFINITY ? rank_key(best * vector.scale, row, true) : 0;
        uint64_t &to = SPAN(narrow.list_of(pass, vector.first_vector), place, narrow.capacity);
        if (vector.is_alone)
            to = key;
        else
            atomicMax(reinterpret_cast<unsigned long long *>(&to), key);
    }

    // Notes each vector's best row of the tile. An infinity becomes a NaN, and is passed over.
    __device__ __forceinline__ void sample(const code_products<columns> &excesses,
                                           uint32_t panel_start, uint32_t place) const
    {
        const uint64_t pairs = eligible_pairs(panel_start);
        const float scales[quad_rows] = {rows.scales.x, rows.scales.y, rows.scales.z,
                                         rows.scales.w};
        float kept[2] = {};
#pragma unroll
        for (unsigned at = 0; at < 2 * columns; at++) {
            float best = -INFINITY;
#pragma unroll
            for (unsigned pair = at % 2; pair < 8; pair += 2) {
                const uint32_t excess = __float_as_uint(
                    __int_as_float(excesses[pair / 4][at / 2][pair % 4]) * scales[pair / 2]);
                const uint32_t row = first_row % tile_rows + pair / 2;
                if (pairs >> (at / 2 * 8 + pair) & 1U)
                    best = fmaxf(best, __uint_as_float(excess - excess % tile_rows + row));
            }
#pragma unroll
            for (unsigned step = quad_lanes; step < warp_lanes; step *= 2)
                best = fmaxf(best, __shfl_xor_sync(all_lanes, best, step));
            kept[at % 2] = lane / quad_lanes == at / 2 ? best : kept[at % 2];
        }
#pragma unroll
        for (unsigned side = 0; side < 2; side++)
            if (lane < columns * quad_lanes)
                note(facts[panel_start + 2 * lane + side], place, kept[side]);
    }
};
