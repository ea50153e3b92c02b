// What a warp of the scan does with a tile's products while they are still in registers: it holds
// them against their queries' cutoffs, or for a sample notes each query's best.
#pragma once

#include "kernels/cuda/search/scan/search_block.cuh"

static_assert(ROW_TYPE_COUNT == 6,
              "only rows of float32 are centred here; see whether the new row type must be");

// The pairs of row and query whose products a lane holds: bit 8 c + 4 s + r stands for the quad's
// row r and the query on side s of the lane's two, in the panel's column c.
using pair_mask = uint64_t;

constexpr uint32_t line_bytes = 128;

// Both are multiples of 16. It does nothing before sm_90.
__device__ __forceinline__ void prefetch_range([[maybe_unused]] const void *start,
                                               [[maybe_unused]] uint32_t bytes)
{
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(start), "r"(bytes));
#endif
}

template <row_type type, bool bounded, unsigned columns>
struct warp_score_filter {
    static constexpr bool quantised = tile_chunk<type>::quantised;
    using products = panel_products<columns>;

    const scan_block block;
    const search_pass &pass = block.pass;
    const scan_shape &shape = block.shape;
    // By way of a shuffle, the compiler knows that the lanes agree on it.
    const unsigned warp = __shfl_sync(all_lanes, threadIdx.x / warp_lanes, 0);
    const unsigned lane = threadIdx.x % warp_lanes;
    uint32_t queued = 0;

    // Of the tile in hand:
    uint32_t tile = 0;
    uint32_t eligible = 0; // a bit a lane, for its own row
    row_terms terms = {};  // of the lane's own row
    uint64_t loaded_boost = 0;

    // A sample takes one row at random from each of equal strata, and a tile's strata lie far
    // apart. No order of the table can then mislead it, except by chance.
    __device__ __forceinline__ uint32_t own_row(uint32_t of_tile) const
    {
        if (shape.sample_step == 0)
            return of_tile * tile_rows + own_place();
        const uint64_t stratum = own_place() * shape.tiles + of_tile;
        const uint64_t point = stratum << 16 | mix_u64(stratum + 1) >> 48;
        return static_cast<uint32_t>(point * shape.sample_step >> 32);
    }

    // Returns the row for this lane to load. In place of one that no query wants, it takes one that
    // the warp loads anyway, so a narrow filter saves most of the reading.
    __device__ __forceinline__ uint32_t start_tile(uint32_t next)
    {
        tile = next;
        const uint32_t row = tile < shape.tiles ? own_row(tile) : pass.row_count;
        const uint32_t nearest = min(row, pass.row_count - 1);
        const uint64_t tags = pass.tags_of(nearest);
        const bool wanted = !pass.skips(nearest) && row < pass.row_count &&
                            tag_filter_passes(pass.common_filter, tags);
        loaded_boost = pass.has_boost ? pass.boost.load(nearest) : 0;
        eligible = __ballot_sync(all_lanes, wanted);
        if (pass.filters_differ) {
            __syncwarp();
            block.of_warp(warp)->tags[lane] = tags;
            __syncwarp();
        }
        const uint32_t stand_in = __shfl_sync(all_lanes, nearest, max(__ffs(eligible), 1) - 1);
        return wanted ? row : stand_in;
    }

    // Asks L2 for a later tile's tags, which its loads will wait for, or else for its rows if they
    // are so short that the warps' own loads cannot keep the memory busy.
    __device__ __forceinline__ void prefetch(uint32_t later) const
    {
        constexpr uint32_t short_stride = 192;
        if (shape.sample_step || later + 1 >= shape.tiles)
            return;
        if (pass.tags)
            prefetch_line(&SPAN(pass.tags, later * tile_rows + lane, pass.row_count));
        else if (pass.format.stride <= short_stride && lane == 0)
            prefetch_range(pass.row_at(later * tile_rows), tile_rows * pass.format.stride);
    }

    // Asks L2 for the start of the warp's first rows, to arrive while the block stages its queries.
    __device__ __forceinline__ void prefetch_first(uint32_t first) const
    {
        if (first >= shape.tiles || pass.tags)
            return;
        const uint8_t *row = pass.row_at(min(own_row(first), pass.row_count - 1));
        prefetch_line(row);
        prefetch_line(row + min(line_bytes, pass.format.stride - 1));
    }

    __device__ __forceinline__ row_scale scale_of(uint32_t row) const
    {
        if constexpr (quantised)
            return *reinterpret_cast<const row_scale *>(pass.row_at(row) + shape.access.payload);
        return {1, 0};
    }

    __device__ __forceinline__ float lean() const
    {
        return shape.sample_step ? -0.5F : 1.0F;
    }

