// The gather of kernels/cuda/lookup/gather.cuh and pool.cuh, from attached tables. A block first
// puts its plan together in shared memory: the feature from the launch, and the table from the pin.
#include "kernels/cuda/attached/find.cuh"
#include "kernels/cuda/lookup/pool.cuh"
#include "kernels/cuda/runtime/overlap.cuh"

namespace
{

constexpr unsigned staged_blocks = 6; // a multiprocessor

// Writing a bag takes about as long as reading three rows.
PORTABLE uint64_t staged_cost(uint64_t ids, uint64_t bags)
{
    return ids + 3 * bags;
}

// One atomic a warp. The ring is a sample, so a miss that finds no room is left out.
__device__ __noinline__ void note_misses(reader_root *root, gpu_notes *notes, uint64_t limit,
                                         bool missed, gpu_miss miss)
{
    const unsigned missing = __ballot_sync(all_lanes, missed);
    unsigned long long first = 0;
    if (lane_number() == 0)
        first = atomicAdd(&root->miss_head, static_cast<unsigned long long>(__popc(missing)));
    const uint64_t at =
        __shfl_sync(all_lanes, first, 0) + __popc(missing & ((1U << lane_number()) - 1));
    if (missed && at < limit)
        notes->misses[at % GPU_MISS_RING] = miss;
}

struct attached_table {
    static constexpr load_path path = past_l1;
    const gather_call &call;
    const feature_job &job;
    const table_extras &extras;

    __device__ __forceinline__ found_row find(const gather_feature &feature, uint32_t position,
                                              bool locates, bool counted) const
    {
        const int64_t id = locates ? integers_at(feature.ids, position) : ID_PADDING;
        const found_row found = find_row(feature.table, extras, id);
        const bool missed = counted && found.location & LOCATION_FETCHED;
        if (extras.miss_limit > 0 && __any_sync(all_lanes, missed))
            note_misses(call.root, call.notes, extras.miss_limit, missed, {uint64_t(id), job.name});
        return found;
    }

