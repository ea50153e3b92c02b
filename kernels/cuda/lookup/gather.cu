// The daemon's launches of the gather, whose tables stay as they are while it runs.
#include <algorithm>

#include "kernels/cuda/lookup/gather.cuh"
#include "kernels/cuda/runtime/overlap.cuh"

namespace
{

constexpr uint32_t full_batch = 48;
constexpr size_t later_rows_bytes = (most_runs - 1) * threads * sizeof(void *);

// Small launches start sooner, so a lone feature does not pay for a full batch.
template <uint32_t Capacity>
struct plan_batch {
    uint32_t end_blocks[Capacity];
    feature_plan plans[Capacity];
};

extern __shared__ const uint8_t *later_rows[][threads];

template <bool MayHaveOverlay>
struct locked_table {
    static constexpr load_path path = through_l1;

    __device__ __forceinline__ found_row find(const gather_feature &feature, uint32_t position,
                                              bool locates, bool) const
    {
        const overlay_view *overlay = MayHaveOverlay ? feature.table.overlay : nullptr;
        const uint64_t location =
            locates ? locate_id(&feature, overlay, position) : LOCATION_PADDING;
        return {location, locate_row(&feature.table, location)};
    }

    __device__ __forceinline__ bool fetches(const gather_feature &feature) const
    {
        return feature.locations;
    }
};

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
    const locked_table<(Capacity > 1)> source{}; // An overlay would make the lone one spill more.
    if (batch.plans[which].feature.pooling == POOLING_NONE)
        gather_rows<false>(batch.plans[which], source, warp, sink, later_rows);
    else
        gather_bags(batch.plans[which], source, warp, sink);
}

// The commonest lookup, a lone feature copied in chunks of 16 bytes, has a short kernel of its own:
// a launch of a few microseconds spends a good part of them fetching its code.
__global__ __launch_bounds__(threads, resident_blocks) void copy_kernel(
    const __grid_constant__ feature_plan plan, const counters_sink sink)
{
    admit_next_kernel();
    gather_rows<true>(plan, locked_table<true>{}, thread_number() / warp_lanes, sink, later_rows);
}

uint32_t output_rows(const gather_feature &feature)
{
    if (feature.pooling == POOLING_NONE)
        return feature.ids.count;
    return feature.offsets.count > 0 ? feature.offsets.count - 1 : 0;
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

// Returns its blocks.
uint32_t plan_feature(const cuda_backend &device, feature_plan &plan)
{
    plan.shape = shape_gather(device.multiprocessors, plan.feature, output_rows(plan.feature));
    if (plan.feature.pooling == POOLING_NONE)
        plan.shape.warps = warps_for_runs(device, plan.feature, plan.shape.warps);
    return blocks_of(plan.shape);
}

bool has_later_runs(const feature_plan &plan)
{
    return plan.feature.pooling == POOLING_NONE &&
           plan.shape.warps * plan.shape.split.rows < plan.feature.ids.count;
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
    if (count == 1 && batch.plans[0].shape.chunk_bytes == 16)
        cuda_launch(on, kernel_of<copy_kernel, threads, later_rows_bytes>(), shape, batch.plans[0],
                    sink);
    else if (Capacity == 1 && features[first].table.overlay)
        launch<full_batch>(on, features, first, count);
    else
        cuda_launch(on, kernel_of<gather_kernel<Capacity>, threads, later_rows_bytes>(), shape,
                    batch, sink);
}

} // namespace

void cuda_gather(stream *opaque, const gather_feature *features, uint32_t count)
{
    cuda_stream *on = cuda_stream_of(opaque);
    if (count == 1)
        return launch<1>(on, features, 0, 1);
    for (uint32_t first = 0; first < count; first += full_batch)
        launch<full_batch>(on, features, first, min(full_batch, count - first));
}
