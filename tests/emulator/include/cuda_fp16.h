// See cuda_runtime.h.
#pragma once

#include "common/base/half.h"

struct __half2_raw {
    uint16_t x, y;
};

#define __ushort_as_half(bits) uint16_t(bits)
#define __half2float float16_widen
#define __floats2half2_rn(low, high)                                                               \
    {                                                                                              \
        float16_narrow(low), float16_narrow(high)                                                  \
    }
