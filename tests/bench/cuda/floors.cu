// The floors: one read, a plain gather and plain bags.
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "kernels/cuda/cuda.cuh"
#include "tests/bench/cuda/floors.h"

namespace
{

constexpr unsigned threads = 256;
constexpr unsigned row_lanes = FLOOR_ROW_BYTES / sizeof(uint4);
constexpr unsigned block_rows = threads / row_lanes;
constexpr unsigned in_flight = 4;

__device__ uint32_t read_sink;

// A block reads 16 KiB, four 16-byte loads a thread. Bound by memory bandwidth. The loads keep the
// default cache policy, since the harness also uses this kernel to push everything else out of L2.
__global__ void __launch_bounds__(threads) read_once(const uint4 *__restrict__ memory, size_t count)
{
    const size_t first = static_cast<size_t>(blockIdx.x) * threads * in_flight + threadIdx.x;
    uint4 loaded[in_flight];
#pragma unroll
    for (unsigned i = 0; i < in_flight; i++)
        loaded[i] = memory[min_u64(first + i * threads, count - 1)];
    uint32_t folded = 0;
#pragma unroll
    for (unsigned i = 0; i < in_flight; i++)
        folded ^= loaded[i].x ^ loaded[i].y ^ loaded[i].z ^ loaded[i].w;
    if (folded == 0x9e3779b9U) // Rare, but it keeps the compiler from dropping the loads.
        read_sink = folded;
}

// Half a warp copies a row, 16 bytes a lane, four rows in flight. Bound by memory bandwidth, or by
// address translation when the rows are in host memory.
__global__ void __launch_bounds__(threads) plain_gather(const floor_feature feature)
{
    const uint4 *rows = static_cast<const uint4 *>(feature.rows) + threadIdx.x % row_lanes;
    uint4 *out = static_cast<uint4 *>(feature.out) + threadIdx.x % row_lanes;
    const uint32_t first = blockIdx.x * block_rows * in_flight + threadIdx.x / row_lanes;
    int64_t ids[in_flight];
    uint4 loaded[in_flight];
#pragma unroll
    for (unsigned i = 0; i < in_flight; i++)
        ids[i] = __ldg(feature.ids + min(first + i * block_rows, feature.out_rows - 1));
#pragma unroll
    for (unsigned i = 0; i < in_flight; i++)
        loaded[i] = __ldg(rows + ids[i] * row_lanes);
#pragma unroll
    for (unsigned i = 0; i < in_flight; i++)
        if (first + i * block_rows < feature.out_rows)
            out[static_cast<size_t>(first + i * block_rows) * row_lanes] = loaded[i];
}

union halves {
    uint4 bits;
    __half2 pairs[4];
};

template <unsigned count>
__device__ void add_rows(const uint4 *rows, const int64_t *ids, float2 (&sums)[4])
{
    halves loaded[count];
#pragma unroll
    for (unsigned i = 0; i < count; i++)
        loaded[i].bits = __ldg(rows + __ldg(ids + i) * row_lanes);
#pragma unroll
    for (unsigned i = 0; i < count; i++) {
#pragma unroll
        for (unsigned pair = 0; pair < 4; pair++) {
            const float2 values = __half22float2(loaded[i].pairs[pair]);
            sums[pair].x += values.x;
            sums[pair].y += values.y;
        }
    }
}

struct feature_list {
    floor_feature features[FLOOR_FEATURES];
};

// Half a warp sums a bag, four rows in flight; blockIdx.y is the feature. Bound like the gather.
__global__ void __launch_bounds__(threads) plain_bags(const __grid_constant__ feature_list list)
{
    const floor_feature &feature = list.features[blockIdx.y];
    const size_t bag = blockIdx.x * block_rows + threadIdx.x / row_lanes;
    if (bag >= feature.out_rows)
        return;
    const uint4 *rows = static_cast<const uint4 *>(feature.rows) + threadIdx.x % row_lanes;
    const int64_t *ids = feature.ids + bag * feature.bag;
    float2 sums[4] = {};
    uint32_t done = 0;
    for (; done + in_flight <= feature.bag; done += in_flight)
        add_rows<in_flight>(rows, ids + done, sums);
    for (; done < feature.bag; done++)
        add_rows<1>(rows, ids + done, sums);
    halves pooled;
#pragma unroll
    for (unsigned pair = 0; pair < 4; pair++)
        pooled.pairs[pair] = __float22half2_rn(sums[pair]);
    static_cast<uint4 *>(feature.out)[bag * row_lanes + threadIdx.x % row_lanes] = pooled.bits;
}

// A lane's 8 codes of a float8 row, and the row's scale.
struct float8_chunk {
    uint2 codes;
    float scale;

