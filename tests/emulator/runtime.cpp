// The host's side of include/cuda_runtime.h and include/cuda.h.
#include <cuda.h>
#include <cuda_runtime.h>

#include <cstdlib>
#include <map>
#include <string>
#include <sys/mman.h>
#include <vector>

#include "tests/emulator/card.h"

struct emulated_graph {
    std::vector<std::function<void()>> work;
    std::vector<cudaUserObject_t> objects;
    unsigned references = 1;
};

struct emulated_stream {
    cudaGraph_t capture;
};

cudaError_t emulator_enqueue(cudaStream_t stream, std::function<void()> work)
{
    if (stream && stream->capture)
        stream->capture->work.push_back(std::move(work));
    else
        work();
    return cudaSuccess;
}

// New memory does not begin with zeros.
cudaError_t emulator_allocate(void **memory, size_t bytes)
{
    if (posix_memalign(memory, 256, bytes) != 0)
        return cudaErrorMemoryAllocation;
    memset(*memory, 0xa5, bytes);
    return cudaSuccess;
}

cudaError_t cudaFree(void *memory)
{
    free(memory);
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, int, cudaStream_t stream)
{
    return emulator_enqueue(stream, [=] {
        memcpy(to, from, bytes);
        __threadfence();
    });
}

cudaError_t cudaMemsetAsync(void *memory, int byte, size_t bytes, cudaStream_t stream)
{
    return emulator_enqueue(stream, [=] { memset(memory, byte, bytes); });
}

cudaError_t cudaGetDeviceCount(int *count)
{
    *count = 2;
    return cudaSuccess;
}

// The daemon serves only the first.
cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device)
{
    *properties = {};
    memset(properties->uuid, EMULATED_UUID_BYTE + device, sizeof properties->uuid);
    return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *lowest, int *highest)
{
    *lowest = *highest = 0;
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t)
{
    return "the emulator has failed";
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned, int)
{
    *stream = new emulated_stream{};
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    delete stream;
    return cudaSuccess;
}

cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long *id)
{
    *id = reinterpret_cast<uintptr_t>(stream);
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode)
{
    stream->capture = new emulated_graph;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph)
{
    *graph = stream->capture;
    stream->capture = nullptr;
    return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus *status,
                                     unsigned long long *, cudaGraph_t *graph)
{
    *graph = stream ? stream->capture : nullptr;
    *status = *graph ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *instance, cudaGraph_t graph, unsigned)
{
    *instance = graph;
    graph->references++;
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t)
{
    for (const std::function<void()> &work : graph->work)
        work();
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    if (--graph->references > 0)
        return cudaSuccess;
    for (const cudaUserObject_t object : graph->objects) {
        (*object)();
        delete object;
    }
    delete graph;
    return cudaSuccess;
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t *object, void *data, void (*destroy)(void *),
                                 unsigned, unsigned)
{
    *object = new std::function<void()>([=] { destroy(data); });
    return cudaSuccess;
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object, unsigned,
                                      unsigned)
{
    graph->objects.push_back(object);
    return cudaSuccess;
}

namespace
{

CUresult do_nothing()
{
    return CUDA_SUCCESS;
}

CUresult result_of(bool succeeded)
{
    return succeeded ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

void *pointer_of(CUdeviceptr address)
{
    return reinterpret_cast<void *>(address);
}

} // namespace

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice)
{
    *context = context;
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *descriptor, int)
{
    *handle = int(reinterpret_cast<intptr_t>(descriptor));
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *base, size_t bytes, size_t, CUdeviceptr, unsigned)
{
    void *start = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *base = reinterpret_cast<CUdeviceptr>(start);
    return result_of(start != MAP_FAILED);
}

CUresult cuMemAddressFree(CUdeviceptr base, size_t bytes)
{
    return result_of(munmap(pointer_of(base), bytes) == 0);
}

CUresult cuMemMap(CUdeviceptr start, size_t bytes, size_t, CUmemGenericAllocationHandle handle,
                  unsigned)
{
    return result_of(mmap(pointer_of(start), bytes, PROT_NONE, MAP_SHARED | MAP_FIXED, handle, 0) !=
                     MAP_FAILED);
}

CUresult cuMemSetAccess(CUdeviceptr start, size_t bytes, const CUmemAccessDesc *access, size_t)
{
    const int writes = access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE ? PROT_WRITE : 0;
    return result_of(mprotect(pointer_of(start), bytes, PROT_READ | writes) == 0);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, int, int, void *)
{
#define ENTRY(entry)                                                                               \
    {                                                                                              \
#entry, reinterpret_cast < void *>(entry)                                                  \
    }
    static const std::map<std::string, void *> entries = {ENTRY(cuDevicePrimaryCtxRetain),
                                                          ENTRY(cuMemImportFromShareableHandle),
                                                          ENTRY(cuMemAddressReserve),
                                                          ENTRY(cuMemAddressFree),
                                                          ENTRY(cuMemMap),
                                                          ENTRY(cuMemSetAccess)};
    const auto found = entries.find(name);
    *function = found != entries.end() ? found->second : reinterpret_cast<void *>(do_nothing);
    return cudaSuccess;
}
