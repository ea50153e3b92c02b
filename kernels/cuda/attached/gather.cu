// The gather of kernels/cuda/lookup/gather.cuh, from attached tables. A block first puts its plan
// together in shared memory: the feature from the launch, and the table from the pin.
#include "kernels/cuda/attached/find.cuh"
#include "kernels/cuda/lookup/gather.cuh"
#include "kernels/cuda/runtime/overlap.cuh"

namespace
{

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
    static constexpr bool changes = true;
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

__global__ __launch_bounds__(threads, resident_blocks) void attached_gather_kernel(
    const __grid_constant__ gather_call call, const __grid_constant__ job_batch batch)
{
    __shared__ feature_plan plan;
    __shared__ table_extras extras;
    __shared__ bool fits;
    uint32_t which = 0;
    while (blockIdx.x >= SPAN(batch.end_blocks, which, launch_features))
        which++;
    const feature_job &job = batch.jobs[which];
    const uint32_t first_block = which > 0 ? batch.end_blocks[which - 1] : 0;
    feature_state &state = SPAN(call.features, job.number, call.feature_count);
    if (threadIdx.x == 0)
        take_job(call, job, plan);
    await_earlier_kernels();
    if (threadIdx.x == warp_lanes)
        fits = take_inputs(call, job, plan.feature);
    else if (threadIdx.x / warp_lanes == 2)
        copy_by_warp(plan.feature.table, state.pinned.table);
    else if (threadIdx.x / warp_lanes == 3)
        copy_by_warp(extras, state.pinned.extras);
    __syncthreads();

    const gpu_fault_kind fault =
        fits ? check_table(job, plan.feature.table, extras) : GPU_FAULT_JAGGED;
    if (blockIdx.x == first_block && threadIdx.x == threads - 1) {
        state.job = job;
        state.job.ids = plan.feature.ids;
        state.fault = fault;
    }
    if (fault)
        return;
    if (plan.feature.table.format.type != job.type) {
        if (threadIdx.x == 0)
            reshape(plan, call.multiprocessors, job.rows);
        __syncthreads();
    }

    constexpr uint32_t block_warps = threads / warp_lanes;
    const attached_table source = {call, job, extras};
    const counters_sink sink = {call.counters, nullptr};
    for (uint32_t warp = (blockIdx.x - first_block) * block_warps + threadIdx.x / warp_lanes;
         warp < plan.shape.warps; warp += (batch.end_blocks[which] - first_block) * block_warps) {
        if (job.pooling == POOLING_NONE)
            gather_rows<false>(plan, source, warp, sink, nullptr); // It has a warp for each run.
        else
            gather_bags(plan, source, warp, sink);
    }
}

} // namespace

void attached_gather(cuda_stream *on, const gather_call &call, const job_batch &batch,
                     uint32_t blocks)
{
    cuda_launch_overlapped<attached_gather_kernel, threads>(on, {blocks, threads}, call, batch);
}
