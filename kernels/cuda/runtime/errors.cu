// CUDA errors as statuses, with the checked build's report where there is one.
#include <cinttypes>
#include <cstring>

#include "kernels/cuda/cuda.cuh"
#include "kernels/fault.h"

#if HOTROW_CHECKED
namespace
{
constexpr int max_files = 64;
const void *pointer_symbols[max_files];
int file_count;
span_report *report;
} // namespace

int span_enrol(const void *pointer_symbol)
{
    if (file_count == max_files)
        __builtin_trap();
    pointer_symbols[file_count] = pointer_symbol;
    return file_count++;
}
#endif

static bool opened; // Until then an error only means that there is no GPU to use.

cudaError_t cuda_errors_open()
{
    cudaError_t error = cudaSuccess;
#if HOTROW_CHECKED
    if (!report && (error = cudaMallocHost(&report, sizeof *report)) == cudaSuccess)
        memset(report, 0, sizeof *report);
    for (int i = 0; i < file_count && error == cudaSuccess; i++)
        error = cudaMemcpyToSymbol(pointer_symbols[i], &report, sizeof report);
#endif
    opened = error == cudaSuccess;
    return error;
}

static status_code describe(cudaError_t error, const char *what, status *failure)
{
#if HOTROW_CHECKED
    if (report && report->complete)
        return status_fail(failure, STATUS_INTERNAL,
                           "bad access in %s: span %s, index %" PRIu64 ", extent %" PRIu64,
                           report->kernel, report->span, report->index, report->extent);
#endif
    const status_code code =
        error == cudaErrorMemoryAllocation ? STATUS_OUT_OF_MEMORY : STATUS_UNAVAILABLE;
    return status_fail(failure, code, "%s: %s", what, cudaGetErrorString(error));
}

status_code cuda_status(cudaError_t error, const char *what, status *failure)
{
    if (error == cudaSuccess)
        return STATUS_OK;
    describe(error, what, failure);
    // An error that the context cannot survive fails every later call too.
    const cudaError_t lasting = opened ? cudaStreamQuery(cudaStreamLegacy) : cudaSuccess;
    cudaGetLastError(); // Clears any other.
    if (lasting != cudaSuccess && lasting != cudaErrorNotReady &&
        lasting != cudaErrorMemoryAllocation)
        fault_report(failure->message);
    return failure->code;
}
