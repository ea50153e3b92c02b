// Device and pinned memory of fixed size.
#include <cstdio>

#include "kernels/cuda/cuda.cuh"

status_code cuda_alloc(backend *self, memory_kind kind, size_t bytes, void **memory,
                       status *failure)
{
    cuda_enter(self);
    const bool device = kind == MEMORY_DEVICE;
    char what[80];
    snprintf(what, sizeof what, "cannot allocate %zu bytes of %s memory", bytes,
             device ? "GPU" : "pinned");
    return cuda_status(device ? cudaMalloc(memory, bytes)
                              : cudaHostAlloc(memory, bytes, cudaHostAllocPortable),
                       what, failure);
}

void cuda_free(backend *self, memory_kind kind, void *memory)
{
    cuda_enter(self);
    if (kind == MEMORY_DEVICE)
        cudaFree(memory);
    else
        cudaFreeHost(memory);
}

status_code cuda_pin(backend *self, void *memory, size_t bytes, status *failure)
{
    cuda_enter(self);
    const cudaError_t error =
        cudaHostRegister(memory, bytes, cudaHostRegisterMapped | cudaHostRegisterPortable);
    if (error == cudaSuccess)
        return STATUS_OK;
    cuda_status(error, "cannot pin host memory", failure); // It notices a fault.
    return status_fail(failure, STATUS_OUT_OF_MEMORY, "cannot pin %zu bytes of host memory: %s",
                       bytes, cudaGetErrorString(error));
}

void cuda_unpin(backend *self, void *memory)
{
    cuda_enter(self);
    cudaHostUnregister(memory);
}
