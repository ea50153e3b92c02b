// The gather: one launch checks bounds, probes, dequantises, pools and writes, for many features.
// A block works on one feature. Each lane locates one id, so that a warp's probes overlap; then the
// lanes share the rows' addresses and read them together. Bound by memory bandwidth.
#include <algorithm>

#include "kernels/cuda/lookup/move_rows.cuh"
#include "kernels/cuda/lookup/row_codec.cuh"
#include "kernels/cuda/runtime/overlap.cuh"
#include "kernels/locate.h"

namespace
{

constexpr unsigned threads = 128;
constexpr unsigned resident_blocks = 8; // a multiprocessor
constexpr uint32_t depth = 8;           // loads that a lane has in flight
constexpr uint32_t warp_chunks = 512;   // that a warp moves, without pooling
constexpr uint32_t most_runs = 8;
constexpr uint32_t long_bag = 256;
constexpr size_t later_rows_bytes = (most_runs - 1) * threads * sizeof(void *);

struct feature_plan {
    gather_feature feature;
    uint32_t counters;
    uint32_t chunk_bytes; // of a plain copy; 0 where values are converted
    uint32_t width;       // values a chunk, where they are
    row_split split;      // `units` are a row's chunks
    uint32_t warps;
    uint32_t group_shift; // 2^this lanes pool one bag
    uint32_t tiles;       // groups side by side on a bag whose rows are wider than a warp
};

// Small launches start sooner, so a lone feature does not pay for a full batch.
template <uint32_t Capacity>
struct plan_batch {
    uint32_t end_blocks[Capacity];
    feature_plan plans[Capacity];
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
    if (plan.feature.locations)
        add_lanes(sink, SPAN(sink.counter_sets, plan.counters, KERNEL_COUNTER_SETS).misses,
                  fetched);
}

__device__ __forceinline__ uint8_t *output_row(const gather_feature &feature, uint32_t row,
                                               uint32_t rows)
{
    uint8_t *out = static_cast<uint8_t *>(feature.out);
    return SPAN_ROW(out, row, rows,
                    feature.out_stride * (feature.out_dtype == DTYPE_FLOAT32 ? 4 : 2));
}

// Lane i has the address of row `first` + i. The lanes run along those rows' chunks.
template <bool Aligned>
__device__ __forceinline__ void write_rows(const feature_plan &plan, uint32_t first,
                                           const uint8_t *mine)
{
    const gather_feature &feature = plan.feature;
    const row_split split = plan.split;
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
                    raw[i] =
                        codec.load(from, chunk - row * split.units, feature.table.format.stride);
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
    else if (plan.chunk_bytes)
        with_byte_codec(plan.chunk_bytes, move);
    else
        with_value_codec(feature.table.format.type, plan.width, move);
}

// Without pooling: a warp takes runs of up to 32 ids, and finds all its rows before it moves any.
template <bool Aligned>
__device__ __forceinline__ void gather_rows(const feature_plan &plan, uint32_t warp,
                                            const counters_sink &sink)
{
    extern __shared__ const uint8_t *later_rows[][threads];
    const uint8_t *first_row = nullptr;
    const gather_feature &feature = plan.feature;
    const uint32_t start = warp < plan.warps ? warp * plan.split.rows : feature.ids.count;
    const uint32_t step = plan.warps * plan.split.rows;
    uint32_t fetched = 0;
    for (uint32_t first = start, run = 0; first < feature.ids.count; first += step, run++) {
        const uint32_t position = first + lane_number();
        const bool locates = lane_number() < plan.split.rows && position < feature.ids.count;
        const uint64_t location = locates ? locate_id(&feature, position) : LOCATION_PADDING;
        fetched += count(sink, plan, location, position, locates);
        const uint8_t *row = locate_row(&feature.table, location);
        if (run == 0)
            first_row = row;
        else
            SPAN(later_rows, run - 1, most_runs - 1)[threadIdx.x] = row;
    }
    count_fetched(sink, plan, fetched);
    for (uint32_t first = start, run = 0; first < feature.ids.count; first += step, run++)
        write_rows<Aligned>(plan, first, run == 0 ? first_row : later_rows[run - 1][threadIdx.x]);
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
template <typename Codec>
__device__ __forceinline__ void pool_rows(const feature_plan &plan, const uint8_t *mine,
                                          float my_weight, uint32_t rows, uint32_t chunk,
                                          float (&totals)[widest_chunk])
{
    const uint32_t first_lane = lane_number() >> plan.group_shift << plan.group_shift;
    for (uint32_t done = 0; done < rows; done += depth) {
        uint4 raw[depth];
#pragma unroll
        for (uint32_t i = 0; i < depth; i++) {
            const uint8_t *from = pointer_of_lane(mine, first_lane + done + i);
            raw[i] = {};
            if (from && chunk < plan.split.units)
                raw[i] = Codec::load(from, chunk, plan.feature.table.format.stride);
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
    (void)SPAN_CHECK("output columns", chunk * plan.width, plan.width, feature.table.format.dim);
    if (plan.width == 8)
        store_values<8>(row, chunk, feature.out_dtype, totals);
    else if (plan.width == 4)
        store_values<4>(row, chunk, feature.out_dtype, totals);
    else
        store_values<1>(row, chunk, feature.out_dtype, totals);
}

// With pooling: a group of lanes takes a bag, a chunk a lane, and adds its rows in order.
__device__ __forceinline__ void gather_bags(const feature_plan &plan, uint32_t warp,
                                            const counters_sink &sink)
{
    const gather_feature &feature = plan.feature;
    const uint32_t lanes = 1U << plan.group_shift;
    const uint32_t member = lane_number() & (lanes - 1);
    const unsigned group_mask = all_lanes >> (warp_lanes - lanes) << (lane_number() - member);
    const uint32_t tile = plan.tiles > 1 ? warp % plan.tiles : 0;
    const uint32_t bag = plan.tiles > 1 ? warp / plan.tiles
                                        : (warp * warp_lanes + lane_number()) >> plan.group_shift;
    const uint32_t chunk = tile * warp_lanes + member;
    const bool has_bag = bag < feature.offsets.count - 1;
    uint2 range = has_bag ? bag_range(plan, bag, sink) : uint2{};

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
        const uint64_t location = locates ? locate_id(&feature, position) : LOCATION_PADDING;
        float weight = -0.0F;
        if (location != LOCATION_PADDING)
            weight = feature.weights ? SPAN(feature.weights, position, feature.ids.count) : 1;
        fetched += count(sink, plan, location, position, locates && tile == 0);
        members += __popc(__ballot_sync(all_lanes, location != LOCATION_PADDING) & group_mask);
        const uint8_t *mine = locate_row(&feature.table, location);
        with_value_codec(feature.table.format.type, plan.width, [&](auto codec) {
            pool_rows<decltype(codec)>(plan, mine, weight, min(left, lanes), chunk, totals);
        });
    }
    count_fetched(sink, plan, fetched);
    if (has_bag && chunk < plan.split.units)
        store_bag(plan, bag, chunk, members, totals);
}

template <uint32_t Capacity>
__global__ __launch_bounds__(threads, resident_blocks) void gather_kernel(
    const __grid_constant__ plan_batch<Capacity> batch, const counters_sink sink)
{
    admit_next_kernel();
    uint32_t which = 0;
    if constexpr (Capacity > 1)
        while (blockIdx.x >= SPAN(batch.end_blocks, which, Capacity))
            which++;
    const uint32_t block = blockIdx.x - (which > 0 ? batch.end_blocks[which - 1] : 0);
    const uint32_t warp = block * (threads / warp_lanes) + threadIdx.x / warp_lanes;
    if (batch.plans[which].feature.pooling == POOLING_NONE)
        gather_rows<false>(batch.plans[which], warp, sink);
    else
        gather_bags(batch.plans[which], warp, sink);
}

// The commonest lookup, a lone feature copied in chunks of 16 bytes, has a short kernel of its own:
// a launch of a few microseconds spends a good part of them fetching its code.
__global__ __launch_bounds__(threads, resident_blocks) void copy_kernel(
    const __grid_constant__ feature_plan plan, const counters_sink sink)
{
    admit_next_kernel();
    gather_rows<true>(plan, thread_number() / warp_lanes, sink);
}

uint32_t output_rows(const gather_feature &feature)
{
    if (feature.pooling == POOLING_NONE)
        return feature.ids.count;
    return feature.offsets.count > 0 ? feature.offsets.count - 1 : 0;
}

bool is_plain_copy(const gather_feature &feature)
{
    return feature.pooling == POOLING_NONE &&
           row_holds_dtype(feature.table.format.type, feature.out_dtype);
}

// Rows that stream by push a slot map out of the L2 cache. So a long lookup through one has only
// as many warps as run at once, and they all read the map while it is still there.
uint64_t warps_for_runs(const cuda_backend &device, const gather_feature &feature, uint64_t runs)
{
    const uint64_t wave = device.multiprocessors * resident_blocks * threads / warp_lanes;
    if (!feature.table.slots || feature.locations || runs <= wave)
        return runs;
    return divide_up(runs, divide_up(runs, divide_up(runs, wave * most_runs) * wave));
}

// A long lookup is spread over the whole device. A short one fills each warp's loads first: that is
// no slower, and beside a model under MPS it needs fewer multiprocessors to be free.
row_split split_rows(const cuda_backend &device, uint64_t rows, uint32_t chunks)
{
    constexpr uint32_t round = depth * warp_lanes;
    const row_split spread =
        row_split::plan(rows, chunks, warp_chunks, device.multiprocessors * 24);
    return spread.rows * chunks >= round ? spread : row_split::plan(rows, chunks, round, 256);
}

// Chooses the widest chunk that the rows and the output are both aligned to. Returns its blocks.
uint32_t plan_feature(const cuda_backend &device, feature_plan &plan)
{
    const gather_feature &feature = plan.feature;
    const row_format format = feature.table.format;
    const uint64_t element = dtype_size(feature.out_dtype);
    const uint64_t out_bits = address_bits(feature.out) | feature.out_stride * element;
    const uint64_t rows = output_rows(feature);
    plan.chunk_bytes = is_plain_copy(feature) ? widest_unit(out_bits | format.stride) : 0;
    plan.width = codec_width(format.type, out_bits / element | format.dim);
    const uint32_t chunks =
        plan.chunk_bytes ? format.stride / plan.chunk_bytes : format.dim / plan.width;
    plan.split = split_rows(device, rows, chunks);

    uint64_t warps = plan.warps = warps_for_runs(device, feature, divide_up(rows, plan.split.rows));
    if (feature.pooling != POOLING_NONE) {
        static_assert(depth <= 8, "a group has a lane for each load in flight");
        plan.group_shift = chunks <= 8 ? 3 : chunks <= 16 ? 4 : 5;
        plan.tiles = divide_up(chunks, warp_lanes);
        warps = divide_up(rows * plan.tiles << plan.group_shift, warp_lanes);
    }
    return divide_up(warps * warp_lanes, threads);
}

bool has_later_runs(const feature_plan &plan)
{
    return plan.feature.pooling == POOLING_NONE &&
           uint64_t{plan.warps} * plan.split.rows < plan.feature.ids.count;
}

// Features with the longest bags go first, so that the short ones fill the end of the launch.
template <uint32_t Capacity>
void launch(cuda_stream *on, const gather_feature *features, uint32_t first, uint32_t count)
{
    uint32_t order[Capacity];
    uint32_t bag_sizes[Capacity];
    for (uint32_t i = 0; i < count; i++) {
        order[i] = i;
        bag_sizes[i] = features[first + i].ids.count / max(output_rows(features[first + i]), 1U);
    }
    if constexpr (Capacity > 1)
        std::sort(order, order + count,
                  [&](uint32_t a, uint32_t b) { return bag_sizes[a] > bag_sizes[b]; });

    plan_batch<Capacity> batch;
    uint32_t blocks = 0;
    size_t shared_bytes = 0; // It is taken from the L1 cache, which holds the loads in flight.
    for (uint32_t i = 0; i < count; i++) {
        batch.plans[i] = {features[first + order[i]], first + order[i]};
        blocks += plan_feature(*on->backend, batch.plans[i]);
        batch.end_blocks[i] = blocks;
        if (has_later_runs(batch.plans[i]))
            shared_bytes = later_rows_bytes;
        on->expect_counter_sets |=
            features[first + i].locations && features[first + i].table.touched;
    }
    const counters_sink sink = {on->sink.counter_sets,
                                on->expect_counter_sets ? nullptr : on->sink.dirty};
    const launch_shape shape = {blocks, threads, shared_bytes};
    if (count == 1 && batch.plans[0].chunk_bytes == 16)
        cuda_launch(on, kernel_of<copy_kernel, threads, later_rows_bytes>(), shape, batch.plans[0],
                    sink);
    else
        cuda_launch(on, kernel_of<gather_kernel<Capacity>, threads, later_rows_bytes>(), shape,
                    batch, sink);
}

} // namespace

void cuda_gather(stream *opaque, const gather_feature *features, uint32_t count)
{
    constexpr uint32_t capacity = 48;
    cuda_stream *on = cuda_stream_of(opaque);
    if (count == 1)
        return launch<1>(on, features, 0, 1);
    for (uint32_t first = 0; first < count; first += capacity)
        launch<capacity>(on, features, first, min(capacity, count - first));
}
