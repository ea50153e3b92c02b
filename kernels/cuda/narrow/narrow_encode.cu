// Makes the rows of a narrow copy, as kernels/narrow.h describes them.
#include <algorithm>
#include <cstring>

#include "kernels/cuda/search/search_score.cuh"
#include "kernels/narrow_notes.h"
#include "protocol/limits.h"

namespace
{

constexpr unsigned encode_threads = 256;
constexpr size_t encode_shared_bytes = LIMIT_DIM * sizeof(float);

__device__ double warp_total(double own)
{
    for (unsigned step = 1; step < warp_lanes; step *= 2)
        own += __shfl_xor_sync(all_lanes, own, step);
    return own;
}

// Of values that are not negative, whose bits then rise with them.
__device__ float warp_largest(float own)
{
    return __uint_as_float(__reduce_max_sync(all_lanes, __float_as_uint(fabsf(own))));
}

// One warp's work on a row. Its values lie in shared memory, with zeros up to whole words.
struct row_encoder {
    const narrow_copy &copy;
    float *values;
    const uint32_t columns = narrow_columns(copy.format);
    const unsigned lane = threadIdx.x % warp_lanes;

    __device__ void load(row_format format, const uint8_t *row) const
    {
        const uint32_t bits = row_element_bits(format.type);
        row_scale scale = {1, 0};
        if (row_is_quantised(format.type))
            scale = reinterpret_cast<const row_scale *>(row + format.stride)[-1];
#pragma unroll 4
        for (uint32_t at = lane; at < columns; at += warp_lanes) {
            const uint8_t *from = &SPAN(row, min(at, format.dim - 1) * bits / 8, format.stride);
            const uint32_t element = bits == 32   ? *reinterpret_cast<const uint32_t *>(from)
                                     : bits == 16 ? *reinterpret_cast<const uint16_t *>(from)
                                                  : *from >> at * bits % 8;
            SPAN(values, at, columns) =
                at < format.dim ? element_value(format.type, element, scale) : 0;
        }
    }

    // Leaves what lies across the axis in the place of the values. False for a row without a bound.
    __device__ bool take_apart(narrow_split &split) const
    {
        double along = 0;
        double square = 0;
        for (uint32_t at = lane; at < columns; at += warp_lanes) {
            along += copy.axis[at] * values[at];
            square += static_cast<double>(values[at]) * values[at];
        }
        along = warp_total(along);
        const double norm = sqrt(warp_total(square));
        const bool bounded = norm <= NARROW_LONGEST;
        float highest = 0;
        float lowest = 0;
        square = 0;
        for (uint32_t at = lane; at < columns; at += warp_lanes) {
            const float value =
                bounded ? static_cast<float>(values[at] - along * copy.axis[at]) : 0;
            values[at] = value;
            square += static_cast<double>(value) * value;
            highest = fmaxf(highest, value);
            lowest = fminf(lowest, value);
        }
        split = {bounded ? norm : 0, bounded ? along - copy.centre : 0, sqrt(warp_total(square)),
                 warp_largest(highest), -warp_largest(lowest)};
        return bounded;
    }

    // Returns the norm of what the codes lose. A code times a bfloat16 is exact.
    __device__ double quantise(float scale, uint32_t *words) const
    {
        const uint32_t bits = copy.format.bits;
        const int32_t half = 1 << (bits - 1);
        const float inverse = 1 / scale;
        double square = 0;
        for (uint32_t first = 0; first < columns; first += warp_lanes) {
            const uint32_t at = first + lane;
            const float value = at < columns ? values[at] : 0;
            const int32_t code = narrow_code_of(value, inverse, half);
            const float lost = value - static_cast<float>(code - half) * scale;
            square += static_cast<double>(lost) * lost;
            uint32_t word = static_cast<uint32_t>(code) << (at % 4 * 8 + (bits == 4 ? at & 4 : 0));
            for (unsigned step = 1; step < 32 / bits; step *= 2)
                word |= __shfl_xor_sync(all_lanes, word, step);
            if (at < columns && at * bits % 32 == 0)
                words[at * bits / 32 * NARROW_TILE_ROWS] = word;
        }
        return sqrt(warp_total(square));
    }
};

// A warp a row, which it reads once. Bound by its sums in float64, or by the way to host memory.
__global__ void __launch_bounds__(encode_threads)
    encode_rows(const __grid_constant__ narrow_job job)
{
    extern __shared__ float memory[];
    const unsigned warp = threadIdx.x / warp_lanes;
    const uint64_t at = uint64_t{blockIdx.x} * (blockDim.x / warp_lanes) + warp;
    if (at >= job.count)
        return;
    const uint64_t number = job.numbers ? SPAN(job.numbers, at, job.count) : job.first + at;
    if (number >= job.copy.row_count)
        return;
    const row_encoder encoder = {job.copy, memory + warp * narrow_columns(job.copy.format)};
    encoder.load(job.format, narrow_true_row(&job, at, number));
    narrow_split split;
    const bool bounded = encoder.take_apart(split);
    const float scale = narrow_scale_for(job.copy.format, &split);
    const double error = encoder.quantise(scale, narrow_words_of(&job.copy, number));
    if (encoder.lane == 0)
        narrow_note(&job.copy, number, &split, scale, bounded ? error : INFINITY);
}

void encode(cuda_stream *on, const narrow_job &job)
{
    const size_t row_bytes = narrow_columns(job.copy.format) * sizeof(float);
    const auto warps = static_cast<unsigned>(
        std::min<size_t>(encode_shared_bytes / row_bytes, encode_threads / warp_lanes));
    cuda_launch(
        on, kernel_of<encode_rows, encode_threads, encode_shared_bytes>(),
        {static_cast<unsigned>(divide_up(job.count, warps)), warps * warp_lanes, warps * row_bytes},
        job);
    cuda_wait(on);
}

} // namespace

// The numbers go by way of the stream's pinned memory, a part at a time.
void cuda_narrow_rows(stream *opaque, const narrow_job *job)
{
    cuda_stream *on = cuda_stream_of(opaque);
    const uint64_t most = job->numbers ? staging_bytes / sizeof *job->numbers : 1 << 30;
    for (uint64_t done = 0; done < job->count; done += most) {
        narrow_job part = *job;
        part.first += done;
        part.count = min_u64(job->count - done, most);
        if (job->rows_are_listed)
            part.rows += done * job->format.stride;
        if (job->numbers)
            part.numbers = static_cast<const uint64_t *>(
                memcpy(on->staging, job->numbers + done, part.count * sizeof *job->numbers));
        encode(on, part);
    }
}
