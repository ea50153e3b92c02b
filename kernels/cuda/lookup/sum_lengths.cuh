// A block scans a part, a tile at a time. A usual batch is one tile, so the launch is the cost.
#pragma once

#include <cub/block/block_scan.cuh>

#include "kernels/cuda/cuda.cuh"
#include "kernels/locate.h"

constexpr unsigned scan_threads = 256;
constexpr unsigned thread_bags = 8;

__device__ __forceinline__ void sum_part(const length_sums &job, uint64_t part)
{
    using block_scan = cub::BlockScan<uint64_t, scan_threads>;
    __shared__ block_scan::TempStorage scratch;
    const uint64_t bags = job.lengths.count / job.parts;
    uint32_t *offsets = SPAN_ROW(job.offsets, part, job.parts, bags + 1);
    uint64_t total = 0;
    for (uint64_t tile = 0; tile < bags; tile += scan_threads * thread_bags) {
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
