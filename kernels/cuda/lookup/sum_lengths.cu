// The offsets of a jagged batch, with a block for each part.
#include "kernels/cuda/lookup/sum_lengths.cuh"

namespace
{

__global__ void __launch_bounds__(scan_threads) sum_parts(length_sums job)
{
    sum_part(job, blockIdx.x);
}

} // namespace

void cuda_sum_lengths(stream *on, const length_sums *job)
{
    cuda_launch(cuda_stream_of(on), kernel_of<sum_parts, scan_threads>(),
                {dim3(job->parts), scan_threads}, *job);
}
