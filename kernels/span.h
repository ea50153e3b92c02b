/* Spans: how kernels index memory. SPAN(array, index, extent) is array[index]. A checked build
 * (-DHOTROW_CHECKED=ON) first holds the index against the extent; a bad one is reported with the
 * function, the span's name, the index and the extent, and the kernel is stopped: the CUDA stream
 * fails with `internal`, and the CPU backend aborts. A release build keeps no check. */
#ifndef HOTROW_KERNELS_SPAN_H
#define HOTROW_KERNELS_SPAN_H

#include "common/base/portable.h"

#if HOTROW_CHECKED

#ifdef __CUDACC__
#include "kernels/cuda/runtime/span_fault.cuh"
#else
_Noreturn void span_fault(const char *kernel, const char *span, uint64_t index, uint64_t extent);
#endif

PORTABLE uint64_t span_check(const char *kernel, const char *span, uint64_t first, uint64_t count,
                             uint64_t extent)
{
    if (first > extent || count > extent - first)
        span_fault(kernel, span, first < extent ? first + count - 1 : first, extent);
    return first;
}

#define SPAN_CHECK(name, first, count, extent) span_check(__func__, name, first, count, extent)
#else
#define SPAN_CHECK(name, first, count, extent) ((void)sizeof((count) + (extent)), (first))
#endif

#define SPAN(array, index, extent) ((array)[SPAN_CHECK(#array, index, 1, extent)])

/* The address of `count` elements from `first` on. */
#define SPAN_RANGE(array, first, count, extent) ((array) + SPAN_CHECK(#array, first, count, extent))

/* The address of row `row` of `rows` rows, each of `stride` elements. */
#define SPAN_ROW(array, row, rows, stride)                                                         \
    ((array) + (uint64_t)SPAN_CHECK(#array, row, 1, rows) * (stride))

#endif
