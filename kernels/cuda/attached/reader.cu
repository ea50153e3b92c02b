// A reader's life, and the switch from one layout to the next.
#include <cstdlib>
#include <cstring>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base/spin.h"
#include "kernels/cuda/attached/reader.cuh"

namespace
{

pthread_rwlock_t exit_lock = PTHREAD_RWLOCK_INITIALIZER;
bool is_exiting;
pid_t owner; // A child of fork() has none of the threads that may hold the lock.

pthread_mutex_t closed_mutex = PTHREAD_MUTEX_INITIALIZER;
gpu_reader *closed_readers; // that graphs or streams still need

void on_exit_of_process()
{
    SHARED_STORE(is_exiting, true);
    if (getpid() != owner)
        return;
    pthread_rwlock_wrlock(&exit_lock);
    pthread_rwlock_unlock(&exit_lock);
}

// The runtime has started by now, so this runs before it stops.
void watch_exit()
{
    SHARED_STORE(owner, getpid());
    atexit(on_exit_of_process);
}

status_code find_context(gpu_reader *reader, status *failure)
{
    int count = 0;
    TRY(cuda_status(cudaGetDeviceCount(&count), "cannot use CUDA", failure));
    if (reader->ordinal >= count)
        return status_fail(failure, STATUS_UNAVAILABLE,
                           "device is %d, but this process sees %d GPUs", reader->ordinal, count);
    CUdevice device;
    cudaDeviceProp properties;
    TRY(cuda_status(cudaGetDeviceProperties(&properties, reader->ordinal), "cannot use the GPU",
                    failure));
    if (DRIVER(cuDeviceGet)(&device, reader->ordinal) != CUDA_SUCCESS ||
        DRIVER(cuDevicePrimaryCtxRetain)(&reader->context, device) != CUDA_SUCCESS)
        return status_fail(failure, STATUS_UNAVAILABLE, "cannot use GPU %d", reader->ordinal);
    memcpy(reader->uuid, &properties.uuid, sizeof reader->uuid);
    reader->call.multiprocessors = reader->device.multiprocessors = properties.multiProcessorCount;
    reader->device.shared_bytes = properties.sharedMemPerBlockOptin;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_exit);
    return STATUS_OK;
}

// One allocation has the root, the totals, and the tables of both layouts.
cudaError_t make_root(gpu_reader *reader)
{
    gather_call &call = reader->call;
    const size_t totals = size_t{call.name_count} * ATTACHED_COUNTS;
    const size_t bytes = sizeof(reader_root) + totals * sizeof *call.totals +
                         2 * call.name_count * sizeof(gpu_table);
    cuda_stream on = {};
    if (cuda_check(&on, cudaMalloc(&call.root, bytes)) &&
        cuda_check(&on, cudaMemsetAsync(call.root, 0, bytes, reader->stream)) &&
        cuda_check(&on, cudaStreamSynchronize(reader->stream))) {
        call.totals = reinterpret_cast<unsigned long long *>(call.root + 1);
        reader->tables[0] = reinterpret_cast<gpu_table *>(call.totals + totals);
        reader->tables[1] = reader->tables[0] + call.name_count;
    }
    return on.failure;
}

cudaError_t make_parts(gpu_reader *reader)
{
    cuda_stream on = {};
    int lowest;
    int highest;
    if (cuda_check(&on, cudaDeviceGetStreamPriorityRange(&lowest, &highest)) &&
        cuda_check(&on,
                   cudaStreamCreateWithPriority(&reader->stream, cudaStreamNonBlocking, highest)) &&
        cuda_check(&on, cudaMallocHost(&reader->reports, sizeof *reader->reports))) {
        memset(reader->reports, 0, sizeof *reader->reports);
        reader->call.reports = reader->reports;
        cuda_check(&on, make_root(reader));
    }
    return on.failure;
}

status_code open_parts(gpu_reader *reader, status *failure)
{
    TRY(find_context(reader, failure));
    const reader_scope scope(reader);
    TRY(cuda_status(make_parts(reader), "cannot make a view on the GPU", failure));
    TRY(gpu_reader_map_host(reader, reader->notes, gpu_notes_bytes(reader->call.name_count), true,
                            &reader->notes_mapping, failure));
    reader->call.notes = reinterpret_cast<gpu_notes *>(reader->notes_mapping.data);
    // A kernel that is loaded at its first launch waits for the device.
    return cuda_kernels_open(reader->device.shared_bytes, failure);
}

// The context stays retained: the runtime in this library holds it anyway.
void destroy(gpu_reader *reader)
{
    gpu_reader_unmap(reader, &reader->notes_mapping);
    if (const exit_guard guard; guard && reader->context) {
        const reader_scope scope(reader);
        workspaces_free(reader);
        cudaFree(reader->call.root);
        cudaFreeHost(reader->reports);
        if (reader->stream)
            cudaStreamDestroy(reader->stream);
    }
    munmap(reader->notes, gpu_notes_bytes(reader->call.name_count));
    pthread_mutex_destroy(&reader->mutex);
    free(reader);
}

