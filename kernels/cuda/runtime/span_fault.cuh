// The checked build's report of a bad access, written to host memory so that it outlives the trap.
// Included by kernels/span.h.
#pragma once

struct span_report {
    unsigned claimed;
    unsigned complete;
    char kernel[64];
    char span[64];
    uint64_t index;
    uint64_t extent;
};

// Device code is linked a file at a time, so each file has its own pointer, and signs it up for the
// backend to set.
static __device__ span_report *span_report_here;
int span_enrol(const void *pointer_symbol);
static const int span_enrolled = span_enrol(&span_report_here);

static __device__ __noinline__ void span_trap(const char *kernel, const char *span, uint64_t index,
                                              uint64_t extent)
{
    span_report *report = span_report_here;
    if (atomicExch(&report->claimed, 1U) == 0) {
        for (unsigned i = 0; i + 1 < sizeof report->kernel && kernel[i]; i++)
            report->kernel[i] = kernel[i];
        for (unsigned i = 0; i + 1 < sizeof report->span && span[i]; i++)
            report->span[i] = span[i];
        report->index = index;
        report->extent = extent;
        __threadfence_system();
        atomicExch(&report->complete, 1U);
        __threadfence_system();
    }
    while (atomicAdd(&report->complete, 0U) == 0)
        __nanosleep(1000);
    __trap();
}

PORTABLE void span_fault([[maybe_unused]] const char *kernel, [[maybe_unused]] const char *span,
                         [[maybe_unused]] uint64_t index, [[maybe_unused]] uint64_t extent)
{
#ifdef __CUDA_ARCH__
    span_trap(kernel, span, index, extent);
#else
    __builtin_trap();
#endif
}
