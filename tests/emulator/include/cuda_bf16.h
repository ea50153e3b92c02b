// See cuda_runtime.h.
#pragma once

#include <cuda_fp16.h>

using __nv_bfloat162_raw = __half2_raw;
#define __floats2bfloat162_rn(low, high)                                                           \
    {                                                                                              \
        bfloat16_narrow(low), bfloat16_narrow(high)                                                \
    }
