// Streams: waiting, counter sets, timers and plain copies.
// Waiting polls. A host callback would add 25 us, and never fires after a fault.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <unistd.h>

#include "common/base/spin.h"
#include "kernels/cuda/runtime/overlap.cuh"

namespace
{

constexpr uint64_t poll_ns = 20000000; // Longer waits nap between polls.

// One thread a word.
__global__ void hand_over_counter_sets(uint32_t *device_words, uint32_t *host_words, uint32_t count)
{
    await_earlier_kernels();
    const uint32_t at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= count)
        return;
    SPAN(host_words, at, count) = SPAN(device_words, at, count);
    device_words[at] = 0;
}

void fetch_counter_sets(cuda_stream *on, uint32_t count)
{
    const uint32_t words = count * sizeof(kernel_counters) / sizeof(uint32_t);
    cuda_launch_overlapped<hand_over_counter_sets>(
        on, shape_for(words), reinterpret_cast<uint32_t *>(on->sink.counter_sets),
        reinterpret_cast<uint32_t *>(on->host_counter_sets), words);
}

status_code take_failure(cuda_stream *on, status *failure)
{
    const cudaError_t error = on->failure;
    on->failure = cudaSuccess;
    return cuda_status(error, "the GPU failed", failure);
}

void create_parts(cuda_stream *on, bool urgent)
{
    constexpr size_t bytes = KERNEL_COUNTER_SETS * sizeof(kernel_counters);
    int lowest = 0;
    if (cuda_check(on, cudaDeviceGetStreamPriorityRange(&lowest, &on->urgent_priority)) &&
        cuda_check(on, cudaStreamCreateWithPriority(&on->handle, cudaStreamNonBlocking,
                                                    urgent ? on->urgent_priority : lowest)) &&
        cuda_check(on, cudaEventCreate(&on->timer_start)) &&
        cuda_check(on, cudaEventCreate(&on->timer_stop)) &&
        cuda_check(on, cudaMalloc(&on->sink.counter_sets, bytes)) &&
        cuda_check(on, cudaMallocHost(&on->staging, staging_bytes)) &&
        cuda_check(on, cudaMallocHost(&on->host_counter_sets, bytes + sizeof *on->sink.dirty))) {
        on->sink.dirty = reinterpret_cast<uint32_t *>(on->host_counter_sets + KERNEL_COUNTER_SETS);
        *on->sink.dirty = 0;
        cuda_check(on, cudaMemsetAsync(on->sink.counter_sets, 0, bytes, on->handle));
    }
}

} // namespace

status_code cuda_stream_open(backend *self, bool urgent, stream **opened, status *failure)
{
    cuda_stream *on = static_cast<cuda_stream *>(calloc(1, sizeof(cuda_stream)));
    if (!on)
        return status_fail(failure, STATUS_OUT_OF_MEMORY, "cannot allocate a stream");
    on->backend = cuda_backend_of(self);
    cuda_enter(self);
    create_parts(on, urgent);
    const status_code code = cuda_status(on->failure, "cannot open a stream", failure);
    if (code == STATUS_OK)
        *opened = reinterpret_cast<stream *>(on);
    else
        cuda_stream_close(reinterpret_cast<stream *>(on));
    return code;
}

void cuda_stream_close(stream *opaque)
{
    cuda_stream *on = cuda_stream_of(opaque);
    cudaFree(on->sink.counter_sets);
    cudaFreeHost(on->host_counter_sets);
    cudaFreeHost(on->staging);
    if (on->timer_start)
        cudaEventDestroy(on->timer_start);
    if (on->timer_stop)
        cudaEventDestroy(on->timer_stop);
    if (on->handle)
        cudaStreamDestroy(on->handle);
    free(on);
}

bool cuda_wait(cuda_stream *on)
{
    if (on->timing)
        cuda_check(on, cudaEventRecord(on->timer_stop, on->handle));
    cudaError_t error;
    for (spin waiting = {}; (error = cudaStreamQuery(on->handle)) == cudaErrorNotReady;)
        if (!spin_turn(&waiting, poll_ns))
            usleep(200);
    return cuda_check(on, error);
}

status_code cuda_stream_wait(stream *opaque, status *failure)
{
    cuda_wait(cuda_stream_of(opaque));
    return take_failure(cuda_stream_of(opaque), failure);
}

status_code cuda_collect(stream *opaque, kernel_counters *counter_sets, uint32_t count,
                         status *failure)
{
    cuda_stream *on = cuda_stream_of(opaque);
    volatile uint32_t *dirty = on->sink.dirty;
    const bool fetch = on->expect_counter_sets || (cuda_wait(on) && *dirty);
    if (fetch) {
        fetch_counter_sets(on, count);
        cuda_wait(on);
        memcpy(counter_sets, on->host_counter_sets, count * sizeof *counter_sets);
    } else {
        memset(counter_sets, 0, count * sizeof *counter_sets);
    }
    // Padding and missing ids tend to come in every batch or in none.
    on->expect_counter_sets =
        fetch && std::any_of(counter_sets, counter_sets + count, [](const kernel_counters &counts) {
            return counts.padding || counts.invalid || counts.missing;
        });
    *dirty = 0;
    return take_failure(on, failure);
}

void cuda_timer_start(stream *opaque)
{
    cuda_stream *on = cuda_stream_of(opaque);
    on->timing = true;
    cuda_check(on, cudaEventRecord(on->timer_start, on->handle));
}

double cuda_timer_stop_us(stream *opaque)
{
    cuda_stream *on = cuda_stream_of(opaque);
    float milliseconds = 0;
    on->timing = false;
    cuda_check(on, cudaEventElapsedTime(&milliseconds, on->timer_start, on->timer_stop));
    return milliseconds * 1e3;
}

void cuda_copy(stream *opaque, void *to, const void *from, size_t bytes)
{
    cuda_stream *on = cuda_stream_of(opaque);
    if (bytes == 0 || on->failure != cudaSuccess)
        return;
    const cudaError_t error = cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, on->handle);
    if (error != cudaErrorInvalidValue || bytes == 1) {
        cuda_check(on, error);
        return;
    }
    // The driver refuses a range that was pinned in several pieces, but takes its parts.
    const size_t half = bytes / 2;
    cudaGetLastError();
    cuda_copy(opaque, to, from, half);
    cuda_copy(opaque, static_cast<char *>(to) + half, static_cast<const char *>(from) + half,
              bytes - half);
}

void cuda_clear(stream *opaque, void *memory, size_t bytes)
{
    cuda_stream *on = cuda_stream_of(opaque);
    if (bytes > 0 && on->failure == cudaSuccess)
        cuda_check(on, cudaMemsetAsync(memory, 0, bytes, on->handle));
}
