// One attached gather as its kernels see it. It is a chain of three:
//
//   begin.cu    takes the pin, finds what each feature's name means now, and makes offsets
//   gather.cu   the gather itself
//   end.cu      counts, turns what has failed into NaN and reports it, and gives the pin up
//
// A graph keeps these kernels' arguments for good. So all that may change lies behind the root.
#pragma once

#include "common/base/clock.h"
#include "kernels/cuda/lookup/gather_shape.cuh"
#include "kernels/gpu_reader.h"
#include "kernels/lengths.h"

constexpr uint32_t launch_features = 32;

// In the GPU's memory, for as long as the reader lasts.
struct reader_root {
    uint32_t shown; // 1 + the number of the layout; 0 if there is none
    gpu_layout layouts[2];
    uint32_t faults_given;
    unsigned long long miss_head;
    uint32_t parts_done[GPU_PINS];
};

// In host memory. A gather that is waited for has a report to itself, and the others share one.
struct reader_reports {
    uint32_t faults_taken;
    uint32_t faults_given;
    gpu_fault first;
    struct {
        uint64_t ended; // the ticket of the workspace's last gather outside a graph
        gpu_fault fault;
    } own[GPU_PINS];
};

// What the pin has found.
struct pinned_view {
    gpu_fault_kind fault;
    uint32_t joints;
    gpu_layout layout;
    uint64_t cache_epoch;
    uint64_t miss_limit; // 0 if the ring is full
};

// What an attached table has beyond a table_view.
struct table_extras {
    gpu_fault_kind fault;
    gpu_state state;
    uint64_t generation;
    const index_entry *overlay;
    const uint8_t *overlay_rows;
    uint32_t overlay_row_room;
    // A cached table's. Its `rows` are the cache's lines, and none while that cannot be used.
    uint32_t host_tag;
    index_view host_index;
    const uint32_t *host_deleted;
    uint64_t miss_limit;
};

struct pinned_table {
    table_view table;
    table_extras extras;
};

struct feature_job {
    integers ids; // of a jagged batch: all of them
    integers offsets;
    const float *weights;
    void *out;
    uint64_t out_stride;
    uint64_t out_rows;
    uint64_t if_generation;
    uint32_t number;
    uint32_t name;
    uint32_t part;
    uint32_t rows;
    uint32_t dim;
    row_type type; // for which it has its shape
    enum pooling pooling;
    bool is_scanned;
    bool is_staged;
    gather_shape shape;
};

// A feature's lengths, or offsets that are to be clamped.
struct bags_scan {
    integers given;
    uint32_t *offsets;
    uint32_t ids;
    uint16_t feature;
    bool are_lengths;
};

// What the kernels leave for each other about one feature.
struct feature_state {
    pinned_table pinned;
    feature_job job; // with its own ids
    gpu_fault_kind fault;
    bags_scan scan;
    bool scan_failed;
    uint32_t unused_ids;
};

struct gather_call {
    reader_root *root;
    unsigned long long *totals; // ATTACHED_COUNTS for each name
    gpu_notes *notes;
    reader_reports *reports;
    uint32_t name_count;
    uint32_t multiprocessors;

    // The workspace, which no other gather uses meanwhile.
    uint32_t pin;
    pinned_view *view;
    uint64_t *words;
    feature_state *features;
    kernel_counters *counters;
    length_sums jagged; // no parts unless it is
    uint64_t *starts;   // of each part's ids, and then their end

    uint32_t jagged_ids;
    uint32_t feature_count;
    dtype out_dtype;
    gpu_bounds bounds;
    uint64_t ticket; // 0 in a graph
    bool is_waited_for;
};

template <typename Word>
__device__ __forceinline__ Word load_now(const Word &word)
{
    return *static_cast<const volatile Word *>(&word);
}

// The same for host memory, which the L2 cache does not keep. A warp's loads are one request.
template <typename Word>
__device__ __forceinline__ Word load_from_host(const Word &word)
{
    return __ldcg(&word);
}

template <typename Word>
__device__ __forceinline__ void store_now(Word &word, Word value)
{
    *static_cast<volatile Word *>(&word) = value;
}

__device__ __forceinline__ uint64_t time_now_ns()
{
#ifdef __CUDA_ARCH__
    uint64_t nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds)::"memory");
    return nanoseconds;
#else
    return clock_ns();
#endif
}

// Each takes up to launch_features features, from number `first` on.
struct begin_batch {
    uint32_t first;
    uint32_t count;
    uint32_t scan_count;
    uint32_t names[launch_features];
    bags_scan scans[launch_features];
};

struct job_batch {
    uint32_t count;
    uint32_t end_blocks[launch_features]; // unless they are staged
    feature_job jobs[launch_features];
};

void attached_convert_weights(cuda_stream *on, const gpu_inputs &inputs, float *weights);
void attached_begin(cuda_stream *on, const gather_call &call, const begin_batch &batch);
void attached_gather(cuda_stream *on, const gather_call &call, const job_batch &batch);
void attached_pool(cuda_stream *on, const gather_call &call, const job_batch &batch);
void attached_end(cuda_stream *on, const gather_call &call);
