// Kernels, and the limits of their launches.
//
// Only what kernel_of() gives can be launched, and each use of that puts the kernel on a list
// before main() starts. When the backend opens, it holds the whole list against the card, and opts
// in to shared memory above the default. So a card that is too small is refused at the start, and a
// launch within its declared limits cannot fail for its size.
#pragma once

#include <cuda_runtime.h>

#include "kernels/backend.h"

constexpr unsigned usual_threads = 256;
constexpr unsigned most_block_threads = 1024;
constexpr uint32_t most_grid_rows = 65535;
constexpr size_t default_shared_bytes = 48 << 10; // static and dynamic together
constexpr size_t least_shared_bytes = 99 << 10; // that a card from sm_80 on lets a block opt in to
// For a kernel without static shared memory whose launches adapt to cuda_backend::shared_bytes.
constexpr size_t all_shared_bytes = SIZE_MAX;

struct kernel_limits {
    unsigned threads;
    size_t shared_bytes; // dynamic
};

template <typename Function>
struct cuda_kernel {
    Function function;
    kernel_limits limits;
};

struct kernel_listing {
    const void *function;
    const char *signature; // of a function that has the kernel as its first template argument
    kernel_limits limits;
    const kernel_listing *next;

    kernel_listing(const void *kernel, const char *text, kernel_limits most);
};

template <auto kernel>
const char *signature_with()
{
    return __PRETTY_FUNCTION__;
}

template <auto kernel, unsigned threads, size_t shared_bytes>
struct listed_kernel {
    static inline const kernel_listing listing{
        reinterpret_cast<const void *>(kernel), signature_with<kernel>(), {threads, shared_bytes}};
};

// The most threads a block, and the most dynamic shared memory, that its launches ask for.
template <auto kernel, unsigned threads = usual_threads, size_t shared_bytes = 0>
cuda_kernel<decltype(kernel)> kernel_of()
{
    static_assert(threads > 0 && threads <= most_block_threads);
    static_assert(shared_bytes <= least_shared_bytes || shared_bytes == all_shared_bytes);
    return {kernel, listed_kernel<kernel, threads, shared_bytes>::listing.limits};
}

// Checks every listed kernel against a card whose blocks can opt in to this much shared memory.
status_code cuda_kernels_open(size_t shared_limit, status *failure);
