// The tensor-core scan, over the whole table or over a sample of it. It writes no scores: a product
// is held against its query's bar while it is still in a register.
#include <algorithm>
#include <cuda_pipeline.h>

#include "kernels/cuda/search_tile.cuh"

namespace
{

constexpr unsigned queue_places = 2 * warp_lanes;

// A block takes a batch of queries and a stretch of tiles.
struct scan_shape {
    operand_layout layout;
    row_access access;
    bound_constants constants;
    uint32_t batch_queries; // whole panels
    uint32_t batches;
    uint32_t stretches;
    uint32_t tiles;
    uint32_t staged_vectors; // 0 if a batch's operands are too large for shared memory
    uint64_t sample_step;    // rows between samples, times 2^16; 0 for the scan itself
};

struct survivor {
    uint32_t query; // within the batch
    uint32_t row;
};

struct warp_shared {
    survivor queue[queue_places];
    uint64_t tags[tile_rows];
};

// A block's shared memory, as one warp sees it.
struct scan_shared {
    uint4 *operands;
    float *lengths;
    float *gains;
    float *sums;
    tag_filter *filters;
    float *bars; // each warp has its own, so that it can close one without a barrier
    warp_shared *own;

    static size_t bytes(const scan_shape &shape, unsigned warps)
    {
        return shape.staged_vectors * sizeof(uint4) + warps * sizeof(warp_shared) +
               shape.batch_queries * ((3 + warps) * sizeof(float) + sizeof(tag_filter));
    }

    __device__ __forceinline__ scan_shared(const scan_shape &shape, uint4 *memory)
    {
        const unsigned warp = threadIdx.x / warp_lanes;
        operands = memory;
        filters = reinterpret_cast<tag_filter *>(operands + shape.staged_vectors);
        lengths = reinterpret_cast<float *>(filters + shape.batch_queries);
        gains = lengths + shape.batch_queries;
        sums = gains + shape.batch_queries;
        uint8_t *warps = reinterpret_cast<uint8_t *>(sums + shape.batch_queries);
        own = reinterpret_cast<warp_shared *>(
            warps + warp * (sizeof(warp_shared) + shape.batch_queries * sizeof(float)));
        bars = reinterpret_cast<float *>(own + 1);
    }
};

// The pairs of row and query whose products a lane holds: bit 8 c + 4 s + r stands for the quad's
// row r and the query on side s of the lane's two, in the panel's column c.
using pair_mask = uint64_t;

template <row_type type, unsigned columns>
struct warp_scan {
    static constexpr unsigned panel_queries = 8 * columns;
    using products = float[2][columns][4];

    const search_pass &pass;
    const scan_shape &shape;
    const scan_shared shared;
    const uint32_t first_query;
    const unsigned lane = threadIdx.x % warp_lanes;
    const unsigned quad = lane / quad_lanes;
    uint32_t queued = 0;

    __device__ __forceinline__ uint32_t batch_size() const
    {
        return min(shape.batch_queries, pass.query_count - first_query);
    }

    __device__ __forceinline__ const uint4 *batch_operands() const
    {
        return pass.operands + first_query / panel_queries * shape.layout.panel_vectors();
    }

