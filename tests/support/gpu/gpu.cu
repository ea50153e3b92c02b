#include "tests/support/gpu/gpu.h"

#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>

namespace
{

void check(cudaError_t error, const char *call)
{
    if (error == cudaSuccess)
        return;
    fprintf(stderr, "%s: %s\n", call, cudaGetErrorString(error));
    abort();
}

#define CHECK(call) check(call, #call)

cudaStream_t handle_of(void *stream)
{
    return static_cast<cudaStream_t>(stream);
}

} // namespace

void *gpu_alloc(size_t bytes)
{
    void *memory;
    CHECK(cudaMalloc(&memory, bytes + 1));
    return memory;
}

void gpu_free(void *memory)
{
    CHECK(cudaFree(memory));
}

void *gpu_alloc_pinned(size_t bytes)
{
    void *memory;
    CHECK(cudaMallocHost(&memory, bytes + 1));
    return memory;
}

void gpu_free_pinned(void *memory)
{
    CHECK(cudaFreeHost(memory));
}

void *gpu_stream_open(void)
{
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0));
    return stream;
}

void gpu_stream_close(void *stream)
{
    CHECK(cudaStreamDestroy(handle_of(stream)));
}

void gpu_copy(void *stream, void *to, const void *from, size_t bytes)
{
    if (bytes > 0)
        CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, handle_of(stream)));
    gpu_wait(stream);
}

void gpu_wait(void *stream)
{
    CHECK(cudaStreamSynchronize(handle_of(stream)));
}

void gpu_capture_begin(void *stream)
{
    CHECK(cudaStreamBeginCapture(handle_of(stream), cudaStreamCaptureModeGlobal));
}

void *gpu_capture_end(void *stream)
{
    cudaGraph_t graph;
    cudaGraphExec_t instance;
    CHECK(cudaStreamEndCapture(handle_of(stream), &graph));
    CHECK(cudaGraphInstantiate(&instance, graph, 0));
    CHECK(cudaGraphDestroy(graph));
    return instance;
}

void gpu_replay(void *graph, void *stream)
{
    CHECK(cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph), handle_of(stream)));
}

void gpu_graph_free(void *graph)
{
    CHECK(cudaGraphExecDestroy(static_cast<cudaGraphExec_t>(graph)));
}