    // Where scores are products, it takes no norms.
    __device__ __forceinline__ void set_terms(const row_sums (&norms)[quad_rows], row_scale scale)
    {
        terms = {};
        if constexpr (bounded)
            terms = row_terms_of(row_size_of<type>(norms, scale, pass.format.dim, shape.constants),
                                 pass.measure, shape.constants, lean());
        if (type == ROW_FLOAT32 && pass.centre && pass.measure == METRIC_COSINE)
            terms.offset = terms.factor * quad_total(norms, &row_sums::along_centre,
                                                     [](float a, float b) { return a + b; });
        if (pass.has_boost)
            terms.offset += offset_of_boost(pass.boost.of(loaded_boost), pass.measure, lean());
    }

    __device__ __forceinline__ uint32_t query_of(uint32_t panel_start, unsigned bit) const
    {
        return panel_start + bit / 8 * 8 + lane % quad_lanes * 2 + bit / 4 % 2;
    }

    // Those of `pairs` whose query may have their row.
    __device__ __forceinline__ pair_mask allowed(pair_mask pairs, uint32_t panel_start) const
    {
        const unsigned first_lane = lane - lane % quad_lanes;
        const uint32_t word = (eligible >> first_lane & 0xfU) * 0x11111111U;
        pairs &= (pair_mask{word} << 32 | word) >> (64 - 8 * columns);
        for (pair_mask left = pass.filters_differ ? pairs : 0; left; left &= left - 1) {
            const unsigned bit = __ffsll(static_cast<long long>(left)) - 1;
            const tag_filter filter =
                SPAN(block.filters(), query_of(panel_start, bit), shape.batch_queries);
            if (!tag_filter_passes(filter, block.of_warp(warp)->tags[first_lane + bit % quad_rows]))
                pairs ^= pair_mask{1} << bit;
        }
        return pairs;
    }

    // Those of a sample's pairs whose row passes the condition. The scan itself looks up only the
    // rows that it is about to offer.
    __device__ __forceinline__ pair_mask passing_conditions(uint32_t panel_start) const
    {
        const uint32_t own = min(own_row(min(tile, shape.tiles - 1)), pass.row_count - 1);
        pair_mask pairs = 0;
#pragma unroll 1
        for (unsigned at = 0; at < quad_rows; at++) {
            const uint32_t row = of_quad_row(own, at);
#pragma unroll 4
            for (unsigned bit = at; bit < 8 * columns; bit += quad_rows) {
                const uint16_t condition = block.conditions()[query_of(panel_start, bit)];
                const uint32_t rows = condition == no_condition
                                          ? UINT32_MAX
                                          : pass.rows_of_condition(condition, row / tile_rows);
                pairs |= pair_mask{rows >> row % tile_rows & 1U} << bit;
            }
        }
        return pairs;
    }

    __device__ __forceinline__ static float product_at(const products &sums, unsigned bit)
    {
        return sums[bit % 4 / 2][bit / 8][bit % 2 * 2 + bit / 4 % 2];
    }

    // The same for a bit that is not a constant: registers cannot be indexed.
    template <unsigned first = 0, unsigned count = 8 * columns>
    __device__ __forceinline__ static float pick_product(const products &sums, unsigned bit)
    {
        if constexpr (count == 1) {
            return product_at(sums, first);
        } else {
            const float low = pick_product<first, count / 2>(sums, bit);
            const float high = pick_product<first + count / 2, count / 2>(sums, bit);
            return bit & count / 2 ? high : low;
        }
    }

    // Calls visit(bit, ordered score - cutoff) for each of the lane's pairs, from the highest bit
    // down.
    template <bool against_cutoffs, bool with_offsets, typename Visit>
    __device__ __forceinline__ void for_each_pair(const products &sums, uint32_t panel_start,
                                                  Visit visit) const
    {
        row_terms rows[quad_rows] = {};
#pragma unroll
        for (unsigned row = 0; with_offsets && row < quad_rows; row++)
            rows[row] = {bounded ? of_quad_row(terms.factor, row) : 1,
                         quantised ? of_quad_row(terms.bias, row) : 0,
                         bounded ? of_quad_row(terms.margin, row) : 0,
                         of_quad_row(terms.offset, row)};
#pragma unroll
        for (int column = columns - 1; column >= 0; column--) {
            const auto both = [&](const float *values) {
                return *reinterpret_cast<const float2 *>(SPAN_RANGE(
                    values, query_of(panel_start, 0) + 8 * column, 2, shape.batch_queries));
            };
            const float2 cutoffs = against_cutoffs ? both(block.cutoffs(warp)) : float2{};
            const float2 lengths = bounded ? both(block.lengths()) : float2{};
            const float2 units = with_offsets ? both(block.units()) : float2{};
            const float2 totals = quantised ? both(block.sums()) : float2{};
#pragma unroll
            for (int bit = 7; bit >= 0; bit--) {
                const auto side = [&](float2 values) { return bit / 4 ? values.y : values.x; };
                const row_terms &row = rows[bit % 4];
                float rest = -side(cutoffs);
                if constexpr (with_offsets)
                    rest = fmaf(row.offset, side(units), rest);
                if constexpr (bounded)
                    rest = fmaf(row.margin, side(lengths), rest);
                if constexpr (quantised)
                    rest = fmaf(row.bias, side(totals), rest);
                const float product = product_at(sums, 8 * column + bit);
                visit(8 * column + bit, bounded ? fmaf(row.factor, product, rest) : product + rest);
            }
        }
    }