// CUDA tells of a graph's end on a thread that may not call it. So a reader that outlasts its view
// is freed when another one opens or closes.
void destroy_closed(gpu_reader *added)
{
    pthread_mutex_lock(&closed_mutex);
    if (added) {
        added->next_closed = closed_readers;
        closed_readers = added;
    }
    for (gpu_reader **place = &closed_readers; gpu_reader *reader = *place;) {
        if (workspaces_in_use(reader)) {
            place = &reader->next_closed;
        } else {
            *place = reader->next_closed;
            destroy(reader);
        }
    }
    pthread_mutex_unlock(&closed_mutex);
}

cudaError_t upload(gpu_reader *reader, const gpu_layout *layout)
{
    const uint32_t number = reader->next_layout;
    const uint32_t shown = layout ? number + 1 : 0;
    reader_root *root = reader->call.root;
    cuda_stream on = {};
    const auto copy = [&](void *to, const void *from, size_t bytes) {
        return cuda_check(&on,
                          cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, reader->stream)) &&
               cuda_check(&on, cudaStreamSynchronize(reader->stream));
    };
    if (layout) {
        gpu_layout copied = *layout;
        copied.tables = reader->tables[number];
        if (!copy(reader->tables[number], layout->tables,
                  reader->call.name_count * sizeof(gpu_table)) ||
            !copy(&root->layouts[number], &copied, sizeof copied))
            return on.failure;
        reader->next_layout = !number;
    }
    copy(&root->shown, &shown, sizeof shown);
    return on.failure;
}

cudaError_t await_pins(gpu_reader *reader)
{
    spin waiting = {};
    for (uint32_t pin = 0; pin < SHARED_LOAD(reader->notes->pin_count); pin++) {
        const uint32_t seen = SHARED_LOAD(reader->notes->pins[pin]);
        while (seen && SHARED_LOAD(reader->notes->pins[pin]) == seen) {
            if (spin_turn(&waiting, SPIN_NS))
                continue;
            if (const cudaError_t error = cudaStreamQuery(reader->stream))
                return error;
            usleep(50);
        }
    }
    return cudaSuccess;
}

} // namespace

reader_scope::reader_scope(const gpu_reader *reader)
{
    CUcontext current = nullptr;
    DRIVER(cuCtxGetCurrent)(&current);
    pushed =
        current != reader->context && DRIVER(cuCtxPushCurrent)(reader->context) == CUDA_SUCCESS;
    cudaThreadExchangeStreamCaptureMode(&mode);
}

reader_scope::~reader_scope()
{
    CUcontext popped;
    cudaThreadExchangeStreamCaptureMode(&mode);
    if (pushed)
        DRIVER(cuCtxPopCurrent)(&popped);
}

exit_guard::exit_guard()
{
    pthread_rwlock_rdlock(&exit_lock);
}

exit_guard::~exit_guard()
{
    pthread_rwlock_unlock(&exit_lock);
}

exit_guard::operator bool() const
{
    return !SHARED_LOAD(is_exiting);
}

status_code gpu_reader_open(int device, uint32_t name_count, gpu_notes *notes, gpu_reader **opened,
                            status *failure)
{
    if (const pid_t first = SHARED_LOAD(owner); first == 0 || first == getpid())
        destroy_closed(nullptr);
    gpu_reader *reader = static_cast<gpu_reader *>(calloc(1, sizeof(gpu_reader)));
    if (!reader) {
        munmap(notes, gpu_notes_bytes(name_count));
        return status_fail(failure, STATUS_OUT_OF_MEMORY, "no memory for a view");
    }
    reader->ordinal = device;
    reader->notes = notes;
    reader->call.name_count = name_count;
    pthread_mutex_init(&reader->mutex, nullptr);
    const status_code code = open_parts(reader, failure);
    if (code == STATUS_OK)
        *opened = reader;
    else
        destroy(reader);
    return code;
}

void gpu_reader_close(gpu_reader *reader)
{
    destroy_closed(reader);
}

const uint8_t *gpu_reader_uuid(const gpu_reader *reader)
{
    return reader->uuid;
}

status_code gpu_reader_show(gpu_reader *reader, const gpu_layout *layout, status *failure)
{
    const exit_guard guard;
    if (!guard)
        return status_fail(failure, STATUS_UNAVAILABLE, "the process is ending");
    const reader_scope scope(reader);
    const cudaError_t error = upload(reader, layout);
    return cuda_status(error ? error : await_pins(reader), "the GPU failed", failure);
}
