// A block scans each part, a tile at a time. A usual batch is one tile, so the launch is the cost.
#include <cub/block/block_scan.cuh>

#include "kernels/cuda/cuda.cuh"
#include "kernels/locate.h"

namespace
{

constexpr unsigned threads = 256;
constexpr unsigned thread_bags = 8;

__global__ void __launch_bounds__(threads) sum_part(length_sums job)
{
    using block_scan = cub::BlockScan<uint64_t, threads>;
    __shared__ block_scan::TempStorage scratch;
    const uint64_t part = blockIdx.x;
    const uint64_t bags = job.lengths.count / job.parts;
    uint32_t *offsets = SPAN_ROW(job.offsets, part, job.parts, bags + 1);
    uint64_t total = 0;
    for (uint64_t tile = 0; tile < bags; tile += threads * thread_bags) {
        const uint64_t first = tile + threadIdx.x * thread_bags;
        uint64_t lengths[thread_bags];
        uint64_t ends[thread_bags];
        uint64_t tile_total;
        for (unsigned i = 0; i < thread_bags; i++)
            lengths[i] = first + i < bags
                             ? length_counted(integers_at(job.lengths, part * bags + first + i))
                             : 0;
        block_scan(scratch).InclusiveSum(lengths, ends, tile_total);
        for (unsigned i = 0; i < thread_bags; i++)
            if (first + i < bags)
                SPAN(offsets, first + i + 1, bags + 1) = static_cast<uint32_t>(total + ends[i]);
        total += tile_total;
        __syncthreads(); // before the next tile uses the scratch
    }
    if (threadIdx.x == 0) {
        SPAN(offsets, 0, bags + 1) = 0;
        SPAN(job.totals, part, job.parts) = total;
    }
}

} // namespace

void cuda_sum_lengths(stream *on, const length_sums *job)
{
    cuda_launch(cuda_stream_of(on), kernel_of<sum_part, threads>(), {dim3(job->parts), threads},
                *job);
}
