// What a warp of the scan does with a tile's integer products while they are still in registers: it
// holds their bounds against the cutoffs, or for a sample notes each vector's best.
#pragma once

#include "kernels/cuda/narrow/narrow_bound.cuh"

// The excesses of a lane's eight pairs of row and vector in one column, of which some may survive.
// They wait until there is one such entry for each lane, so that one wait for memory serves all.
struct survivor_queue {
    static constexpr uint32_t places = 2 * warp_lanes;

    int4 halves[2][places];
    float4 scales[places]; // of the rows
    uint2 origins[places]; // the first row, and the first vector of the batch
};

// The ordered score that a query's bounds are held against.
__device__ inline float cutoff_score(const search_pass &pass, uint32_t query)
{
    return fminf(rank_key_score(pass.task_of(query).cutoff, true), FLT_MAX);
}

template <unsigned columns>
struct bound_filter {
    const search_pass &pass;
    const narrow_pass &narrow;
    vector_factors *const vectors; // of the block's batch, in shared memory
    const uint32_t first_vector;   // of that batch
    survivor_queue &queue;
    const bool folds; // see narrow_bound.cuh
    const unsigned lane = threadIdx.x % warp_lanes;
    uint32_t queued = 0;

    // Of the tile in hand.
    uint32_t first_row = 0; // of the quad
    tile_factors rows = {};

    // The lane's own row's part of `rest`: its boost, or -infinity if no query wants it.
    __device__ __forceinline__ float start_tile(uint32_t tile)
    {
        first_row = tile * tile_rows + lane - lane % quad_lanes;
        const uint32_t row = tile * tile_rows + lane;
        if (!pass.skip && !pass.has_filters && !pass.has_boost)
            return row < pass.row_count ? 0 : -INFINITY;
        const uint32_t nearest = min(row, pass.row_count - 1);
        const uint64_t tags = pass.tags_of(nearest);
        const float boost = pass.has_boost ? pass.boost_of(nearest) : 0;
        const bool wanted = !pass.skips(nearest) && row < pass.row_count &&
                            tag_filter_passes(pass.common_filter, tags);
        return wanted ? (pass.largest() ? boost : -boost) : -INFINITY;
    }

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

    __device__ __forceinline__ void set_rows(narrow_row row, float rest)
    {
        joined_terms terms = joined_terms::of(pass, narrow, row);
        terms.rest += rest;
        rows = tile_factors::of(terms);
    }

    // Also for a NaN, which on the GPU is positive.
    __device__ __forceinline__ bool survives(int32_t excess_bits) const
    {
        return excess_bits >= (folds ? fold_zero : 0);
    }

    // Of four rows from `row` on, bit 2 r is set if the vector's query may have row r.
    __device__ __forceinline__ uint32_t eligible(uint32_t vector, uint32_t row) const
    {
        if (vector >= pass.vector_count || row >= pass.row_count)
            return 0;
        const coded_vector &coded = narrow.vectors[vector];
        uint32_t bits = pass.unskipped_rows(row / tile_rows);
        if (pass.allowed && coded.condition != no_condition)
            bits &= pass.rows_of_condition(coded.condition, row / tile_rows);
        bits = bits >> row % tile_rows & 0xfU;
#pragma unroll 1
        for (uint32_t left = pass.has_filters ? bits : 0; left; left &= left - 1) {
            const unsigned at = __ffs(static_cast<int>(left)) - 1;
            if (!tag_filter_passes(pass.task_of(coded.query).asked.filter, pass.tags_of(row + at)))
                bits ^= 1U << at;
        }
        return (bits & 1U) | (bits & 2U) << 1 | (bits & 4U) << 2 | (bits & 8U) << 3;
    }

    // Other warps may be reading the vector's factors, and gain by it only if they see this.
    __device__ __forceinline__ void close(uint32_t vector) const
    {
        const uint2 rest = vector_factors::closed().operands[0];
        atomicExch(reinterpret_cast<unsigned long long *>(vectors[vector].operands),
                   uint64_t{rest.y} << 32 | rest.x);
    }

