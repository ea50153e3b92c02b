#include "tests/bench/cuda/cub_select.h"

#if HOTROW_HAS_CCCL
#include <cub/device/device_topk.cuh>
#include <cuda/iterator>
#include <cuda/stream>

#include "kernels/cuda/cuda.cuh"

void cuda_cub_select(stream *opaque, const select_job *job, size_t *scratch_bytes)
{
    namespace execution = cuda::execution;
    cuda_stream *on = cuda_stream_of(opaque);
    const auto environment = cuda::std::execution::env{
        cuda::stream_ref{on->handle}, execution::require(execution::determinism::not_guaranteed,
                                                         execution::output_ordering::unsorted)};
    cuda_check(on, cub::DeviceTopK::MaxPairs(
                       job->scratch, *scratch_bytes, static_cast<const float *>(job->scores),
                       job->values, cuda::counting_iterator<uint32_t>(0),
                       reinterpret_cast<uint32_t *>(job->indices),
                       static_cast<uint32_t>(job->length), job->k, environment));
}
#endif