    __device__ __forceinline__ bool fetches(const gather_feature &feature) const
    {
        return feature.table.host_rows;
    }
};

// A word a lane.
template <typename Struct>
__device__ __forceinline__ void copy_by_warp(Struct &to, const Struct &from)
{
    static_assert(sizeof(Struct) % 4 == 0 && sizeof(Struct) <= 4 * warp_lanes);
    if (lane_number() < sizeof(Struct) / 4)
        reinterpret_cast<uint32_t *>(&to)[lane_number()] =
            reinterpret_cast<const uint32_t *>(&from)[lane_number()];
}

// False if the lengths of a jagged batch do not fit its ids.
__device__ __forceinline__ bool take_inputs(const gather_call &call, const feature_job &job,
                                            gather_feature &feature)
{
    const bool is_jagged = call.jagged.parts > 0;
    const uint64_t start = is_jagged ? call.starts[job.part] : 0;
    const uint64_t end = is_jagged ? call.starts[job.part + 1] : job.ids.count;
    feature.ids = {static_cast<const uint8_t *>(job.ids.data) + start * job.ids.size,
                   uint32_t(end - start), job.ids.size};
    feature.weights = job.weights ? job.weights + start : nullptr;
    return !is_jagged || call.starts[call.jagged.parts] == call.jagged_ids;
}

__device__ __forceinline__ void take_job(const gather_call &call, const feature_job &job,
                                         feature_plan &plan)
{
    plan.feature.offsets = job.offsets;
    plan.feature.locations = nullptr;
    plan.feature.out = job.out;
    plan.feature.out_stride = job.out_stride;
    plan.feature.out_dtype = call.out_dtype;
    plan.feature.pooling = job.pooling;
    plan.feature.loose_ends = job.is_scanned;
    plan.counters = job.number;
    plan.shape = job.shape;
}

__device__ __forceinline__ gpu_fault_kind check_table(const feature_job &job,
                                                      const table_view &table,
                                                      const table_extras &extras)
{
    if (extras.fault)
        return extras.fault;
    if (job.if_generation && job.if_generation != extras.generation)
        return GPU_FAULT_GENERATION;
    return job.dim == table.format.dim ? GPU_FAULT_NONE : GPU_FAULT_DIM;
}

// For a graph whose table has been swapped for one of another row type.
__device__ __noinline__ void reshape(feature_plan &plan, uint32_t multiprocessors, uint32_t rows)
{
    plan.shape = shape_gather(multiprocessors, plan.feature, rows);
}

struct block_plan {
    feature_plan plan;
    table_extras extras;
    bool fits;
};

// Each warp fetches a part. False if the feature has failed. Its first block leaves word for the
// end.
__device__ __forceinline__ bool make_plan(const gather_call &call, const feature_job &job,
                                          bool is_first, block_plan &made)
{
    feature_state &state = SPAN(call.features, job.number, call.feature_count);
    gather_feature &feature = made.plan.feature;
    if (threadIdx.x == 0)
        take_job(call, job, made.plan);
    else if (threadIdx.x == warp_lanes)
        made.fits = take_inputs(call, job, feature);
    else if (threadIdx.x / warp_lanes == 2)
        copy_by_warp(feature.table, state.pinned.table);
    else if (threadIdx.x / warp_lanes == 3)
        copy_by_warp(made.extras, state.pinned.extras);
    __syncthreads();
    const gpu_fault_kind fault =
        made.fits ? check_table(job, feature.table, made.extras) : GPU_FAULT_JAGGED;
    if (is_first && threadIdx.x == threads - 1) {
        state.job = job;
        state.job.ids = feature.ids;
        state.fault = fault;
    }
    return !fault;
}

__global__ __launch_bounds__(threads, resident_blocks) void attached_gather_kernel(
    const __grid_constant__ gather_call call, const __grid_constant__ job_batch batch)
{
    __shared__ block_plan made;
    uint32_t which = 0;
    while (blockIdx.x >= SPAN(batch.end_blocks, which, launch_features))
        which++;
    const feature_job &job = batch.jobs[which];
    const uint32_t first_block = which > 0 ? batch.end_blocks[which - 1] : 0;
    await_earlier_kernels();
    if (!make_plan(call, job, blockIdx.x == first_block, made))
        return;
    const feature_plan &plan = made.plan;
    if (plan.feature.table.format.type != job.type) {
        if (threadIdx.x == 0)
            reshape(made.plan, call.multiprocessors, job.rows);
        __syncthreads();
    }

    constexpr uint32_t block_warps = threads / warp_lanes;
    const attached_table source = {call, job, made.extras};
    const counters_sink sink = {call.counters, nullptr};
    for (uint32_t warp = (blockIdx.x - first_block) * block_warps + threadIdx.x / warp_lanes;
         warp < plan.shape.warps; warp += (batch.end_blocks[which] - first_block) * block_warps) {
        if (job.pooling == POOLING_NONE) // It has a warp for each run.
            gather_rows<false>(plan, source, warp, sink, nullptr);
        else
            gather_bags(plan, source, warp, sink);
    }
}

struct block_share {
    uint32_t which; // launch_features for a block that is not needed
    uint32_t number;
    uint32_t blocks; // of its feature
};

// Only the GPU knows the sizes of a jagged batch's parts. So each warp deals the blocks out itself,
// with a lane for each feature: one to each, and the rest by their costs. Returns after the wait.
__device__ __forceinline__ block_share deal_blocks(const gather_call &call, const job_batch &batch)
{
    const bool has_job = lane_number() < batch.count;
    const feature_job &job = batch.jobs[has_job ? lane_number() : 0];
    const uint32_t rows = job.rows;
    const bool is_jagged = call.jagged.parts > 0;
    const uint32_t size = is_jagged ? job.part : job.ids.count;
    await_earlier_kernels();
    const uint64_t ids = is_jagged ? min_u64(call.jagged.totals[size], call.jagged_ids) : size;
    const uint32_t cost =
        has_job ? uint32_t(min_u64(staged_cost(ids, rows), UINT32_MAX / warp_lanes)) : 0;
    const float share = 0.999F * cost / (__reduce_add_sync(all_lanes, cost) + 1.0F);
    const uint32_t blocks =
        has_job ? min(1 + uint32_t(share * (gridDim.x - batch.count)), rows + (rows == 0)) : 0;
    uint32_t end = blocks;
    for (uint32_t step = 1; step < warp_lanes; step *= 2) {
        const uint32_t before = __shfl_sync(all_lanes, end, lane_number() - step);
        end += lane_number() >= step ? before : 0;
    }
    const uint32_t which = __popc(__ballot_sync(all_lanes, end <= blockIdx.x));
    return {which, blockIdx.x - __shfl_sync(all_lanes, end - blocks, which),
            __shfl_sync(all_lanes, blocks, which)};
}

__global__ __launch_bounds__(threads, staged_blocks) void attached_pool_kernel(
    const __grid_constant__ gather_call call, const __grid_constant__ job_batch batch)
{
    __shared__ block_plan made;
    const block_share share = deal_blocks(call, batch);
    if (share.which >= batch.count)
        return;
    const feature_job &job = batch.jobs[share.which];
    if (!make_plan(call, job, share.number == 0, made))
        return;
    const uint32_t bags = job.rows / share.blocks;
    const uint32_t longer = job.rows % share.blocks;
    const uint32_t first = share.number * bags + min(share.number, longer);
    pool_bags(made.plan, attached_table{call, job, made.extras}, {call.counters, nullptr}, first,
              first + bags + (share.number < longer));
}

} // namespace

void attached_gather(cuda_stream *on, const gather_call &call, const job_batch &batch)
{
    if (batch.count > 0)
        cuda_launch_overlapped<attached_gather_kernel, threads>(
            on, {batch.end_blocks[batch.count - 1], threads}, call, batch);
}

// Little work is spread thin, since its time is that of the slowest block. Much gets more blocks
// than run at once, which evens out bags of uneven length.
void attached_pool(cuda_stream *on, const gather_call &call, const job_batch &batch)
{
    constexpr uint64_t least_cost = 16;
    constexpr uint64_t most_cost = 1024;
    uint64_t cost = call.jagged_ids;
    for (uint32_t i = 0; i < batch.count; i++)
        cost += staged_cost(call.jagged.parts ? 0 : batch.jobs[i].ids.count, batch.jobs[i].rows);
    const uint64_t fit =
        min_u64(staged_blocks, on->backend->shared_bytes / (sizeof(pool_stage) + 4096));
    const uint64_t wave = max_u64(fit * call.multiprocessors, 2 * launch_features);
    const uint64_t blocks =
        min_u64(batch.count + cost / least_cost, round_up(cost / most_cost + 1, wave));
    if (batch.count > 0)
        cuda_launch_overlapped<attached_pool_kernel, threads>(on, {unsigned(blocks), threads}, call,
                                                              batch);
}