    template <bool against_cutoffs, typename Visit>
    __device__ __forceinline__ void for_each_ordered_score(const products &sums,
                                                           uint32_t panel_start, Visit visit) const
    {
        if (bounded || pass.has_boost)
            for_each_pair<against_cutoffs, true>(sums, panel_start, visit);
        else if constexpr (!bounded)
            for_each_pair<against_cutoffs, false>(sums, panel_start, visit);
    }

    // Joins the bests of `count` queries, from the lane's query `first` on, over the warp's quads.
    // At each step a lane keeps half of them and trades the others.
    template <unsigned count, unsigned step = warp_lanes / 2>
    __device__ __forceinline__ void write_bests(float (&bests)[2 * columns], unsigned first,
                                                uint32_t panel_start) const
    {
        if constexpr (step >= quad_lanes) {
            constexpr unsigned kept = (count + 1) / 2;
            const bool upper = lane & step;
#pragma unroll
            for (unsigned at = 0; at < kept; at++) {
                const float low = bests[at];
                const float high = bests[at + count / 2];
                bests[at] =
                    fmaxf(upper ? high : low, __shfl_xor_sync(all_lanes, upper ? low : high, step));
            }
            write_bests<kept, step / 2>(bests, first + upper * (count / 2), panel_start);
        } else {
#pragma unroll
            for (unsigned at = 0; at < count; at++) {
                const uint32_t query =
                    block.first_query() + query_of(panel_start, (first + at) * quad_rows);
                if (query < pass.vector_count && tile < shape.tiles)
                    pass.sample_of(query, tile) = score_key(bests[at], true);
            }
        }
    }

    // Writes each query's best ordered score in the tile.
    __device__ __forceinline__ void sample(const products &sums, uint32_t panel_start) const
    {
        const pair_mask pairs =
            allowed(pass.allowed ? passing_conditions(panel_start) : ~pair_mask{0}, panel_start);
        float bests[2 * columns];
        for_each_ordered_score<false>(sums, panel_start, [&](unsigned bit, float ordered_score) {
            float &best = bests[bit / quad_rows];
            if (bit % quad_rows == quad_rows - 1)
                best = -INFINITY;
            if (pairs >> bit & 1U)
                best = fmaxf(best, ordered_score);
        });
        write_bests<2 * columns>(bests, 0, panel_start);
    }

    // What to offer for a pair: its key, or 1 where the product is not the score. 0 for nothing.
    __device__ __forceinline__ uint64_t key_to_offer(uint32_t vector, uint32_t row, float product,
                                                     uint64_t cutoff) const
    {
        const uint16_t condition = block.conditions()[vector];
        if (condition != no_condition &&
            !(pass.rows_of_condition(condition, row / tile_rows) >> row % tile_rows & 1U))
            return 0;
        if constexpr (bounded)
            return !pass.terms_of(block.first_query() + vector).rules_out(row, cutoff);
        const uint64_t key = pass.key_of(row, score_of_product(product, block.units()[vector]));
        if (pass.has_groups)
            return pass.wants(block.owners()[vector], key) ? key : 0;
        return rank_key_is_below(key, cutoff, pass.ids) ? 0 : key;
    }

    __device__ __forceinline__ void close(uint32_t vector) const
    {
        atomicExch(&SPAN(block.cutoffs(warp), vector, shape.batch_queries), INFINITY);
    }

