// The driver's own functions.
#include "kernels/cuda/cuda.cuh"

void *cuda_driver_function(const char *name)
{
    void *function = nullptr;
#if CUDART_VERSION >= 12050
    cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, nullptr);
#else
    cudaGetDriverEntryPoint(name, &function, cudaEnableDefault, nullptr);
#endif
    return function;
}