    // Fills shared memory. False, for the whole block, if every query has overflowed.
    __device__ __forceinline__ bool stage() const
    {
        const auto panels = static_cast<uint32_t>(divide_up(batch_size(), panel_queries));
        const uint32_t vectors = min(shape.staged_vectors, panels * shape.layout.panel_vectors());
        for (uint32_t at = threadIdx.x; at < vectors; at += blockDim.x)
            __pipeline_memcpy_async(&SPAN(shared.operands, at, shape.staged_vectors),
                                    batch_operands() + at, sizeof(uint4));
        __pipeline_commit();
        bool open = false;
        for (uint32_t at = threadIdx.x; at < shape.batch_queries; at += blockDim.x) {
            const uint32_t query = min(first_query + at, pass.query_count - 1);
            const query_terms &terms = SPAN(pass.terms, query, pass.query_count);
            const query_task &task = SPAN(pass.tasks, query, pass.query_count);
            const bool takes_rows = at < batch_size() && !pass.overflowed(query);
            const float bar = merit_of_bar(task.bar, terms, shape.constants);
            shared.lengths[at] = at < batch_size() ? terms.length : 1;
            shared.gains[at] = terms.gain;
            shared.sums[at] = terms.sum;
            shared.filters[at] = task.asked.filter;
            const unsigned stride = sizeof(warp_shared) / sizeof(float) + shape.batch_queries;
            float *bars = shared.bars - threadIdx.x / warp_lanes * stride;
            for (unsigned warp = 0; warp < blockDim.x / warp_lanes; warp++)
                bars[warp * stride + at] = takes_rows ? bar : INFINITY;
            open = open || takes_rows;
        }
        __pipeline_wait_prior(0);
        return __syncthreads_or(open);
    }

    // A sample takes one row at random from each of equal strata, and a tile's strata lie far
    // apart. No order of the table can then mislead it, except by chance.
    __device__ __forceinline__ uint32_t own_row(uint32_t tile) const
    {
        const uint32_t place = quad + lane % quad_lanes * 8;
        if (shape.sample_step == 0)
            return tile * tile_rows + place;
        const uint64_t stratum = place * shape.tiles + tile;
        const uint64_t point = stratum << 16 | mix_u64(stratum + 1) >> 48;
        return static_cast<uint32_t>(point * shape.sample_step >> 32);
    }

    template <typename Value>
    __device__ __forceinline__ Value of_row(Value own, unsigned row) const
    {
        return __shfl_sync(all_lanes, own, row, quad_lanes);
    }

    __device__ __forceinline__ uint32_t query_of(uint32_t panel_start, unsigned bit) const
    {
        return panel_start + bit / 8 * 8 + lane % quad_lanes * 2 + bit / 4 % 2;
    }

    __device__ __forceinline__ pair_mask apply_filters(pair_mask pairs, uint32_t panel_start) const
    {
        for (pair_mask left = pairs; left; left &= left - 1) {
            const unsigned bit = __ffsll(static_cast<long long>(left)) - 1;
            const tag_filter filter =
                SPAN(shared.filters, query_of(panel_start, bit), shape.batch_queries);
            if (!tag_filter_passes(filter, shared.own->tags[quad * quad_lanes + bit % quad_rows]))
                pairs ^= pair_mask{1} << bit;
        }
        return pairs;
    }

    // Calls visit(bit, bound - bar) for each of the lane's pairs, from the highest bit down.
    template <bool against_bars, typename Visit>
    __device__ __forceinline__ void for_each_bound(const products &sums, row_terms own,
                                                   uint32_t panel_start, Visit visit) const
    {
        constexpr bool quantised = tile_chunk<type>::quantised;
        row_terms rows[quad_rows];
#pragma unroll
        for (unsigned row = 0; row < quad_rows; row++)
            rows[row] = {of_row(own.factor, row), quantised ? of_row(own.bias, row) : 0,
                         of_row(own.margin, row), of_row(own.offset, row)};
#pragma unroll
        for (int column = columns - 1; column >= 0; column--) {
            const auto both = [&](const float *values) {
                return *reinterpret_cast<const float2 *>(SPAN_RANGE(
                    values, query_of(panel_start, 0) + 8 * column, 2, shape.batch_queries));
            };
            const float2 lengths = both(shared.lengths);
            const float2 bars = against_bars ? both(shared.bars) : float2{};
            const float2 gains = quantised ? both(shared.gains) : float2{1, 1};
            const float2 totals = quantised ? both(shared.sums) : float2{};
#pragma unroll
            for (int bit = 7; bit >= 0; bit--) {
                const auto side = [&](float2 values) { return bit / 4 ? values.y : values.x; };
                const row_terms &row = rows[bit % 4];
                float rest = fmaf(row.offset, side(gains), -side(bars));
                rest = fmaf(row.margin, side(lengths), rest);
                if constexpr (quantised)
                    rest = fmaf(row.bias, side(totals), rest);
                const float product = sums[bit % 4 / 2][column][bit % 2 * 2 + bit / 4];
                visit(8 * column + bit, fmaf(row.factor, product, rest));
            }
        }
    }

