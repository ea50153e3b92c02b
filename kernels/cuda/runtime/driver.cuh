// Calls a function of the driver, which is not linked: DRIVER(cuMemMap)(...).
#pragma once

#include <cuda.h>

#include "kernels/cuda/cuda.cuh"

#define DRIVER(function)                                                                           \
    [] {                                                                                           \
        static void *const found = cuda_driver_function(#function);                                \
        return reinterpret_cast<decltype(&function)>(found);                                       \
    }()
