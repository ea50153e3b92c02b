// The CUDA backend's parts, and how an operation launches its kernels.
#pragma once

#include <cuda_runtime.h>

#include "kernels/backend.h"
#include "kernels/cuda/runtime/kernel.cuh"
#include "kernels/gpu_needs.h"
#include "kernels/span.h"

constexpr unsigned warp_lanes = 32;
constexpr unsigned all_lanes = 0xffffffffU;
constexpr size_t staging_bytes = 256 << 10;

struct cuda_backend {
    backend base;
    int multiprocessors;
    int compute_capability; // 80, 90, ...
    size_t shared_bytes;    // the most that a block can opt in to
    status buffers;         // why there are no shared buffers, if there are none
};

// A stream's counter sets as kernels see them. A kernel that counts anything also sets `dirty`, so
// collecting after a batch with nothing to report costs no second launch.
struct counters_sink {
    kernel_counters *counter_sets;
    uint32_t *dirty; // in host memory; null when the counter sets will be fetched anyway
};

struct cuda_stream {
    const cuda_backend *backend;
    cudaStream_t handle;
    cudaError_t failure;
    counters_sink sink;
    kernel_counters *host_counter_sets;
    uint8_t *staging; // pinned, staging_bytes; for an operation that waits before it returns
    bool expect_counter_sets; // the next collect() fetches them without first asking
    bool expect_bounds;       // the last search for dot products of 16-bit rows went by a bound
    bool hurries;             // see small_job
    int urgent_priority;
    bool timing;
    cudaEvent_t timer_start;
    cudaEvent_t timer_stop;
};

// Set while the backends open, unless the only one is GPU 0, with which every thread starts.
inline bool cuda_threads_switch;

// Makes the backend's GPU that of the calling thread. Every way into the backend begins with this.
inline void cuda_enter(const backend *self)
{
    if (cuda_threads_switch)
        cudaSetDevice(static_cast<int>(self->ordinal));
}

// For the start of an operation, whose GPU it enters.
inline cuda_stream *cuda_stream_of(stream *opaque)
{
    cuda_stream *on = reinterpret_cast<cuda_stream *>(opaque);
    cuda_enter(reinterpret_cast<const backend *>(on->backend));
    return on;
}

inline const cuda_backend *cuda_backend_of(const backend *base)
{
    return reinterpret_cast<const cuda_backend *>(base);
}

// Keeps the stream's first failure. True if it has none.
inline bool cuda_check(cuda_stream *on, cudaError_t error)
{
    if (on->failure == cudaSuccess)
        on->failure = error;
    return on->failure == cudaSuccess;
}

// Waits inside an operation that must read a result on the host. True if the stream is sound.
bool cuda_wait(cuda_stream *on);

// Fills `failure` from an error, with `what` before it. Returns STATUS_OK for cudaSuccess.
status_code cuda_status(cudaError_t error, const char *what, status *failure);

// The driver's function of that name, or nullptr. Linking to the driver would keep the daemon from
// starting on a machine without one.
void *cuda_driver_function(const char *name);

struct launch_shape {
    dim3 blocks;
    unsigned threads;
    size_t shared_bytes = 0;
    bool overlaps = false; // set by overlap.cuh and search_launch() alone
};

// While it lasts, a small job's kernels go first as if their stream were urgent. Otherwise each of
// them would wait for the whole grid of a large kernel on another stream.
struct small_job {
    cuda_stream *on;

    small_job(cuda_stream *stream, bool is_small) : on(stream)
    {
        on->hurries = is_small;
    }

    ~small_job()
    {
        on->hurries = false;
    }
};

// Does nothing for an empty grid, or on a stream that has failed. A shape above the kernel's limits
// fails on every card, and not only on the smallest.
template <typename Function, typename... Arguments>
void cuda_launch(cuda_stream *on, cuda_kernel<Function> kernel, launch_shape shape,
                 const Arguments &...arguments)
{
    if (shape.threads > kernel.limits.threads || shape.shared_bytes > kernel.limits.shared_bytes)
        cuda_check(on, cudaErrorInvalidConfiguration);
    if (on->failure != cudaSuccess || shape.blocks.x == 0)
        return;
    cudaLaunchAttribute attributes[2] = {};
    cudaLaunchConfig_t config = {shape.blocks, shape.threads, shape.shared_bytes, on->handle,
                                 attributes};
    if (shape.overlaps) {
        attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
        attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
    }
    if (on->hurries) {
        attributes[config.numAttrs].id = cudaLaunchAttributePriority;
        attributes[config.numAttrs++].val.priority = on->urgent_priority;
    }
    cuda_check(on, cudaLaunchKernelEx(&config, kernel.function, arguments...));
}

__device__ __forceinline__ void prefetch_line([[maybe_unused]] const void *address)
{
#ifdef __CUDA_ARCH__
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

// One thread an item.
inline launch_shape shape_for(uint64_t items, unsigned threads = usual_threads)
{
    return {dim3(static_cast<unsigned>(divide_up(items, threads))), threads};
}

// memory.cu
status_code cuda_alloc(backend *self, memory_kind kind, size_t bytes, void **memory,
                       status *failure);
void cuda_free(backend *self, memory_kind kind, void *memory);
status_code cuda_pin(backend *self, void *memory, size_t bytes, status *failure);
void cuda_unpin(backend *self, void *memory);

// region.cu
// Fills the card's facts about virtual memory.
void cuda_regions_inspect(int ordinal, gpu_card *card);
status_code cuda_region_open(backend *self, region *opened, size_t reserved, status *failure);
status_code cuda_region_resize(backend *self, region *resized, size_t bytes, status *failure);
void cuda_region_close(backend *self, region *closed);
status_code cuda_region_share(backend *self, const region *shared, size_t offset, size_t *bytes,
                              int *descriptor, status *failure);
status_code cuda_shared_open(backend *self, size_t bytes, region *opened, int *descriptor,
                             status *failure);

// stream.cu
status_code cuda_stream_open(backend *self, bool urgent, stream **opened, status *failure);
void cuda_stream_close(stream *on);
status_code cuda_stream_wait(stream *on, status *failure);
status_code cuda_collect(stream *on, kernel_counters *counter_sets, uint32_t count,
                         status *failure);
void cuda_timer_start(stream *on);
double cuda_timer_stop_us(stream *on);
void cuda_copy(stream *on, void *to, const void *from, size_t bytes);
void cuda_clear(stream *on, void *memory, size_t bytes);

// errors.cu
cudaError_t cuda_errors_open();

void cuda_copy_rows(stream *on, const row_copy *copy);
void cuda_sum_lengths(stream *on, const length_sums *job);
void cuda_gather(stream *on, const gather_feature *features, uint32_t count);
void cuda_replicate(stream *on, const replicate *job);
extern const cache_ops cuda_cache_ops;
size_t cuda_select_scratch(const backend *self, const select_job *job);
void cuda_select(stream *on, const select_job *job);
size_t cuda_search_scratch(const backend *self, const search_job *job);
void cuda_search(stream *on, const search_job *job);
void cuda_narrow_rows(stream *on, const narrow_job *job);
