// The first block takes the pin and finds the tables, which is bound by two trips over PCIe.
// Meanwhile each other block makes the offsets of one part or feature.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/cuda/attached/find.cuh"
#include "kernels/cuda/lookup/sum_lengths.cuh"
#include "kernels/cuda/runtime/overlap.cuh"

namespace
{

// Whoever has changed something that is read after this, and then finds no pin, is seen.
__device__ void take_pin(const gather_call &call, pinned_view &view)
{
    prefetch_line(call.root);
    store_now(SPAN(call.notes->pins, call.pin, GPU_PINS), uint32_t(time_now_ns()) | 1);
    __threadfence_system();
    const uint32_t shown = load_now(call.root->shown);
    view = {shown ? GPU_FAULT_NONE : GPU_FAULT_DISCONNECTED};
    if (!shown)
        return;
    const gpu_layout &layout = SPAN(call.root->layouts, shown - 1, 2);
    view.layout = {load_now(layout.life), load_now(layout.signals), load_now(layout.column),
                   load_now(layout.tables)};
}

// One warp reads them in one request, which crosses PCIe beside those for the words. Requests for
// the same line would wait for each other.
__device__ void read_signals(const gather_call &call, pinned_view &view)
{
    const uint32_t offset = lane_number() * sizeof(uint64_t);
    if (threadIdx.x < scan_threads - warp_lanes || offset > offsetof(gpu_signals, miss_tail))
        return;
    const uint64_t head = load_now(call.root->miss_head);
    const uint64_t word =
        load_from_host(reinterpret_cast<const uint64_t *>(view.layout.signals)[lane_number()]);
    if (offset == offsetof(gpu_signals, cut_off) && uint8_t(word))
        view.fault = GPU_FAULT_CUT_OFF;
    if (offset == offsetof(gpu_signals, cache_epoch))
        view.cache_epoch = word;
    if (offset == offsetof(gpu_signals, miss_tail))
        view.miss_limit = head < word + GPU_MISS_RING ? word + GPU_MISS_RING : 0;
}

// Keeps the word of each name, and finds the lower of their numbers of joint writes.
__device__ void read_words(const gather_call &call, pinned_view &view)
{
    __shared__ uint32_t seen;
    if (threadIdx.x == 0)
        seen = 0;
    __syncthreads();
    read_signals(call, view);
    const uint64_t *words =
        gpu_signals_column(view.layout.signals, call.name_count, view.layout.column);
    for (uint32_t name = threadIdx.x; name < call.name_count; name += scan_threads) {
        const uint64_t word = load_from_host(words[name]);
        call.words[name] = word;
        atomicOr(&seen, 1U << gpu_word_joints(word));
    }
    __syncthreads();
    if (threadIdx.x == 0)
        view.joints = seen == 0b1001 ? 3 : __ffs(seen) - 1;
}

__device__ void use_cache(const gpu_table &told, const pinned_view &view, pinned_table &pinned)
{
    const gpu_facts &facts = told.facts;
    table_view &table = pinned.table;
    const bool is_usable = !facts.cache_is_shared || facts.cache_epoch == view.cache_epoch;
    pinned.extras.host_tag = table.tag;
    pinned.extras.host_index = table.index;
    pinned.extras.host_deleted = table.deleted;
    pinned.extras.miss_limit = view.miss_limit;
    table.host_rows = table.rows;
    table.host_row_count = table.row_count;
    table.rows = told.parts[GPU_PART_LINES];
    table.row_count = is_usable ? min(facts.line_count, WORD_LINE) : 0;
    table.deleted = nullptr;
    table.slots = reinterpret_cast<uint32_t *>(told.parts[GPU_PART_SLOTS]);
    table.touched = told.parts[GPU_PART_TOUCHED];
    table.tag = facts.cache_tag;
    table.index = {reinterpret_cast<index_entry *>(told.parts[GPU_PART_CACHE_INDEX]),
                   facts.cache_buckets, facts.cache_seed};
}

__device__ void use_overlay(const gpu_table &told, gpu_state state, table_extras &extras)
{
    const uint64_t image_entries = uint64_t{1} << told.facts.overlay_shift;
    const auto *images = reinterpret_cast<const index_entry *>(told.parts[GPU_PART_OVERLAY]);
    extras.state = state;
    extras.overlay = images + state.image * image_entries;
    extras.overlay_rows = reinterpret_cast<const uint8_t *>(images + 2 * image_entries);
    extras.overlay_row_room = told.facts.overlay_row_room;
}

__device__ pinned_table pin_table(const gather_call &call, const pinned_view &view, uint32_t name)
{
    pinned_table pinned = {};
    if ((pinned.extras.fault = view.fault))
        return pinned;
    const gpu_table told = SPAN(view.layout.tables, name, call.name_count);
    const gpu_facts &facts = told.facts;
    const gpu_state state = gpu_word_state(call.words[name], view.joints);
    if ((pinned.extras.fault =
             !told.refusal && state.lacks_rows ? GPU_FAULT_LACKS_ROWS : told.refusal))
        return pinned;
    pinned.extras.generation = facts.generation;
    table_view &table = pinned.table;
    table.format = facts.format;
    table.tag = facts.tag;
    table.id_count = facts.id_count;
    table.rows = told.parts[GPU_PART_ROWS];
    table.row_count = facts.row_room;
    table.deleted = reinterpret_cast<const uint32_t *>(told.parts[GPU_PART_DELETED]);
    table.index = {reinterpret_cast<index_entry *>(told.parts[GPU_PART_INDEX]), facts.buckets,
                   facts.seed};
    if (facts.cached)
        use_cache(told, view, pinned);
    if (state.shift > 0 && state.shift <= facts.overlay_shift)
        use_overlay(told, state, pinned.extras);
    if (facts.fallback_id.given)
        table.fallback = find_row(table, pinned.extras, facts.fallback_id.value).row;
    return pinned;
}

__device__ void pin_tables(const gather_call &call, const begin_batch &batch)
{
    __shared__ pinned_view view;
    const uint32_t name = threadIdx.x < batch.count ? batch.names[threadIdx.x] : 0;
    if (threadIdx.x == 0 && batch.first == 0)
        take_pin(call, view);
    else if (threadIdx.x == 0)
        view = *call.view;
    __syncthreads();
    if (batch.first == 0 && view.layout.signals) {
        prefetch_line(view.layout.tables + name);
        prefetch_line(view.layout.tables[name].parts + GPU_PARTS - 1);
        read_words(call, view);
        __syncthreads();
    }
    if (threadIdx.x == scan_threads - 1 && batch.first == 0)
        *call.view = view;
    if (threadIdx.x < batch.count) {
        const uint32_t number = batch.first + threadIdx.x;
        SPAN(call.features, number, call.feature_count).pinned = pin_table(call, view, name);
        call.counters[number] = {};
    }
}

// The block that is the last to have summed its part finds where the parts start.
__device__ void sum_jagged_part(const gather_call &call, uint32_t part)
{
    using block_scan = cub::BlockScan<uint64_t, scan_threads>;
    __shared__ block_scan::TempStorage scratch;
    const uint32_t parts = call.jagged.parts;
    sum_part(call.jagged, part);
    bool is_last = false;
    if (threadIdx.x == 0) {
        __threadfence();
        is_last = atomicInc(&call.root->parts_done[call.pin], parts - 1) == parts - 1;
    }
    if (!__syncthreads_or(is_last))
        return;
    uint64_t before = 0;
    for (uint32_t at = threadIdx.x; at - threadIdx.x <= parts; at += scan_threads) {
        uint64_t start;
        uint64_t sum;
        block_scan(scratch).ExclusiveSum(at < parts ? load_now(call.jagged.totals[at]) : 0, start,
                                         sum);
        if (at <= parts)
            call.starts[at] = before + start;
        before += sum;
        __syncthreads();
    }
}

// Makes the offsets that lookup_sum_lengths() and lookup_clamp_offsets() would. They were sound if
// clamping changed none, and they run from 0 to the number of ids.
__device__ void scan_bags(const gather_call &call, const bags_scan &scan)
{
    using block_scan = cub::BlockScan<uint64_t, scan_threads>;
    __shared__ block_scan::TempStorage scratch;
    const auto larger = [](uint64_t a, uint64_t b) { return max_u64(a, b); };
    const uint64_t count = uint64_t{scan.given.count} + scan.are_lengths;
    uint64_t sum = 0;
    uint64_t highest = 0;
    bool changed = false;
    for (uint64_t tile = 0; tile < count; tile += scan_threads * thread_bags) {
        const uint64_t first = tile + threadIdx.x * thread_bags;
        uint64_t offsets[thread_bags];
        uint64_t clamped[thread_bags];
        uint64_t of_tile = 0;
        for (unsigned i = 0; i < thread_bags; i++)
            offsets[i] = first + i < count && first + i >= scan.are_lengths
                             ? integers_at(scan.given, first + i - scan.are_lengths)
                             : 0;
        if (scan.are_lengths) {
            block_scan(scratch).InclusiveSum(offsets, offsets, of_tile);
            __syncthreads();
        }
        for (unsigned i = 0; i < thread_bags; i++) {
            offsets[i] += sum;
            clamped[i] =
                max_u64(int64_t(offsets[i]) < 0 ? 0 : min_u64(offsets[i], scan.ids), highest);
        }
        sum += of_tile;
        block_scan(scratch).InclusiveScan(clamped, clamped, larger, highest);
        for (unsigned i = 0; i < thread_bags && first + i < count; i++) {
            scan.offsets[first + i] = uint32_t(clamped[i]);
            changed |= clamped[i] != offsets[i];
        }
        __syncthreads();
    }
    changed = __syncthreads_or(changed);
    if (threadIdx.x == 0) {
        feature_state &feature = SPAN(call.features, scan.feature, call.feature_count);
        feature.scan = scan;
        feature.unused_ids = scan.ids - uint32_t(highest - scan.offsets[0]);
        feature.scan_failed = changed || feature.unused_ids > 0;
    }
}

__global__
__launch_bounds__(scan_threads) void begin_kernel(const __grid_constant__ gather_call call,
                                                  const __grid_constant__ begin_batch batch)
{
    await_earlier_kernels();
    if (blockIdx.x == 0)
        pin_tables(call, batch);
    else if (call.jagged.parts > 0)
        sum_jagged_part(call, blockIdx.x - 1);
    else
        scan_bags(call, SPAN(batch.scans, blockIdx.x - 1, launch_features));
}

// As tensor_read_floats() converts, which is through float64.
__global__ void convert_weights_kernel(const void *from, dtype type, float *to, uint32_t count)
{
    const uint32_t at = thread_number();
    if (at >= count)
        return;
    if (type == DTYPE_FLOAT16)
        to[at] = __half2float(__ushort_as_half(static_cast<const uint16_t *>(from)[at]));
    else if (type == DTYPE_BFLOAT16)
        to[at] = __uint_as_float(uint32_t{static_cast<const uint16_t *>(from)[at]} << 16);
    else if (type == DTYPE_FLOAT64)
        to[at] = float(static_cast<const double *>(from)[at]);
    else if (type == DTYPE_INT32)
        to[at] = float(static_cast<const int32_t *>(from)[at]);
    else if (type == DTYPE_INT64)
        to[at] = float(double(static_cast<const int64_t *>(from)[at]));
    else
        to[at] = float(double(static_cast<const uint64_t *>(from)[at]));
}

} // namespace

void attached_convert_weights(cuda_stream *on, const gpu_inputs &inputs, float *weights)
{
    cuda_launch(on, kernel_of<convert_weights_kernel>(), shape_for(inputs.ids.count),
                inputs.weights, inputs.weights_dtype, weights, inputs.ids.count);
}

// The first launch waits for the caller's earlier work in full, as any kernel does.
void attached_begin(cuda_stream *on, const gather_call &call, const begin_batch &batch)
{
    const uint32_t parts = batch.first == 0 ? call.jagged.parts : 0;
    const launch_shape shape = {1 + parts + batch.scan_count, scan_threads};
    if (batch.first == 0)
        cuda_launch(on, kernel_of<begin_kernel, scan_threads>(), shape, call, batch);
    else
        cuda_launch_overlapped<begin_kernel, scan_threads>(on, shape, call, batch);
}
