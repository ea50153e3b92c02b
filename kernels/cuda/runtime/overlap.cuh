// Chains of short kernels whose launches overlap, from sm_90 on: a kernel's blocks are placed while
// the kernel before it still runs, which hides the gap between the two.
//
// Every thread of a kernel that cuda_launch_overlapped() starts calls await_earlier_kernels()
// before it writes anything, reads what the chain has written, or returns.
#pragma once

#include "kernels/cuda/cuda.cuh"

// Lets the next kernel start, if it was launched overlapped. Without this it starts at the end.
__device__ inline void admit_next_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Admits the next kernel too, so at most one waits ahead of the one that works.
__device__ inline void await_earlier_kernels()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    admit_next_kernel();
}

// Code built for an older architecture does not wait, on whichever card it runs.
template <typename Kernel>
bool kernel_can_overlap(Kernel kernel)
{
    cudaFuncAttributes attributes;
    return cudaFuncGetAttributes(&attributes, kernel) == cudaSuccess && attributes.ptxVersion >= 90;
}

// The template's arguments are those of kernel_of().
template <auto kernel, unsigned threads = usual_threads, size_t shared_bytes = 0,
          typename... Arguments>
void cuda_launch_overlapped(cuda_stream *on, launch_shape shape, const Arguments &...arguments)
{
    static const bool can_overlap = kernel_can_overlap(kernel);
    shape.overlaps = can_overlap;
    cuda_launch(on, kernel_of<kernel, threads, shared_bytes>(), shape, arguments...);
}