    // Offers up to a warp's worth of the queue, so that one wait for memory serves them all. A
    // query with several vectors takes each row once.
    __device__ __forceinline__ void drain()
    {
        const warp_shared &own = *block.of_warp(warp);
        const uint32_t taken = min(queued, warp_lanes);
        queued -= taken;
        __syncwarp();
        const bool has_pair = lane < taken;
        const uint32_t vector = has_pair ? SPAN(own.vectors, queued + lane, queue_places) : 0;
        const uint32_t row = has_pair ? own.rows[queued + lane] : 0;
        // A block ends with these loads, and nothing hides them, so none waits for another.
        const uint32_t query = SPAN(block.owners(), vector, shape.batch_queries);
        const query_task &task = pass.task_of(query);
        const bool overflowed = pass.overflowed(query);
        const uint64_t cutoff = task.cutoff;
        const row_set set = task.set;
        const bool claims = task.vector_count > 1;
        const bool offers_rows = bounded || task.offers_rows;
        const float product = has_pair && !bounded ? own.products[queued + lane] : 0;
        const uint64_t wanted = has_pair ? key_to_offer(vector, row, product, cutoff) : 0;
        const uint64_t key = overflowed ? 0 : wanted;
        const bool is_new =
            set.add_in_warp(key != 0 && claims, row, [&] { return pass.overflowed(query); });
        if ((has_pair && overflowed) || (key != 0 && (claims ? is_new : !set.has(row)) &&
                                         !pass.offer(query, offers_rows ? row : key)))
            close(vector);
        __syncwarp();
    }

    // Queues each lane's lowest pair.
    __device__ __forceinline__ void queue(const products &sums, pair_mask pairs,
                                          uint32_t panel_start)
    {
        const unsigned bit = pairs ? __ffsll(static_cast<long long>(pairs)) - 1 : 0;
        const uint32_t query = query_of(panel_start, bit);
        const bool wanted =
            pairs && SPAN(block.cutoffs(warp), query, shape.batch_queries) < INFINITY;
        const unsigned lanes = __ballot_sync(all_lanes, wanted);
        if (wanted) {
            warp_shared &own = *block.of_warp(warp);
            const uint32_t place = queued + __popc(lanes & ((1U << lane) - 1));
            SPAN(own.vectors, place, queue_places) = query;
            own.rows[place] = tile * tile_rows + lane / quad_lanes + bit % quad_rows * 8;
            if constexpr (!bounded)
                own.products[place] = pick_product(sums, bit);
        }
        queued += __popc(lanes);
    }

    __device__ __forceinline__ void mark(pair_mask pairs, uint32_t panel_start) const
    {
        while (pairs) {
            const unsigned bit =
                (__ffsll(static_cast<long long>(pairs)) - 1) / quad_rows * quad_rows;
            const uint32_t vector = query_of(panel_start, bit);
            // The quad's rows lie 8 apart.
            const uint32_t rows =
                (static_cast<uint32_t>(pairs >> bit) & 0xfU) * 0x204081U & 0x1010101U;
            if (SPAN(block.cutoffs(warp), vector, shape.batch_queries) < INFINITY)
                pass.mark(pass.task_of(block.owners()[vector]), tile, rows << lane / quad_lanes);
            pairs &= ~(pair_mask{0xf} << bit);
        }
    }

    // Queues or marks the pairs whose ordered score reaches the cutoff, or is a NaN.
    __device__ __forceinline__ void sift(const products &sums, uint32_t panel_start)
    {
        uint32_t below[2] = {UINT32_MAX, UINT32_MAX};
        for_each_ordered_score<true>(sums, panel_start, [&](unsigned bit, float excess) {
            below[bit / 32] = __funnelshift_l(__float_as_uint(excess), below[bit / 32], 1);
        });
        if (__all_sync(all_lanes, (below[0] & below[1]) == UINT32_MAX))
            return;
        pair_mask pairs = allowed(~(pair_mask{below[1]} << 32 | below[0]), panel_start);
        if (bounded && pass.marks) {
            mark(pairs, panel_start);
            __syncwarp();
            return;
        }
        for (; __any_sync(all_lanes, pairs != 0); pairs &= pairs - 1) {
            queue(sums, pairs, panel_start);
            if (queued >= warp_lanes)
                drain();
        }
    }

    __device__ __forceinline__ void take(const products &sums, uint32_t panel_start)
    {
        if (shape.sample_step)
            sample(sums, panel_start);
        else
            sift(sums, panel_start);
    }

    // Calls take_tile(row) for each of the warp's tiles, with the row that start_tile() gave.
    template <typename TakeTile>
    __device__ __forceinline__ void run(TakeTile take_tile)
    {
        const uint32_t first = block.tile(0);
        const uint32_t end = block.tile(1);
        prefetch_first(first + warp);
        follow_previous_kernel();
        if (!block.stage(first))
            return;
        for (uint32_t at = first + warp; at < end; at += block.warps()) {
            const uint32_t row = start_tile(at);
            if (at + block.warps() < end)
                prefetch(at + block.warps());
            take_tile(row);
        }
        if (queued > 0)
            drain();
    }
};
