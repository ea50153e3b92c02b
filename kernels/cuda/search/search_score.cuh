// The exact score of one row, by a team of eight lanes. Every score that is not a product comes
// from here, so its bits depend on the row and the query alone, and not on the way it was found.
#pragma once

#include <cuda_fp16.h>

#include "kernels/cuda/search/search.cuh"

constexpr unsigned team_lanes = 8;
constexpr unsigned run_elements = 8; // a lane takes this many adjacent elements at a time

__device__ inline unsigned team_mask()
{
    return 0xffU << (threadIdx.x % warp_lanes / team_lanes * team_lanes);
}

__device__ inline bool leads_team()
{
    return threadIdx.x % team_lanes == 0;
}

template <typename Real>
struct score_sums {
    Real score;  // the dot product, or the squared distance
    Real square; // of the row

    __device__ __forceinline__ void add(Real element, Real query, bool distance)
    {
        const Real difference = element - query;
        score = fma(distance ? difference : element, distance ? difference : query, score);
        square = fma(element, element, square);
    }

    __device__ __forceinline__ score_sums over_team()
    {
#pragma unroll
        for (unsigned step = 1; step < team_lanes; step *= 2) {
            score += __shfl_xor_sync(team_mask(), score, step);
            square += __shfl_xor_sync(team_mask(), square, step);
        }
        return *this;
    }
};

// The element in the low bits of `bits`.
__device__ __forceinline__ float element_value(row_type type, uint32_t bits, row_scale scale)
{
    static_assert(ROW_TYPE_COUNT == 5, "a row type needs a branch");
    if (type == ROW_FLOAT32)
        return __uint_as_float(bits);
    if (type == ROW_FLOAT16)
        return __half2float(__ushort_as_half(static_cast<uint16_t>(bits)));
    if (type == ROW_BFLOAT16)
        return __uint_as_float(bits << 16);
    const uint32_t code = bits & (type == ROW_INT8 ? 0xffU : 0xfU);
    return fmaf(static_cast<float>(code), scale.scale, scale.bias);
}

struct score_operands {
    row_format format;
    const uint8_t *row;
    const float *vector;
    row_scale scale;
    bool distance;

    // For a dim that is a whole number of runs, which makes every run aligned.
    template <row_type type>
    __device__ __forceinline__ score_sums<float> sum_runs() const
    {
        constexpr unsigned bits = row_element_bits(type);
        struct alignas(bits >= 16 ? 16 : bits) run {
            uint32_t words[bits / 4];
        };
        struct alignas(16) vector_run {
            float values[run_elements];
        };
        const uint32_t runs = format.dim / run_elements;
        score_sums<float> sums = {};
#pragma unroll 4
        for (uint32_t at = threadIdx.x % team_lanes; at < runs; at += team_lanes) {
            const run elements = SPAN(reinterpret_cast<const run *>(row), at, runs);
            const vector_run query = SPAN(reinterpret_cast<const vector_run *>(vector), at, runs);
#pragma unroll
            for (unsigned i = 0; i < run_elements; i++)
                sums.add(element_value(type, elements.words[i * bits / 32] >> i * bits % 32, scale),
                         query.values[i], distance);
        }
        return sums;
    }

    template <typename Real>
    __device__ __forceinline__ score_sums<Real> sum_elements() const
    {
        const uint32_t bits = row_element_bits(format.type);
        score_sums<Real> sums = {};
#pragma unroll 4
        for (uint32_t at = threadIdx.x % team_lanes; at < format.dim; at += team_lanes) {
            // The aligned word around an element is readable, as rows are up to a multiple of 16.
            const auto address =
                reinterpret_cast<uintptr_t>(&SPAN(row, at * bits / 8, format.stride));
            const uint32_t word = *reinterpret_cast<const uint32_t *>(address - address % 4);
            const uint32_t shift = address % 4 * 8 + at * bits % 8;
            sums.add(element_value(format.type, word >> shift, scale), vector[at], distance);
        }
        return sums;
    }

    __device__ __forceinline__ score_sums<float> sum() const
    {
        if (format.dim % run_elements != 0)
            return sum_elements<float>();
        switch (format.type) {
        case ROW_FLOAT32:
            return sum_runs<ROW_FLOAT32>();
        case ROW_BFLOAT16:
            return sum_runs<ROW_BFLOAT16>();
        case ROW_INT8:
            return sum_runs<ROW_INT8>();
        case ROW_INT4:
            return sum_runs<ROW_INT4>();
        default:
            static_assert(ROW_TYPE_COUNT == 5, "float16 is the only row type without a case");
            return sum_runs<ROW_FLOAT16>();
        }
    }
};

// The whole team calls it with the same arguments, and every lane gets the score.
__device__ __forceinline__ float exact_score(const search_pass &pass, uint32_t query, uint32_t row)
{
    score_operands operands = {
        pass.format, pass.row_at(row),
        SPAN_ROW(pass.vectors, query, pass.query_count, pass.vector_stride()), row_scale{1, 0},
        pass.measure == METRIC_L2};
    if (row_is_quantised(pass.format.type))
        operands.scale = reinterpret_cast<const row_scale *>(operands.row + pass.format.stride)[-1];
    const score_sums<float> sums = operands.sum().over_team();
    if (pass.measure != METRIC_COSINE)
        return sums.score;

    const double norm = SPAN(pass.terms, query, pass.query_count).norm;
    if (sums.square > 0x1p-60F && sums.square < 0x1p60F && norm > 0x1p-30 && norm < 0x1p30)
        return cosine_clamp(sums.score / (sqrtf(sums.square) * static_cast<float>(norm)));
    // A cosine is finite even where float32 cannot hold the squares.
    const score_sums<double> wide = operands.sum_elements<double>().over_team();
    if (wide.square == 0 || norm == 0)
        return 0;
    return cosine_clamp(static_cast<float>(wide.score / (sqrt(wide.square) * norm)));
}

__device__ __forceinline__ uint64_t exact_key(const search_pass &pass, uint32_t query, uint32_t row)
{
    return rank_key(exact_score(pass, query, row), row, pass.largest());
}
