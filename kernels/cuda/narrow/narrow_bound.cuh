// The bound of kernels/narrow.h as a matrix product.
//
// A row survives if its bound reaches the cutoff. Divided by the scales of the row and the vector,
// the bound's excess over the cutoff is m.k plus products of a row's factor and a vector's:
//
//     1 x (rest - cutoff),    along x along,    rest x 1,    and the margins: error, span and step
//
// One bfloat16 instruction sums those for 16 rows and 8 vectors, and never too low:
//
// 1. The margins' factors are not negative, and are rounded up, with 2^-14 of their size to spare.
//    A row's step over its scale is the same for all rows, and is part of the vector's factor.
// 2. Any other factor is split into two bfloat16s, and a product into the three larger of its
// parts,
//    which is off by less than 3 x 2^-16 of its size. A fourth part adds 2^-14 of that size. What
//    is to spare covers the few roundings of the factors, and the cuts of the sum
//    (search_bound.cuh).
// 3. A factor that is too large becomes a NaN, which survives. One below `lowest_factor` is raised
//    to it; such factors are multiplied only by positive ones.
// 4. For a cosine, 1 is moved from the row's `along` into the vector's rest. Otherwise an offset
//    that all rows share would make two products large that cancel.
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

// Of two margins, of which an infinity or a NaN comes only with a rest that is one too.
__device__ __forceinline__ uint32_t margin_pair(float low, float high)
{
    const auto raised = [](float margin) {
        return __float_as_uint(margin * (1 + 0x1p-14F)) + UINT16_MAX;
    };
    return __byte_perm(raised(low), raised(high), 0x7632);
}

__device__ __forceinline__ uint2 vector_operands(float factor)
{
    const float high = high_part(factor);
    return {bfloat16_pair(high, high), bfloat16_pair(factor - high, fabsf(high) * 0x1p-14F)};
}

// Lane i of a quad multiplies factor i, and the last lane the margins.
__device__ __forceinline__ uint2 row_operands(uint32_t factor)
{
    constexpr uint32_t bfloat16_one = 0x3f80;
    const bool has_margins = threadIdx.x % quad_lanes == quad_lanes - 1;
    const float high = high_part(__uint_as_float(factor));
    return {has_margins ? factor : bfloat16_pair(high, __uint_as_float(factor) - high),
            has_margins ? bfloat16_one : bfloat16_pair(high, fabsf(high))};
}

// Keeps a NaN.
__device__ __forceinline__ float not_too_low(float factor)
{
    return factor < lowest_factor ? lowest_factor : factor;
}

struct vector_factors {
    uint2 operands[quad_lanes];

    // A score with a boost is rounded once more, and may reach a cutoff from just below.
    __device__ static vector_factors of(const coded_vector &coded, float cutoff)
    {
        const float lowered = __fmaf_rd(fabsf(cutoff), -0x1p-22F, cutoff);
        const float rest = __fdiv_ru(__fsub_ru(coded.rest, lowered), coded.scale);
        return {{vector_operands(not_too_low(rest)),
                 vector_operands(coded.along),
                 vector_operands(1 / coded.scale),
                 {margin_pair(coded.error, coded.span), margin_pair(coded.step, 0)}}};
    }

    // For a vector that takes no rows.
    __device__ static vector_factors closed()
    {
        return {{vector_operands(lowest_factor)}};
    }
};

__device__ __forceinline__ narrow_terms row_terms_for(const search_pass &pass,
                                                      const narrow_pass &narrow, narrow_row row)
{
    narrow_terms terms = narrow_terms_of_row(row, narrow.centre, pass.measure, narrow.slack);
    terms.along -= pass.measure == METRIC_COSINE ? 1 : 0;
    return terms;
}

// The bound of one row, whatever the cutoff. The scan's is no lower, where that matters.
__device__ inline float bound_of(narrow_terms row, const coded_vector &vector, int32_t product)
{
    const auto times = [](double a, double b) { return a * b; };
    const double products = times(row.scale, static_cast<double>(product) + vector.step) +
                            times(row.along, vector.along) + times(row.error, vector.error) +
                            times(row.span, vector.span);
    return fminf(__double2float_ru(products * vector.scale + row.rest + vector.rest), INFINITY);
}

// The factors of a quad's four rows, as the instruction takes them, and the rows' scales.
struct tile_factors {
    uint4 operands[2];
    float4 scales;

    // Each lane brings its own row's.
    __device__ __forceinline__ static tile_factors of(narrow_terms row)
    {
        // Only a cosine's row of zeros has a lower scale, and the vector's rest covers the change.
        const float scale = fmaxf(row.scale, 0x1p-70F);
        const float inverse = __fdividef(1, scale);
        uint32_t own[4] = {__float_as_uint(inverse), __float_as_uint(row.along * inverse),
                           __float_as_uint(not_too_low(row.rest * inverse)),
                           margin_pair(row.error * inverse, row.span * inverse)};
#pragma unroll
        for (unsigned trade = 0; trade < 4; trade++) { // which transposes them within the quad
            const unsigned bit = trade / 2 + 1;
            uint32_t &low = own[trade % 2 * (3 - bit)];
            uint32_t &high = own[trade % 2 * (3 - bit) + bit];
            const bool upper = threadIdx.x & bit;
            const uint32_t other = __shfl_xor_sync(all_lanes, upper ? low : high, bit);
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
