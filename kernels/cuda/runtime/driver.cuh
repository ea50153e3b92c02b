// Calls a function of the driver, which is not linked: DRIVER(cuMemMap)(...).
#pragma once

#include <cuda.h>

#include "kernels/cuda/cuda.cuh"

#define DRIVER(function) reinterpret_cast<decltype(&function)>(cuda_driver_function(#function))