    // Writes each query's best merit in the tile.
    __device__ __forceinline__ void sample(const products &sums, row_terms terms, pair_mask pairs,
                                           uint32_t panel_start, uint32_t tile) const
    {
        if (pass.filters_differ)
            pairs = apply_filters(pairs, panel_start);
        float best = -INFINITY;
        for_each_bound<false>(sums, terms, panel_start, [&](unsigned bit, float merit) {
            if (pairs >> bit & 1U)
                best = fmaxf(best, merit);
            if (bit % quad_rows != 0)
                return;
#pragma unroll
            for (unsigned step = quad_lanes; step < warp_lanes; step *= 2)
                best = fmaxf(best, __shfl_xor_sync(all_lanes, best, step));
            const uint32_t query = first_query + query_of(panel_start, bit);
            if (quad == 0 && query < pass.query_count)
                pass.sample_of(query, tile) = score_key(best, true);
            best = -INFINITY;
        });
    }

    // Offers up to a warp's worth of the queue, so that one wait for memory serves them all.
    __device__ __forceinline__ void drain()
    {
        const uint32_t taken = min(queued, warp_lanes);
        queued -= taken;
        __syncwarp();
        uint32_t full = UINT32_MAX;
        if (lane < taken) {
            const survivor next = SPAN(shared.own->queue, queued + lane, queue_places);
            const uint32_t query = first_query + next.query;
            if (!SPAN(pass.tasks, query, pass.query_count).set.has(next.row) &&
                !pass.offer(query, next.row))
                full = next.query;
        }
        if (full != UINT32_MAX)
            atomicExch(&SPAN(shared.bars, full, shape.batch_queries), INFINITY);
        __syncwarp();
    }

    // Queues the pairs whose bound reaches the bar.
    __device__ __forceinline__ void sift(const products &sums, row_terms terms, pair_mask pairs,
                                         uint32_t panel_start, uint32_t tile)
    {
        uint32_t below[2] = {};
        for_each_bound<true>(sums, terms, panel_start, [&](unsigned bit, float excess) {
            below[bit / 32] = __funnelshift_l(__float_as_uint(excess), below[bit / 32], 1);
        });
        pairs &= ~(pair_mask{below[1]} << 32 | below[0]);
        if (pass.filters_differ)
            pairs = apply_filters(pairs, panel_start);
        for (; __any_sync(all_lanes, pairs != 0); pairs &= pairs - 1) {
            const unsigned bit = pairs ? __ffsll(static_cast<long long>(pairs)) - 1 : 0;
            const uint32_t query = query_of(panel_start, bit);
            const bool wanted = pairs && SPAN(shared.bars, query, shape.batch_queries) < INFINITY;
            const unsigned lanes = __ballot_sync(all_lanes, wanted);
            const uint32_t place = queued + __popc(lanes & ((1U << lane) - 1));
            if (wanted)
                SPAN(shared.own->queue, place,
                     queue_places) = {query, tile * tile_rows + quad + bit % quad_rows * 8};
            queued += __popc(lanes);
            if (queued >= warp_lanes)
                drain();
        }
    }

    // The pairs of the quad's eligible rows, given whether the lane's own row is.
    __device__ __forceinline__ pair_mask eligible_pairs(bool eligible) const
    {
        const uint32_t rows = __ballot_sync(all_lanes, eligible) >> quad * quad_lanes & 0xfU;
        const uint32_t word = rows * 0x11111111U;
        return (pair_mask{word} << 32 | word) >> (64 - panel_queries);
    }

