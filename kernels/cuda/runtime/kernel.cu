#include "kernels/cuda/runtime/kernel.cuh"

#include <cstdio>
#include <cstring>

#include "kernels/cuda/cuda.cuh"
#include "kernels/gpu_needs.h"

namespace
{

const kernel_listing *listings;

// The compiler writes "... [with auto kernel = name]", where the name may start with a namespace.
void write_name(const kernel_listing &listing, char *name, size_t size)
{
    const char *equals = strstr(listing.signature, "= ");
    const char *start = equals ? equals + 2 : listing.signature;
    const size_t scope = strcspn(start, ":<");
    start += start[scope] == ':' ? scope + 2 : 0;
    snprintf(name, size, "the kernel %.*s", static_cast<int>(strcspn(start, "]")), start);
}

status_code open_kernel(const kernel_listing &listing, size_t shared_limit, status *failure)
{
    char name[200];
    write_name(listing, name, sizeof name);
    cudaFuncAttributes compiled;
    if (cuda_status(cudaFuncGetAttributes(&compiled, listing.function), name, failure) != STATUS_OK)
        return status_prefix(failure, "cannot load ");
    const size_t declared = listing.limits.shared_bytes;
    const gpu_kernel kernel = {
        .name = name,
        .threads = listing.limits.threads,
        .thread_limit = static_cast<unsigned>(compiled.maxThreadsPerBlock),
        .static_bytes = compiled.sharedSizeBytes,
        .dynamic_bytes =
            declared == all_shared_bytes ? max_u64(shared_limit, least_shared_bytes) : declared,
        .shared_limit = shared_limit,
    };
    TRY(gpu_kernel_check(&kernel, failure));
    if (kernel.dynamic_bytes <= static_cast<size_t>(compiled.maxDynamicSharedSizeBytes) &&
        kernel.static_bytes + kernel.dynamic_bytes <= default_shared_bytes)
        return STATUS_OK;
    const cudaError_t error =
        cudaFuncSetAttribute(listing.function, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             static_cast<int>(kernel.dynamic_bytes));
    if (cuda_status(error, name, failure) != STATUS_OK)
        return status_prefix(failure, "cannot reserve shared memory for ");
    return STATUS_OK;
}

} // namespace

kernel_listing::kernel_listing(const void *kernel, const char *text, kernel_limits most)
    : function(kernel), signature(text), limits(most), next(listings)
{
    listings = this;
}

status_code cuda_kernels_open(size_t shared_limit, status *failure)
{
    for (const kernel_listing *listing = listings; listing; listing = listing->next)
        TRY(open_kernel(*listing, shared_limit, failure));
    return STATUS_OK;
}