    __device__ static float8_chunk load(const floor_feature &feature, int64_t id)
    {
        const uint2 *row = static_cast<const uint2 *>(feature.rows) + id * (row_lanes + 1);
        return {__ldg(row + threadIdx.x % row_lanes),
                __ldg(reinterpret_cast<const float *>(row + row_lanes))};
    }

    // By the card's own instruction, where it has one.
    __device__ void add_to(float2 (&sums)[4]) const
    {
#pragma unroll
        for (unsigned pair = 0; pair < 4; pair++) {
            const auto two =
                static_cast<__nv_fp8x2_storage_t>((pair < 2 ? codes.x : codes.y) >> pair % 2 * 16);
            const float2 values = __half22float2(__nv_cvt_fp8x2_to_halfraw2(two, __NV_E4M3));
            sums[pair] = {fmaf(values.x, scale, sums[pair].x), fmaf(values.y, scale, sums[pair].y)};
        }
    }
};

__device__ void store_sums(const floor_feature &feature, size_t row, const float2 (&sums)[4])
{
    halves narrow;
#pragma unroll
    for (unsigned pair = 0; pair < 4; pair++)
        narrow.pairs[pair] = __float22half2_rn(sums[pair]);
    static_cast<uint4 *>(feature.out)[row * row_lanes + threadIdx.x % row_lanes] = narrow.bits;
}

// These two map their lanes as the plain gather and the plain bags do, at 8 bytes a lane.
__global__ void __launch_bounds__(threads) float8_gather(const floor_feature feature)
{
    const uint32_t first = blockIdx.x * block_rows * in_flight + threadIdx.x / row_lanes;
    float8_chunk loaded[in_flight];
#pragma unroll
    for (unsigned i = 0; i < in_flight; i++)
        loaded[i] = float8_chunk::load(
            feature, __ldg(feature.ids + min(first + i * block_rows, feature.out_rows - 1)));
#pragma unroll
    for (unsigned i = 0; i < in_flight; i++) {
        float2 values[4] = {};
        loaded[i].add_to(values);
        if (first + i * block_rows < feature.out_rows)
            store_sums(feature, first + i * block_rows, values);
    }
}

// A bag is a multiple of 8 ids.
__global__ void __launch_bounds__(threads) float8_bags(const floor_feature feature)
{
    const size_t bag = blockIdx.x * block_rows + threadIdx.x / row_lanes;
    if (bag >= feature.out_rows)
        return;
    float2 sums[4] = {};
    for (uint32_t done = 0; done < feature.bag; done += 2 * in_flight) {
        float8_chunk loaded[2 * in_flight];
#pragma unroll
        for (unsigned i = 0; i < 2 * in_flight; i++)
            loaded[i] =
                float8_chunk::load(feature, __ldg(feature.ids + bag * feature.bag + done + i));
#pragma unroll
        for (const float8_chunk &chunk : loaded)
            chunk.add_to(sums);
    }
    store_sums(feature, bag, sums);
}

} // namespace

void cuda_floor_read(stream *on, const void *memory, size_t bytes)
{
    const size_t count = bytes / sizeof(uint4);
    cuda_launch(cuda_stream_of(on), kernel_of<read_once, threads>(),
                shape_for(divide_up(count, in_flight), threads), static_cast<const uint4 *>(memory),
                count);
}

void cuda_floor_gather(stream *on, const floor_feature *feature)
{
    const uint64_t lanes = divide_up(feature->out_rows, in_flight) * row_lanes;
    cuda_launch(cuda_stream_of(on),
                feature->float8 ? kernel_of<float8_gather, threads>()
                                : kernel_of<plain_gather, threads>(),
                shape_for(lanes, threads), *feature);
}

void cuda_floor_bags(stream *on, const floor_feature *features, uint32_t count)
{
    feature_list list = {};
    for (uint32_t i = 0; i < count; i++)
        list.features[i] = features[i];
    launch_shape shape = shape_for(static_cast<uint64_t>(features->out_rows) * row_lanes, threads);
    shape.blocks.y = count;
    if (features->float8)
        cuda_launch(cuda_stream_of(on), kernel_of<float8_bags, threads>(), shape, *features);
    else
        cuda_launch(cuda_stream_of(on), kernel_of<plain_bags, threads>(), shape, list);
}

uint64_t cuda_bench_bytes_used(void)
{
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    return cudaMemGetInfo(&free_bytes, &total_bytes) == cudaSuccess ? total_bytes - free_bytes : 0;
}
