// Pooling through shared memory, for a whole block and a range of bags. Each thread finds one id of
// a tile; the warps copy all the tile's rows at once; then groups of threads add them up in order,
// four values a thread. So a bag of 100 ids costs one trip to memory, and 100 bags of one id do
// too. Bound by the L2 cache's bandwidth. It has the `Source` and the results of gather.cuh.
#pragma once

#include "kernels/cuda/lookup/gather.cuh"

namespace
{

struct pool_stage {
    uint4 rows[stage_bytes / sizeof(uint4)];
    float weights[threads];
    uint32_t ends[threads + 1]; // of the bags, after the start of the first
};

struct staged_id {
    const uint8_t *row;
    float weight; // -0 for padding, as in pool_rows()
};

struct bag_totals {
    float values[widest_chunk];
    uint32_t members;
};

__device__ __forceinline__ void start_copy(uint4 *to, const uint4 *from)
{
#ifdef __CUDA_ARCH__
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(
                     static_cast<uint32_t>(__cvta_generic_to_shared(to))),
                 "l"(from)
                 : "memory");
#else
    *to = *from;
#endif
}

__device__ __forceinline__ void start_copy(uint32_t *to, const uint32_t *from)
{
    *to = __ldcg(from);
}

__device__ __forceinline__ void await_copies()
{
#ifdef __CUDA_ARCH__
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Thread i has the address of the tile's row i. Each warp runs along its own rows.
template <typename Unit>
__device__ __forceinline__ void stage_rows(pool_stage &stage, const uint8_t *mine, uint32_t rows,
                                           uint32_t stride)
{
    const uint32_t first_row = threadIdx.x - lane_number();
    const uint32_t row_units = stride / sizeof(Unit);
    const uint32_t units = min(rows - min(rows, first_row), warp_lanes) * row_units;
    const row_split split = {warp_lanes, row_units, (0x7fffffffU + row_units) / row_units};
    Unit *to = reinterpret_cast<Unit *>(stage.rows) + first_row * row_units;
#pragma unroll 4
    for (uint32_t done = 0; done < units; done += warp_lanes) {
        const uint32_t unit = done + lane_number();
        const uint32_t row = split.row_of(unit);
        const Unit *from = reinterpret_cast<const Unit *>(pointer_of_lane(mine, row));
        if (unit < units && from)
            start_copy(to + unit, from + (unit - row * row_units));
        else if (unit < units)
            to[unit] = {};
    }
}

template <typename Source>
__device__ __forceinline__ staged_id find_staged(const feature_plan &plan, const Source &source,
                                                 const counters_sink &sink, uint32_t first,
                                                 uint32_t end, uint32_t &fetched)
{
    const gather_feature &feature = plan.feature;
    const uint32_t position = first + threadIdx.x;
    const bool locates = position < end;
    if (position - lane_number() >= end)
        return {};
    const float weight =
        locates && feature.weights ? SPAN(feature.weights, position, feature.ids.count) : 1;
    const found_row found = source.find(feature, position, locates, locates);
    fetched += count(sink, plan, found.location, position, locates);
    return {found.row, found.location == LOCATION_PADDING ? -0.0F : weight};
}

__device__ __forceinline__ bag_totals empty_totals(pooling pool)
{
    const float value = pool == POOLING_MAX ? -INFINITY : 0;
    return {{value, value, value, value}};
}

// A plain sum needs no weights: it is never -0, so the zeros of padding change no bit. A long bag
// is one chain, which must not wait for each of its loads. Returns the first row that is left.
template <typename Codec>
__device__ __forceinline__ int add_plain_runs(const pool_stage &stage, uint32_t stride,
                                              uint32_t chunk, int row, int end, bag_totals &totals)
{
    constexpr int run = 8;
    const uint8_t *next = reinterpret_cast<const uint8_t *>(stage.rows) + row * stride;
#pragma unroll 1
    for (; row + run <= end; row += run) {
        uint4 raw[run];
#pragma unroll
        for (int i = 0; i < run; i++, next += stride)
            raw[i] = Codec::template load<from_shared>(next, chunk, stride);
#pragma unroll
        for (int i = 0; i < run; i++)
#pragma unroll
            for (uint32_t at = 0; at < staged_width; at++)
                totals.values[at] = __fadd_rn(Codec::widen(raw[i], at), totals.values[at]);
    }
    return row;
}

template <typename Codec>
__device__ __forceinline__ void add_staged(const pool_stage &stage, uint32_t stride, pooling pool,
                                           uint32_t chunk, int begin, int end, bag_totals &totals)
{
    const uint8_t *rows = reinterpret_cast<const uint8_t *>(stage.rows);
    if (pool != POOLING_MAX) {
#pragma unroll 4
        for (int row = begin; row < end; row++) {
            const uint4 raw = Codec::template load<from_shared>(rows + row * stride, chunk, stride);
            const float weight = stage.weights[row];
            totals.members += weight != 0;
#pragma unroll
            for (uint32_t at = 0; at < staged_width; at++)
                totals.values[at] = fmaf(weight, Codec::widen(raw, at), totals.values[at]);
        }
        return;
    }
#pragma unroll 1
    for (int row = begin; row < end; row++) {
        const uint4 raw = Codec::template load<from_shared>(rows + row * stride, chunk, stride);
        const bool counts = stage.weights[row] != 0;
        totals.members += counts;
#pragma unroll
        for (uint32_t at = 0; at < staged_width; at++) {
            const float value = Codec::widen(raw, at);
            if (counts && (value > totals.values[at] || value != value))
                totals.values[at] = value;
        }
    }
}

__device__ __forceinline__ void store_staged(uint8_t *row, uint32_t chunk, dtype type, pooling pool,
                                             bag_totals &totals)
{
    if (pool != POOLING_SUM) {
#pragma unroll
        for (uint32_t at = 0; at < staged_width; at++) {
            float &total = totals.values[at];
            total = totals.members == 0 ? 0 : pool == POOLING_MEAN ? total / totals.members : total;
        }
    }
    store_values<staged_width>(row, chunk, type, totals.values);
}

// The ids of a tile, and the bags that it reaches.
struct pool_tile {
    uint32_t first;
    uint32_t end;
    uint32_t first_bag; // among the stage's, like the next two
    uint32_t open_bag;  // the first that does not end in it
    uint32_t bag_count;
};

// A bag always goes to the same threads, so one that is still open keeps its totals for the next
// tile.
__device__ __forceinline__ void pool_staged(const gather_feature &feature, const pool_stage &stage,
                                            uint32_t bags_before, pool_tile tile,
                                            bag_totals &totals)
{
    const row_format format = feature.table.format;
    const pooling pool = feature.pooling;
    const bool is_plain = pool == POOLING_SUM && !feature.weights;
    const dtype type = feature.out_dtype;
    const uint32_t chunks = format.dim / staged_width;
    const uint32_t shift = 32 - __clz(chunks - 1);
    const uint32_t groups = threads >> shift;
    const uint32_t chunk = threadIdx.x & ((1U << shift) - 1);
    const uint32_t end_bag = chunk < chunks ? min(tile.open_bag + 1, tile.bag_count) : 0;
    const uint64_t out_bytes = feature.out_stride * (type == DTYPE_FLOAT32 ? 4 : 2);
    uint8_t *out = output_row(feature, bags_before, feature.offsets.count - 1);
    with_value_codec(format.type, staged_width, [&](auto codec) {
        for (uint32_t bag =
                 tile.first_bag + (((threadIdx.x >> shift) - tile.first_bag) & (groups - 1));
             bag < end_bag; bag += groups) {
            int begin = int(stage.ends[bag] - tile.first);
            const int end = int(min(stage.ends[bag + 1], tile.end) - tile.first);
            begin = begin < 0 ? 0 : begin;
            if (is_plain)
                begin = add_plain_runs<decltype(codec)>(stage, format.stride, chunk, begin, end,
                                                        totals);
            add_staged<decltype(codec)>(stage, format.stride, pool, chunk, begin, end, totals);
            if (bag == tile.open_bag)
                break;
            store_staged(out + bag * out_bytes, chunk, type, pool, totals);
            totals = empty_totals(pool);
        }
    });
}

// The next tile's ids are found while this one's rows are on their way.
template <typename Source>
__device__ __forceinline__ void
pool_tiles(const feature_plan &plan, const Source &source, const counters_sink &sink,
           pool_stage &stage, uint32_t bags_before, uint32_t bag_count, uint32_t my_end)
{
    const uint32_t stride = plan.feature.table.format.stride;
    const uint32_t most_rows = min(threads, stage_bytes / stride);
    const uint32_t last = stage.ends[bag_count];
    bag_totals totals = empty_totals(plan.feature.pooling);
    uint32_t fetched = 0;
    pool_tile tile = {stage.ends[0], stage.ends[0], 0, 0, bag_count};
    for (bool has_tile = false;; has_tile = true) {
        const uint32_t next_end = min(tile.end + most_rows, last);
        const staged_id next = find_staged(plan, source, sink, tile.end, next_end, fetched);
        if (has_tile) {
            await_copies();
            tile.open_bag = __syncthreads_count(my_end <= tile.end);
            pool_staged(plan.feature, stage, bags_before, tile, totals);
            __syncthreads();
            if (tile.end >= last)
                break;
        }
        tile = {tile.end, next_end, tile.open_bag, tile.open_bag, bag_count};
        const uint32_t rows = next_end - min(next_end, tile.first);
        stage.weights[threadIdx.x] = next.weight;
        if (stride % sizeof(uint4) == 0)
            stage_rows<uint4>(stage, next.row, rows, stride);
        else
            stage_rows<uint32_t>(stage, next.row, rows, stride);
    }
    if (source.fetches(plan.feature))
        count_fetched(sink, plan, fetched);
}

// For a feature that shape_is_staged(). It stops at offsets that are at fault.
template <typename Source>
__device__ __forceinline__ void pool_bags(const feature_plan &plan, const Source &source,
                                          const counters_sink &sink, uint32_t first_bag,
                                          uint32_t end_bag)
{
    __shared__ pool_stage stage;
    for (; first_bag < end_bag; first_bag += threads) {
        const uint32_t bag = first_bag + threadIdx.x;
        uint32_t begin = 0;
        uint32_t end = UINT32_MAX;
        const bool is_sound = bag >= end_bag || locate_bag(&plan.feature, bag, &begin, &end);
        if (!is_sound)
            note(sink,
                 atomicMax(&SPAN(sink.counter_sets, plan.counters, KERNEL_COUNTER_SETS).bad_bag,
                           ~bag));
        if (threadIdx.x == 0)
            stage.ends[0] = begin;
        stage.ends[threadIdx.x + 1] = end;
        if (__syncthreads_or(!is_sound))
            return;
        pool_tiles(plan, source, sink, stage, first_bag, min(threads, end_bag - first_bag), end);
    }
}

} // namespace
