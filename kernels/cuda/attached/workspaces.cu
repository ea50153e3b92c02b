// Freeing GPU memory waits for the device, so workspaces are kept and used again.
#include <cstdlib>

#include "kernels/cuda/attached/reader.cuh"

namespace
{

constexpr size_t least_bytes = 32 << 10;

bool is_running(const gpu_reader *reader, const workspace *each)
{
    return SHARED_LOAD(reader->reports->own[each->pin].ended) != each->ticket;
}

// The smallest that will do. Gathers on one stream run in turn, so they need not have ended.
workspace *find_free(const gpu_reader *reader, const unsigned long long *stream, size_t bytes)
{
    workspace *best = nullptr;
    for (workspace *each = reader->workspaces; each; each = each->next)
        if (!SHARED_LOAD(each->taken) && each->bytes >= bytes &&
            (!best || each->bytes < best->bytes) &&
            ((stream && each->stream == *stream) || !is_running(reader, each)))
            best = each;
    return best;
}

status_code add(gpu_reader *reader, size_t bytes, workspace **added, status *failure)
{
    const uint32_t pin = reader->workspaces ? reader->workspaces->pin + 1 : 0;
    if (pin == GPU_PINS)
        return status_fail(failure, STATUS_BUSY,
                           "the view has %d gathers in graphs or under way, which is the limit",
                           GPU_PINS);
    size_t room = least_bytes;
    while (room < bytes)
        room *= 2;
    uint8_t *memory;
    TRY(cuda_status(cudaMalloc(&memory, room), "cannot allocate a gather's workspace", failure));
    *added = static_cast<workspace *>(malloc(sizeof(workspace)));
    if (!*added) {
        cudaFree(memory);
        return status_fail(failure, STATUS_OUT_OF_MEMORY, "no memory for a gather");
    }
    **added = {pin, memory, room, false, 0, 0, reader->workspaces};
    reader->workspaces = *added;
    SHARED_STORE(reader->notes->pin_count, pin + 1);
    return STATUS_OK;
}

// CUDA gives it back once the graph, its copies and their launches are all gone.
status_code leave_to_graph(workspace *taken, cudaGraph_t graph, status *failure)
{
    cudaUserObject_t object;
    cudaError_t error = cudaUserObjectCreate(
        &object, taken, [](void *given) { workspace_give(static_cast<workspace *>(given)); }, 1,
        cudaUserObjectNoDestructorSync);
    if (error != cudaSuccess)
        workspace_give(taken);
    else if ((error = cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove)))
        cudaUserObjectRelease(object, 1);
    return cuda_status(error, "cannot tie a gather's workspace to the graph", failure);
}

} // namespace

status_code workspace_take(gpu_reader *reader, cudaStream_t stream, cudaGraph_t capture,
                           size_t bytes, workspace **taken, status *failure)
{
    unsigned long long id = 0;
    if (!capture)
        TRY(cuda_status(cudaStreamGetId(stream, &id), "cannot use the stream", failure));
    pthread_mutex_lock(&reader->mutex);
    *taken = find_free(reader, capture ? nullptr : &id, bytes);
    const status_code code = *taken ? STATUS_OK : add(reader, bytes, taken, failure);
    if (code == STATUS_OK) {
        SHARED_STORE((*taken)->taken, true);
        (*taken)->stream = id;
    }
    pthread_mutex_unlock(&reader->mutex);
    return code == STATUS_OK && capture ? leave_to_graph(*taken, capture, failure) : code;
}

void workspace_give(workspace *taken)
{
    SHARED_STORE(taken->taken, false);
}

bool workspaces_in_use(const gpu_reader *reader)
{
    for (const workspace *each = reader->workspaces; each; each = each->next)
        if (SHARED_LOAD(each->taken) || is_running(reader, each))
            return true;
    return false;
}

void workspaces_free(gpu_reader *reader)
{
    while (workspace *each = reader->workspaces) {
        reader->workspaces = each->next;
        cudaFree(each->memory);
        free(each);
    }
}
