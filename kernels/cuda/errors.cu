// CUDA errors as statuses, with the checked build's report where there is one.
#include <cinttypes>
#include <cstring>

#include "kernels/cuda/cuda.cuh"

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

cudaError_t cuda_spans_open()
{
    cudaError_t error = cudaSuccess;
#if HOTROW_CHECKED
    if (!report && (error = cudaMallocHost(&report, sizeof *report)) == cudaSuccess)
        memset(report, 0, sizeof *report);
    for (int i = 0; i < file_count && error == cudaSuccess; i++)
        error = cudaMemcpyToSymbol(pointer_symbols[i], &report, sizeof report);
#endif
    return error;
}

status_code cuda_status(cudaError_t error, const char *what, status *failure)
{
    if (error == cudaSuccess)
        return STATUS_OK;
    cudaGetLastError(); // Clears an error that the context can survive.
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
