// The gather: one launch checks bounds, probes, dequantises, pools and writes, for many features.
// A block works on one feature. Each lane locates one id, so that a warp's probes overlap; then the
// lanes share the rows' addresses and read them together. Bound by memory bandwidth.
//
// The daemon (gather.cu) and attached clients (kernels/cuda/attached/) both run this. They differ
// in their `Source`, which has:
//
//   find(feature, position, locates, counted)   an id's found_row; whole warps call it
//   fetches(feature)                            whether a location may have LOCATION_FETCHED
//   path                                        by which rows are loaded
#pragma once

#include "kernels/cuda/lookup/gather_shape.cuh"
#include "kernels/locate.h"

namespace
{

constexpr unsigned resident_blocks = 8; // a multiprocessor
constexpr uint32_t most_runs = 8;
constexpr uint32_t long_bag = 256;
constexpr uint32_t few_warps = 512; // of a feature

struct feature_plan {
    gather_feature feature;
    uint32_t counters;
    gather_shape shape;
};

__device__ __forceinline__ void note(const counters_sink &sink, uint32_t before)
{
    if (sink.dirty && before == 0)
        *sink.dirty = 1;
}

__device__ __forceinline__ void add_lanes(const counters_sink &sink, uint32_t &count,
                                          uint32_t amount)
{
    const uint32_t total = __reduce_add_sync(all_lanes, amount);
    if (total == 0 || lane_number() != 0)
        return;
    if (sink.dirty)
        note(sink, atomicAdd(&count, total));
    else // Nothing waits for this one's result.
        atomicAdd(&count, total);
}

__device__ __noinline__ void count_unusual(counters_sink sink, uint32_t number, uint64_t location,
                                           uint32_t position)
{
    kernel_counters &counts = SPAN(sink.counter_sets, number, KERNEL_COUNTER_SETS);
    add_lanes(sink, counts.misses, location == LOCATION_MISS);
    add_lanes(sink, counts.padding, location == LOCATION_PADDING);
    add_lanes(sink, counts.missing, location == LOCATION_MISSING);
    add_lanes(sink, counts.invalid, location == LOCATION_INVALID);
    const uint32_t bad = __reduce_max_sync(all_lanes, location == LOCATION_INVALID ? ~position : 0);
    if (bad && lane_number() == 0)
        atomicMax(&counts.bad_id, bad);
}

// Counts an id that has no row. Returns 1 for a row that was fetched: those are many, so a warp
// counts them once, at its end.
__device__ __forceinline__ uint32_t count(const counters_sink &sink, const feature_plan &plan,
                                          uint64_t location, uint32_t position, bool counted)
{
    const bool plain = !counted || location & (LOCATION_ROW | LOCATION_HOST);
    if (!__all_sync(all_lanes, plain))
        count_unusual(sink, plan.counters, plain ? LOCATION_ROW : location, position);
    return counted && location & LOCATION_FETCHED;
}

__device__ __forceinline__ void count_fetched(const counters_sink &sink, const feature_plan &plan,
                                              uint32_t fetched)
{
    add_lanes(sink, SPAN(sink.counter_sets, plan.counters, KERNEL_COUNTER_SETS).misses, fetched);
}

__device__ __forceinline__ uint8_t *output_row(const gather_feature &feature, uint32_t row,
                                               uint32_t rows)
{
    uint8_t *out = static_cast<uint8_t *>(feature.out);
    return SPAN_ROW(out, row, rows,
                    feature.out_stride * (feature.out_dtype == DTYPE_FLOAT32 ? 4 : 2));
}

// Lane i has the address of row `first` + i. The lanes run along those rows' chunks.
template <bool Aligned, load_path Path>
__device__ __forceinline__ void write_rows(const feature_plan &plan, uint32_t first,
                                           const uint8_t *mine)
{
    const gather_feature &feature = plan.feature;
    const row_split split = plan.shape.split;
    const uint32_t rows = min(split.rows, feature.ids.count - first);
    const auto move = [&](auto codec) {
        const uint32_t chunks = rows * split.units;
        for (uint32_t done = 0; done < chunks; done += depth * warp_lanes) {
            uint4 raw[depth];
#pragma unroll
            for (uint32_t i = 0; i < depth; i++) {
                const uint32_t chunk = done + i * warp_lanes + lane_number();
                const uint32_t row = split.row_of(chunk);
                const uint8_t *from = pointer_of_lane(mine, row);
                raw[i] = {};
                if (from && chunk < chunks)
                    raw[i] = codec.template load<Path>(from, chunk - row * split.units,
                                                       feature.table.format.stride);
            }
#pragma unroll
            for (uint32_t i = 0; i < depth; i++) {
                const uint32_t chunk = done + i * warp_lanes + lane_number();
                const uint32_t row = split.row_of(chunk);
                if (chunk < chunks)
                    codec.store(output_row(feature, first + row, feature.ids.count),
                                chunk - row * split.units, feature.out_dtype, raw[i]);
            }
        }
    };
    if constexpr (Aligned)
        move(byte_codec<16>{});
    else if (plan.shape.chunk_bytes)
        with_byte_codec(plan.shape.chunk_bytes, move);
    else
        with_value_codec(feature.table.format.type, plan.shape.width, move);
}

// Without pooling: a warp takes runs of up to 32 ids, and finds all its rows before it moves any.
// `later_rows` is shared memory for those after its first run.
template <bool Aligned, typename Source>
__device__ __forceinline__ void gather_rows(const feature_plan &plan, const Source &source,
                                            uint32_t warp, const counters_sink &sink,
                                            const uint8_t *(*later_rows)[threads])
{
    const uint8_t *first_row = nullptr;
    const gather_feature &feature = plan.feature;
    const uint32_t start =
        warp < plan.shape.warps ? warp * plan.shape.split.rows : feature.ids.count;
    const uint32_t step = uint32_t(plan.shape.warps) * plan.shape.split.rows;
    uint32_t fetched = 0;
    for (uint32_t first = start, run = 0; first < feature.ids.count; first += step, run++) {
        const uint32_t position = first + lane_number();
        const bool locates = lane_number() < plan.shape.split.rows && position < feature.ids.count;
        const auto [location, row] = source.find(feature, position, locates, locates);
        fetched += count(sink, plan, location, position, locates);
        if (run == 0)
            first_row = row;
        else
            SPAN(later_rows, run - 1, most_runs - 1)[threadIdx.x] = row;
    }
    if (source.fetches(feature))
        count_fetched(sink, plan, fetched);
    for (uint32_t first = start, run = 0; first < feature.ids.count; first += step, run++)
        write_rows<Aligned, Source::path>(plan, first,
                                          run == 0 ? first_row : later_rows[run - 1][threadIdx.x]);
}

// A bag's range of ids, or an empty one once the offsets are known to be at fault: offsets that
// swing to and fro would otherwise cost bags x ids.
__device__ __forceinline__ uint2 bag_range(const feature_plan &plan, uint32_t bag,
                                           const counters_sink &sink)
{
    uint32_t *bad_bag = &SPAN(sink.counter_sets, plan.counters, KERNEL_COUNTER_SETS).bad_bag;
    uint2 range;
    if (!locate_bag(&plan.feature, bag, &range.x, &range.y))
        note(sink, atomicMax(bad_bag, ~bag));
    return range.y - range.x > long_bag && word_load(bad_bag) ? uint2{} : range;
}

// Takes in the rows that a group's first `rows` lanes have located, in order. A lane without a row
// offers the weight -0, which leaves any sum as it is, and marks a value that `max` must skip.
template <typename Codec, load_path Path>
__device__ __forceinline__ void pool_rows(const feature_plan &plan, const uint8_t *mine,
                                          float my_weight, uint32_t rows, uint32_t chunk,
                                          float (&totals)[widest_chunk])
{
    const uint32_t first_lane = lane_number() >> plan.shape.group_shift << plan.shape.group_shift;
    for (uint32_t done = 0; done < rows; done += depth) {
        uint4 raw[depth];
#pragma unroll
        for (uint32_t i = 0; i < depth; i++) {
            const uint8_t *from = pointer_of_lane(mine, first_lane + done + i);
            raw[i] = {};
            if (from && chunk < plan.shape.split.units)
                raw[i] = Codec::template load<Path>(from, chunk, plan.feature.table.format.stride);
        }
#pragma unroll
        for (uint32_t i = 0; i < depth; i++) {
            if (done + i >= rows)
                break;
            const float weight = __shfl_sync(all_lanes, my_weight, first_lane + done + i);
            if (plan.feature.pooling != POOLING_MAX) {
#pragma unroll
                for (uint32_t at = 0; at < Codec::width; at++)
                    totals[at] = fmaf(weight, Codec::widen(raw[i], at), totals[at]);
            } else if (weight != 0) {
#pragma unroll
                for (uint32_t at = 0; at < Codec::width; at++) {
                    const float value = Codec::widen(raw[i], at);
                    totals[at] = value > totals[at] || value != value ? value : totals[at];
                }
            }
        }
    }
}

__device__ __forceinline__ void store_bag(const feature_plan &plan, uint32_t bag, uint32_t chunk,
                                          uint32_t members, float (&totals)[widest_chunk])
{
    const gather_feature &feature = plan.feature;
    if (feature.pooling != POOLING_SUM) {
#pragma unroll
        for (float &total : totals)
            total = members == 0 ? 0 : feature.pooling == POOLING_MEAN ? total / members : total;
    }
    uint8_t *row = output_row(feature, bag, feature.offsets.count - 1);
    (void)SPAN_CHECK("output columns", chunk * plan.shape.width, plan.shape.width,
                     feature.table.format.dim);
    if (plan.shape.width == 8)
        store_values<8>(row, chunk, feature.out_dtype, totals);
    else if (plan.shape.width == 4)
        store_values<4>(row, chunk, feature.out_dtype, totals);
    else
        store_values<1>(row, chunk, feature.out_dtype, totals);
}

// Starts loading what will be read first for an id: its row, its slot or its bucket.
__device__ __forceinline__ void prefetch_id(const table_view &table, uint64_t id)
{
    if (id >= table.id_count)
        return;
    if (table.slots) {
        prefetch_line(table.slots + id);
    } else if (table.index.entries) {
        prefetch_line(table.index.entries + index_home(table.index, table.tag, id));
    } else if (!table.touched && id < table.row_count) {
        for (uint32_t at = 0; at < min(table.format.stride, 512U); at += 128)
            prefetch_line(table.rows + id * table.format.stride + at);
    }
}

// A long bag is a chain of loads that wait for each other, which a small launch has no other warps
// to hide. So its later rounds are brought into the L2 cache at the start.
__device__ __forceinline__ void prefetch_bag(const gather_feature &feature, uint32_t first,
                                             uint32_t end, uint32_t lanes)
{
    int64_t ids[depth];
#pragma unroll
    for (uint32_t i = 0; i < depth; i++)
        ids[i] = first + i * lanes < end ? integers_at(feature.ids, first + i * lanes) : ID_PADDING;
#pragma unroll
    for (const int64_t id : ids)
        prefetch_id(feature.table, uint64_t(id));
}

// With pooling: a group of lanes takes a bag, a chunk a lane, and adds its rows in order.
template <typename Source>
__device__ __forceinline__ void gather_bags(const feature_plan &plan, const Source &source,
                                            uint32_t warp, const counters_sink &sink)
{
    const gather_feature &feature = plan.feature;
    const uint32_t lanes = 1U << plan.shape.group_shift;
    const uint32_t member = lane_number() & (lanes - 1);
    const unsigned group_mask = all_lanes >> (warp_lanes - lanes) << (lane_number() - member);
    const uint32_t tile = plan.shape.tiles > 1 ? warp % plan.shape.tiles : 0;
    const uint32_t bag = plan.shape.tiles > 1
                             ? warp / plan.shape.tiles
                             : (warp * warp_lanes + lane_number()) >> plan.shape.group_shift;
    const uint32_t chunk = tile * warp_lanes + member;
    const bool has_bag = bag < feature.offsets.count - 1;
    uint2 range = has_bag ? bag_range(plan, bag, sink) : uint2{};
    if (plan.shape.warps <= few_warps && range.y - range.x > depth && tile == 0 &&
        !feature.locations)
        prefetch_bag(feature, range.x + member, range.y, lanes);

    float totals[widest_chunk];
#pragma unroll
    for (float &total : totals)
        total = feature.pooling == POOLING_MAX ? -INFINITY : 0;
    uint32_t members = 0;
    uint32_t fetched = 0;
    for (uint32_t left = __reduce_max_sync(all_lanes, range.y - range.x); left > 0;
         left -= min(left, lanes), range.x += lanes) {
        const uint32_t position = range.x + member;
        const bool locates = position < range.y;
        const found_row found = source.find(feature, position, locates, locates && tile == 0);
        const uint64_t location = found.location;
        float weight = -0.0F;
        if (location != LOCATION_PADDING)
            weight = feature.weights ? SPAN(feature.weights, position, feature.ids.count) : 1;
        fetched += count(sink, plan, location, position, locates && tile == 0);
        members += __popc(__ballot_sync(all_lanes, location != LOCATION_PADDING) & group_mask);
        with_value_codec(feature.table.format.type, plan.shape.width, [&](auto codec) {
            pool_rows<decltype(codec), Source::path>(plan, found.row, weight, min(left, lanes),
                                                     chunk, totals);
        });
    }
    if (source.fetches(feature))
        count_fetched(sink, plan, fetched);
    if (has_bag && chunk < plan.shape.split.units)
        store_bag(plan, bag, chunk, members, totals);
}

} // namespace