    // Lists the entry's survivors of one side.
    __device__ __forceinline__ void list(uint32_t entry, unsigned side, uint32_t pairs) const
    {
        const uint2 origin = SPAN(queue.origins, entry, queue.places);
        const uint32_t vector = first_vector + origin.y + side;
        pairs &= eligible(vector, origin.x) << side;
        if (pairs == 0)
            return;
        uint32_t place = atomicAdd(&narrow.count_of(vector), __popc(pairs));
        const coded_vector &coded = narrow.vectors[vector];
        const float cutoff = cutoff_score(pass, coded.query);
#pragma unroll 1
        for (; pairs && place < narrow.capacity; pairs &= pairs - 1, place++) {
            const unsigned pair = __ffs(static_cast<int>(pairs)) - 1;
            const int32_t bits =
                reinterpret_cast<int32_t *>(&queue.halves[pair / 4][entry])[pair % 4];
            const float scale = reinterpret_cast<float *>(&queue.scales[entry])[pair / 2];
            const float excess = __fmul_ru(excess_of(bits, folds), scale);
            const float bound = fminf(__fmaf_ru(excess, coded.scale, cutoff), INFINITY);
            narrow.list_of(pass, vector)[place] = rank_key(bound, origin.x + pair / 2, true);
        }
        if (pairs)
            close(origin.y + side);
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
        for (pairs = lane < taken ? pairs : 0; pairs;) {
            const unsigned side = pairs & 0x55U ? 0 : 1;
            list(queued + lane, side, pairs & 0x55U << side);
            pairs &= ~(0x55U << side);
        }
        __syncwarp();
    }

    __device__ __forceinline__ bool has_survivor(const code_products<columns> &excesses,
                                                 unsigned column) const
    {
        const int32_t(&a)[4] = excesses[0][column];
        const int32_t(&b)[4] = excesses[1][column];
        return survives(max(__vimax3_s32(__vimax3_s32(a[0], a[1], a[2]), a[3], b[0]),
                            __vimax3_s32(b[1], b[2], b[3])));
    }

    __device__ __forceinline__ void push(const code_products<columns> &excesses, unsigned column,
                                         uint32_t panel_start, unsigned lanes)
    {
        if (lanes >> lane & 1U) {
            const uint32_t entry = queued + __popc(lanes & ((1U << lane) - 1));
#pragma unroll
            for (unsigned half = 0; half < 2; half++) {
                const int32_t(&four)[4] = excesses[half][column];
                queue.halves[half][entry] = {four[0], four[1], four[2], four[3]};
            }
            queue.scales[entry] = rows.scales;
            SPAN(queue.origins, entry,
                 queue.places) = {first_row, panel_start + 8 * column + lane % quad_lanes * 2};
        }
        queued += __popc(lanes);
    }

    // Queues the columns that have a survivor. The loop keeps drain() to one copy in the code.
    __device__ __forceinline__ void sift(const code_products<columns> &excesses,
                                         uint32_t panel_start)
    {
        bool any = false;
#pragma unroll
        for (unsigned column = 0; column < columns; column++)
            any |= has_survivor(excesses, column);
        if (!__any_sync(all_lanes, any))
            return;
        uint32_t own = 0;
#pragma unroll
        for (unsigned column = 0; column < columns; column++)
            own |= has_survivor(excesses, column) << column;
        for (uint32_t left = __reduce_or_sync(all_lanes, own); left;) {
#pragma unroll
            for (unsigned column = 0; column < columns; column++) {
                if (!(left >> column & 1U) || queued >= warp_lanes)
                    continue;
                push(excesses, column, panel_start, __ballot_sync(all_lanes, own >> column & 1U));
                left ^= 1U << column;
            }
            if (queued >= warp_lanes)
                drain();
        }
    }

    // Bit 8 c + p is set if pair p of column c is eligible, as far as the rows' factors do not say.
    __device__ __forceinline__ uint64_t eligible_pairs(uint32_t panel_start) const
    {
        if (!pass.allowed && !pass.filters_differ)
            return UINT64_MAX;
        uint64_t pairs = 0;
#pragma unroll 2
        for (unsigned at = 0; at < 2 * columns; at++) {
            const uint32_t vector = panel_start + at / 2 * 8 + lane % quad_lanes * 2 + at % 2;
            pairs |= uint64_t{eligible(first_vector + vector, first_row)} << (at / 2 * 8 + at % 2);
        }
        return pairs;
    }

    // `best` is an excess over a cutoff of 0, with its row in the lowest bits.
    __device__ __forceinline__ void note(uint32_t vector, uint32_t place, float best) const
    {
        if (vector >= pass.vector_count || place >= narrow.sample_tiles)
            return;
        const coded_vector &coded = narrow.vectors[vector];
        const uint32_t row = first_row - first_row % tile_rows + __float_as_uint(best) % tile_rows;
        const uint64_t key =
            best > -INFINITY && eligible(vector, row - row % quad_rows) >> row % quad_rows * 2 & 1U
                ? rank_key(best * coded.scale, row, true)
                : 0;
        const query_task &task = pass.task_of(coded.query);
        uint64_t &to = SPAN(narrow.list_of(pass, task.first_vector), place, narrow.capacity);
        if (task.vector_count == 1)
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
                note(first_vector + panel_start + 2 * lane + side, place, kept[side]);
    }
};
