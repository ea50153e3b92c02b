// One block, a thread a feature. Where launches overlap it starts beside the gather, whose pin has
// been taken by then, and so its trip over PCIe costs nothing.
#include <linux/futex.h>

#include "kernels/cuda/attached/call.cuh"
#include "kernels/cuda/runtime/overlap.cuh"
#include "kernels/locate.h"

namespace
{

constexpr unsigned end_threads = 256;
constexpr uint32_t no_feature = UINT32_MAX;

__device__ bool has_bad_bags(const gather_call &call, uint32_t number)
{
    const feature_state &feature = call.features[number];
    return feature.job.is_scanned ? feature.scan_failed : call.counters[number].bad_bag != 0;
}

__device__ gpu_fault_kind fault_of(const gather_call &call, uint32_t number)
{
    const gpu_fault_kind fault = SPAN(call.features, number, call.feature_count).fault;
    const bool bad_bags = has_bad_bags(call, number);
    const bool bad_id = call.counters[number].bad_id;
    if (fault || call.bounds != GPU_BOUNDS_ERROR)
        return fault;
    return bad_bags ? GPU_FAULT_BAGS : bad_id ? GPU_FAULT_ID : GPU_FAULT_NONE;
}

// Calls `use` with the place and the amount of each count that a feature raises.
template <typename Use>
__device__ void with_counts(const gather_call &call, uint32_t number, Use use)
{
    const feature_state &feature = call.features[number];
    const kernel_counters counters = call.counters[number];
    const uint32_t ids = feature.job.ids.count;
    const uint32_t unused = feature.job.is_scanned ? feature.unused_ids : 0;
    uint32_t counts[ATTACHED_COUNTS];
    counts[ATTACHED_IDS] = ids;
    counts[ATTACHED_FOUND] =
        ids - unused - counters.padding - counters.invalid - counters.missing - counters.misses;
    counts[ATTACHED_MISSES] = counters.misses;
    counts[ATTACHED_INVALID] = counters.invalid;
    counts[ATTACHED_MISSING] = counters.missing;
    counts[ATTACHED_WARNINGS] =
        call.bounds == GPU_BOUNDS_WARN && (counters.bad_id || has_bad_bags(call, number));
#pragma unroll
    for (uint32_t i = 0; i < ATTACHED_COUNTS; i++)
        if (counts[i] > 0)
            use(uint64_t{feature.job.name} * ATTACHED_COUNTS + i, counts[i]);
}

// Features may share a name, so all add to the totals before any shows them to the daemon.
__device__ void count(const gather_call &call, uint32_t &first_failed)
{
    for (uint32_t number = threadIdx.x; number < call.feature_count; number += end_threads) {
        if (fault_of(call, number))
            atomicMin(&first_failed, number);
        else
            with_counts(call, number, [&](uint64_t at, unsigned long long amount) {
                atomicAdd(call.totals + at, amount);
            });
    }
    __syncthreads();
    for (uint32_t number = threadIdx.x; number < call.feature_count; number += end_threads) {
        if (!fault_of(call, number))
            with_counts(call, number, [&](uint64_t at, uint32_t) {
                gpu_notes_counts(call.notes, 0)[at] = __ldcg(call.totals + at);
            });
        if (call.counters[number].misses > 0)
            call.notes->miss_head = __ldcg(&call.root->miss_head);
    }
}

// Each half of this is NaN in both 16-bit types, and two of them are in float32.
__device__ void fill_with_nan(const gather_call &call, const feature_job &job)
{
    const uint32_t halves = call.out_dtype == DTYPE_FLOAT32 ? 2 : 1;
    for (uint64_t row = threadIdx.x / warp_lanes; row < job.out_rows;
         row += end_threads / warp_lanes)
        for (uint32_t at = lane_number(); at < job.dim * halves; at += warp_lanes)
            static_cast<uint16_t *>(job.out)[row * job.out_stride * halves + at] = 0x7fff;
}

__device__ bags_fault find_bad_bag(bags_form form, integers entries, uint32_t ids)
{
    bags_fault walk = {form, true, 0, 0, 0, ids};
    while (walk.at < entries.count && walk.at_end)
        bags_take(&walk, integers_at(entries, walk.at));
    return walk;
}

__device__ gpu_fault describe(const gather_call &call, uint32_t number)
{
    const feature_state &feature = call.features[number];
    const feature_job &job = feature.job;
    gpu_fault fault = {fault_of(call, number), number, job.name, ~call.counters[number].bad_id};
    if (fault.kind == GPU_FAULT_JAGGED)
        fault.bags = find_bad_bag(BAGS_JAGGED, call.jagged.lengths, call.jagged_ids);
    else if (fault.kind == GPU_FAULT_BAGS && job.is_scanned)
        fault.bags = find_bad_bag(feature.scan.are_lengths ? BAGS_LENGTHS : BAGS_OFFSETS,
                                  feature.scan.given, job.ids.count);
    else if (fault.kind == GPU_FAULT_BAGS)
        fault.bags = find_bad_bag(BAGS_OFFSETS, job.offsets, job.ids.count);
    else if (fault.kind == GPU_FAULT_ID)
        fault.values = {uint64_t(integers_at(job.ids, fault.position)),
                        feature.pinned.table.id_count};
    else if (fault.kind == GPU_FAULT_GENERATION)
        fault.values = {job.if_generation, feature.pinned.extras.generation};
    else if (fault.kind == GPU_FAULT_DIM)
        fault.values = {job.dim, feature.pinned.table.format.dim};
    return fault;
}

// The shared report is free once the host has taken as many faults as it was given.
__device__ void report(const gather_call &call, const gpu_fault &fault)
{
    if (call.is_waited_for) {
        call.reports->own[call.pin].fault = fault;
        return;
    }
    const uint32_t taken = load_now(call.reports->faults_taken);
    if (atomicCAS(&call.root->faults_given, taken, taken + 1) != taken)
        return;
    call.reports->first = fault;
    __threadfence_system();
    store_now(call.reports->faults_given, taken + 1);
}

__device__ __noinline__ void fail(const gather_call &call, gpu_fault_kind of_view,
                                  uint32_t first_failed)
{
    for (uint32_t number = 0; number < call.feature_count; number++)
        if (of_view || fault_of(call, number))
            fill_with_nan(call, call.features[number].job);
    __syncthreads();
    if (threadIdx.x == 0)
        report(call, of_view ? gpu_fault{of_view} : describe(call, first_failed));
}

// Whether what the gather reads still counts. If the daemon ends after this, it has changed nothing
// that the gather reads; and if it cuts the view off, it changes nothing for a while.
__device__ gpu_fault_kind ask_daemon(const pinned_view &view)
{
    const gpu_signals *signals = load_now(view.layout.signals);
    if (!signals)
        return GPU_FAULT_DISCONNECTED;
    const uint32_t life = load_now(*load_now(view.layout.life));
    const uint8_t cut_off = load_now(signals->cut_off);
    return life & FUTEX_OWNER_DIED ? GPU_FAULT_DISCONNECTED
           : cut_off               ? GPU_FAULT_CUT_OFF
                                   : load_now(view.fault);
}

__global__ __launch_bounds__(end_threads) void end_kernel(const __grid_constant__ gather_call call)
{
    __shared__ uint32_t first_failed;
    __shared__ gpu_fault_kind of_view;
    const bool asks = threadIdx.x == end_threads - 1;
    const uint64_t asked_ns = time_now_ns();
    if (asks) {
        of_view = ask_daemon(*call.view);
        first_failed = no_feature;
    }
    __syncthreads();
    await_earlier_kernels();
    if (asks && time_now_ns() - asked_ns > GPU_CUT_OFF_NOTICE_NS / 2)
        of_view = ask_daemon(*call.view);
    count(call, first_failed);
    __syncthreads();
    if (of_view || first_failed != no_feature)
        fail(call, of_view, first_failed);
    if (threadIdx.x != 0)
        return;
    store_now(call.notes->pins[call.pin], 0U);
    if (call.is_waited_for)
        __threadfence_system();
    if (call.ticket)
        store_now(call.reports->own[call.pin].ended, call.ticket);
}

} // namespace

void attached_end(cuda_stream *on, const gather_call &call)
{
    cuda_launch_overlapped<end_kernel, end_threads>(on, {1, end_threads}, call);
}