    __device__ __forceinline__ void take_tile(uint32_t tile)
    {
        const bool exists = own_row(tile) < pass.row_count;
        const uint32_t row = min(own_row(tile), pass.row_count - 1);
        const uint64_t tags = pass.tags_of(row);
        const bool skipped = pass.skips(row);
        row_scale scale = {1, 0};
        if constexpr (tile_chunk<type>::quantised)
            scale = *reinterpret_cast<const row_scale *>(pass.row_at(row) + shape.access.payload);
        const uint8_t *rows[quad_rows];
#pragma unroll
        for (unsigned at = 0; at < quad_rows; at++)
            rows[at] = pass.row_at(of_row(row, at));

        tile_chunk<type> chunk;
        products sums = {};
        row_sums norms[quad_rows] = {};
        constexpr uint32_t chunk_vectors = chunk_pairs * columns * warp_lanes;
        uint32_t at = 0;
        do {
            chunk.load(rows, at, shape.access);
            chunk.measure(norms);
            if (shape.staged_vectors)
                chunk.multiply_by(sums, shared.operands + at * chunk_vectors + lane);
            else
                chunk.multiply_by(sums, batch_operands() + at * chunk_vectors + lane);
        } while (++at < shape.layout.chunks);

        const row_terms terms =
            row_terms_of(row_size_of<type>(norms, scale, pass.format.dim, shape.constants),
                         pass.measure, shape.constants, shape.sample_step ? -0.5F : 1.0F);
        const pair_mask pairs =
            eligible_pairs(exists && !skipped && tag_filter_passes(pass.common_filter, tags));
        if (pass.filters_differ) {
            shared.own->tags[lane] = tags;
            __syncwarp();
        }
        // A batch has more panels only if a row is one chunk, which is then still in registers.
        for (uint32_t panel_start = 0;;) {
            if (shape.sample_step)
                sample(sums, terms, pairs, panel_start, tile);
            else
                sift(sums, terms, pairs, panel_start, tile);
            panel_start += panel_queries;
            if (panel_queries == narrow_panel || panel_start >= batch_size())
                break;
            memset(sums, 0, sizeof sums);
            chunk.multiply_by(sums,
                              shared.operands + panel_start / panel_queries * chunk_vectors + lane);
        }
        __syncwarp();
    }
};

// As many as the registers allow.
constexpr unsigned resident_threads(row_type type, unsigned panel_queries)
{
    return panel_queries == wide_panel ? 384 : type == ROW_INT8 || type == ROW_INT4 ? 640 : 512;
}

// A warp takes 32 rows at a time, and multiplies them with every query of the block's batch. Blocks
// with the same rows run side by side and share them in L2. Bound by memory bandwidth up to about
// 128 queries, and then by the tensor cores.
template <row_type type, unsigned columns, unsigned threads>
__global__ void __launch_bounds__(threads, 1)
    scan_tiles(const __grid_constant__ search_pass pass, const __grid_constant__ scan_shape shape)
{
    extern __shared__ uint4 memory[];
    warp_scan<type, columns> scan = {pass, shape, scan_shared(shape, memory),
                                     blockIdx.x % shape.batches * shape.batch_queries};
    if (!scan.stage())
        return;
    const uint64_t stretch = scattered(blockIdx.x / shape.batches, shape.stretches);
    const auto start = static_cast<uint32_t>(stretch * shape.tiles / shape.stretches);
    const auto end = static_cast<uint32_t>((stretch + 1) * shape.tiles / shape.stretches);
    for (uint32_t tile = start + threadIdx.x / warp_lanes; tile < end;
         tile += blockDim.x / warp_lanes)
        scan.take_tile(tile);
    scan.drain();
}

using scan_kernel = void (*)(search_pass, scan_shape);

template <row_type type>
scan_kernel kernel_of(uint32_t panel_queries)
{
    if (panel_queries == wide_panel)
        return scan_tiles<type, wide_panel / 8, resident_threads(type, wide_panel)>;
    return scan_tiles<type, narrow_panel / 8, resident_threads(type, narrow_panel)>;
}

scan_kernel kernel_of(row_type type, uint32_t panel_queries)
{
    switch (type) {
    case ROW_FLOAT32:
        return kernel_of<ROW_FLOAT32>(panel_queries);
    case ROW_BFLOAT16:
        return kernel_of<ROW_BFLOAT16>(panel_queries);
    case ROW_INT8:
        return kernel_of<ROW_INT8>(panel_queries);
    case ROW_INT4:
        return kernel_of<ROW_INT4>(panel_queries);
    default:
        return kernel_of<ROW_FLOAT16>(panel_queries);
    }
}

// Blocks are short, so that a lookup soon finds room, and they come in whole waves.
uint64_t waves_for(const scan_shape &shape, uint32_t stride, unsigned processors, unsigned warps)
{
    constexpr double block_us = 90;
    // What one multiprocessor spends on a tile: reading it, or multiplying it.
    const double tile_us = std::max(tile_rows * stride / 23e3,
                                    shape.layout.chunks * (shape.batch_queries + 32) * 0.0022);
    const uint64_t rounds = max_u64(static_cast<uint64_t>(block_us / tile_us / warps), 1);
    return divide_up(uint64_t{shape.tiles} * shape.batches, rounds * warps * processors);
}

void launch(cuda_stream *on, const search_pass &pass, uint32_t tiles, uint64_t sample_step)
{
    constexpr uint32_t batch_limit = 256;
    constexpr unsigned small_block = 128;
    constexpr size_t small_shared_bytes = 128 << 10; // leaves the rest to the loads in flight

    scan_shape shape = {operand_layout_of(pass.format, pass.query_count),
                        row_access::of(pass.format), bound_constants::of(pass.format)};
    const uint32_t panel = shape.layout.panel_queries;
    shape.tiles = tiles;
    shape.sample_step = sample_step;
    shape.batches = divide_up(pass.query_count, shape.layout.chunks == 1 ? batch_limit : panel);
    shape.batch_queries = round_up(divide_up(pass.query_count, shape.batches), panel);
    shape.staged_vectors = shape.batch_queries / panel * shape.layout.panel_vectors();

    const unsigned resident = resident_threads(pass.format.type, panel);
    if (shape.layout.chunks > 1 &&
        scan_shared::bytes(shape, resident / warp_lanes) > on->backend->shared_bytes)
        shape.staged_vectors = 0;
    const size_t all_small =
        scan_shared::bytes(shape, small_block / warp_lanes) * (resident / small_block);
    const unsigned threads = all_small <= small_shared_bytes ? small_block : resident;

    const unsigned processors = on->backend->multiprocessors;
    const uint64_t blocks =
        waves_for(shape, pass.format.stride, processors, resident / warp_lanes) * processors *
        (resident / threads);
    shape.stretches =
        std::clamp(blocks / shape.batches, uint64_t{1}, divide_up(tiles, small_block / warp_lanes));

    const scan_kernel kernel = kernel_of(pass.format.type, panel);
    const size_t shared_bytes = scan_shared::bytes(shape, threads / warp_lanes);
    // Always the same value, because streams on other threads launch these kernels too.
    cuda_check(on, cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                        static_cast<int>(on->backend->shared_bytes)));
    cuda_launch(on, kernel, {shape.stretches * shape.batches, threads, shared_bytes}, pass, shape);
}

} // namespace

void search_sample(cuda_stream *on, const search_pass &pass, uint32_t sample_tiles)
{
    launch(on, pass, sample_tiles, (uint64_t{pass.row_count} << 16) / (sample_tiles * tile_rows));
}

void search_scan(cuda_stream *on, const search_pass &pass)
{
    launch(on, pass, pass.tile_count(), 0);
}
