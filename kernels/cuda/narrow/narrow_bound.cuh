// The bound of kernels/narrow.h as a matrix product.
//
// A row survives if its bound reaches the cutoff. Divided by the scales of the row and the vector,
// the bound's excess over the cutoff is m.k plus four products of a row's factor and a vector's:
//
//     1 x (rest - cutoff),    along x along,    error x error,    rest x 1
//
// One bfloat16 instruction sums those for 16 rows and 8 vectors, and never too low:
//
// 1. A row's error has its span and its step added, under the weights of narrow.cuh, and a vector's
//    is the largest of its three matching terms over the same weights. That bounds all three.
// 2. A factor is split into two bfloat16s, and a product into the three larger of its parts, which
//    is off by less than 3 x 2^-16 of its size. A fourth part adds 2^-14 of that size. The rest of
//    that covers the few roundings of the factors, and the cuts of the sum: see search_bound.cuh.
// 3. A factor that is too large becomes a NaN, which survives. One below `lowest_factor` is raised
//    to it; such factors are multiplied only by positive ones.
// 4. For a cosine, 1 is moved from the row's `along` into the vector's rest. Otherwise an offset
//    that all rows share would make two products large that cancel. And since a vector's step is
//    at most 3, the row's goes into its rest.
//
// Where a row is one chunk, |m.k| is below 2^21, and the sum starts from 1.5 x 2^23. Near there a
// float's bits count in ones, so the integer instructions add m.k straight onto them. A sum that is
// far from there stays on its side, since they saturate. Otherwise m.k starts the sum, as a float.
#pragma once

#include <cuda_bf16.h>

#include <cfloat>

#include "kernels/cuda/narrow/narrow_multiply.cuh"

constexpr float lowest_factor = -0x1p70F;
constexpr float fold_start = 0x1.8p23F + 64; // the cuts of the sum take less than that 64
constexpr int32_t fold_zero = 0x4b400000;    // the bits of 1.5 x 2^23
constexpr int32_t fold_reach = 1 << 21;

__device__ __forceinline__ uint32_t bfloat16_pair(float low, float high)
{
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return *reinterpret_cast<const uint32_t *>(&pair);
}

__device__ __forceinline__ float high_part(float factor)
{
    return __bfloat162float(__float2bfloat16_rn(factor));
}

// A lane's two words of the operands, for one factor.
__device__ __forceinline__ uint2 row_operands(float factor)
{
    const float high = high_part(factor);
    return {bfloat16_pair(high, factor - high), bfloat16_pair(high, fabsf(high))};
}

__device__ __forceinline__ uint2 vector_operands(float factor)
{
    const float high = high_part(factor);
    return {bfloat16_pair(high, high), bfloat16_pair(factor - high, fabsf(high) * 0x1p-14F)};
}

// Keeps a NaN.
__device__ __forceinline__ float not_too_low(float factor)
{
    return factor < lowest_factor ? lowest_factor : factor;
}

// Lane i of a quad multiplies factor i.
struct vector_factors {
    uint2 operands[quad_lanes];

    // A score with a boost is rounded once more, and may reach a cutoff from just below.
    __device__ static vector_factors of(const coded_vector &coded, float cutoff)
    {
        const float lowered = __fmaf_rd(fabsf(cutoff), -0x1p-22F, cutoff);
        const float rest = __fdiv_ru(__fsub_ru(coded.rest, lowered), coded.scale);
        return {{vector_operands(not_too_low(rest)), vector_operands(coded.along),
                 vector_operands(coded.error), vector_operands(1 / coded.scale)}};
    }

    // For a vector that takes no rows.
    __device__ static vector_factors closed()
    {
        return {{vector_operands(lowest_factor)}};
    }
};

// A row's terms, as 1 and 4 leave them.
struct joined_terms {
    float scale;
    float along;
    float error;
    float rest;

    __device__ __forceinline__ static joined_terms of(const search_pass &pass,
                                                      const narrow_pass &narrow, narrow_row row)
    {
        const narrow_terms terms =
            narrow_terms_of_row(row, narrow.centre, pass.measure, narrow.slack);
        const float error = fmaf(terms.span, span_weight, terms.error);
        if (pass.measure == METRIC_COSINE)
            return {terms.scale, terms.along - 1, error, fmaf(terms.step, 3, terms.rest)};
        return {terms.scale, terms.along, fmaf(terms.step, narrow.step_weight(), error),
                terms.rest};
    }

    // The bound of one row, whatever the cutoff. The scan's is no lower, where that matters.
    __device__ float bound(const coded_vector &vector, int32_t product) const
    {
        const double products = static_cast<double>(scale) * product +
                                static_cast<double>(along) * vector.along +
                                static_cast<double>(error) * vector.error;
        return fminf(__double2float_ru(products * vector.scale + rest + vector.rest), INFINITY);
    }
};

// The factors of a quad's four rows, as the instruction takes them, and the rows' scales.
struct tile_factors {
    uint4 operands[2];
    float4 scales;

    // Each lane brings its own row's.
    __device__ __forceinline__ static tile_factors of(joined_terms row)
    {
        // Only a cosine's row of zeros has a lower scale, and the vector's rest covers the change.
        const float scale = fmaxf(row.scale, 0x1p-70F);
        const float inverse = __frcp_rn(scale);
        float own[4] = {inverse, row.along * inverse, row.error * inverse,
                        not_too_low(row.rest * inverse)};
#pragma unroll
        for (unsigned trade = 0; trade < 4; trade++) { // which transposes them within the quad
            const unsigned bit = trade / 2 + 1;
            float &low = own[trade % 2 * (3 - bit)];
            float &high = own[trade % 2 * (3 - bit) + bit];
            const bool upper = threadIdx.x & bit;
            const float other = __shfl_xor_sync(all_lanes, upper ? low : high, bit);
            low = upper ? other : low;
            high = upper ? high : other;
        }
        const auto pair = [](uint2 a, uint2 b) { return uint4{a.x, b.x, a.y, b.y}; };
        return {{pair(row_operands(own[0]), row_operands(own[1])),
                 pair(row_operands(own[2]), row_operands(own[3]))},
                {of_quad_row(scale, 0), of_quad_row(scale, 1), of_quad_row(scale, 2),
                 of_quad_row(scale, 3)}};
    }

    // Leaves the bits of floats in `sums`: the four products, plus fold_start or what was there.
    template <bool folds, unsigned columns>
    __device__ __forceinline__ void add_to(code_products<columns> &sums,
                                           const vector_factors *panel) const
    {
#pragma unroll
        for (unsigned column = 0; column < columns; column++) {
            const uint2 b =
                reinterpret_cast<const uint2 *>(panel + 8 * column)[threadIdx.x % warp_lanes];
#pragma unroll
            for (unsigned half = 0; half < 2; half++) {
                float four[4];
#pragma unroll
                for (unsigned at = 0; at < 4; at++)
                    four[at] = folds ? fold_start : static_cast<float>(sums[half][column][at]);
                multiply<ROW_BFLOAT16>(four, operands[half], b.x, b.y);
#pragma unroll
                for (unsigned at = 0; at < 4; at++)
                    sums[half][column][at] = __float_as_int(four[at]);
            }
        }
    }
};

// Of a survivor, whose bits are at least those of no excess. It may be a NaN.
__device__ __forceinline__ float excess_of(int32_t bits, bool folded)
{
    if (!folded)
        return __int_as_float(bits);
    return bits < fold_zero + fold_reach ? static_cast<float>(bits - fold_zero) : INFINITY;
}
