// The scan's test where the product is not the score: an upper bound on a row's exact score.
//
// Scores are compared as ordered scores, which rise with them. For a query q whose operand is p,
// about gain * q, and a row x of dim d:
//
//     dot      gain * q.x
//     cosine   gain * q.x / |x|
//     l2       gain * (2 q.x - |x|^2), which is gain * (|q|^2 - distance)
//
// The bound is  factor * product + bias * sum + margin * length + offset * unit.  Why it holds:
//
// 1. Operands. tf32 cuts 2^-10 off a row's elements and rounds the query's by 2^-11. Against codes,
//    which are exact, the query is rounded to float16, by 2^-11. By Cauchy-Schwarz p.x is within
//    operand_error * |x| * length of gain * q.x. Against 16-bit rows it is within r |x|, where
//    r = |p - gain * q| is measured. There length grows by a little over r / sum_error, which adds
//    more than r |x| to the bound, and nothing for a query that the row type holds.
// 2. Sums. A tensor core multiplies exactly, aligns a block of at least 4 products and the running
//    sum to the largest of them, and cuts each, and the result, to at least 24 bits. That is under
//    1.5 (d + 16) 2^-23 of the sum of the terms' sizes, which is at most reach * length. Reach is
//    |x|, or |scale| |codes| + |bias| sqrt(d) for a quantised row. The same goes for |x|^2, against
//    reach^2. This takes at most 3/4 of sum_error = (d + 64) 2^-22.
// 3. The exact score is itself rounded, fewer than d / 8 + 8 times by 2^-24 of |q| |x|, or of
//    2 (|q|^2 + |x|^2) for l2: 1/8 of sum_error at most. The last 1/8 is over 32 roundings, for
//    the few operations here. For l2, the share of |q|^2 is taken off the cutoff.
// 4. Small values. A subnormal float16 is aligned as if it were 2^-14, so reach and length grow by
//    2^-14 sqrt(d). In the other types, growing them by 2^-45 covers all that can underflow.
// 5. Cosine divides by a norm whose square is off by a fraction f <= sum_error * reach^2 / |x|^2.
//    For f <= 1/4 that moves the ordered score by less than f * length.
// 6. With reach and |q| up to 2^36 nothing overflows. Beyond that, for an infinity or a NaN, and
//    where 5 does not hold, margin or length is infinite. Both are always positive, so the bound is
//    +inf or NaN, and either passes: the test is the sign bit, and the GPU's NaN is positive.
// 7. A boost b joins the row's offset, and so counts in the score's unit. Adding it rounds the
// score
//    once more, and the test a few times, by 2^-24 of b or the cutoff. Each gives way by 2^-20.
// 8. A pass over float32 rows may have a centre c. A distance is the same from any origin, so c is
//    taken off q and x. That rounds each element once, for about 4 of the spare roundings of 3.
//    For a cosine p = q / |q| - c, the unit is 1, and c.x / |x|, summed in float32, joins the
//    offset. Only 1 and 2 then go by |p|. What 3 and 5 take, and that sum, is below sum_error + f,
//    where f <= 4 sum_error; length grows by the share of the margin that covers this.
#pragma once

#include <cfloat>

#include "kernels/cuda/search/search.cuh"

constexpr float trusted_norm = 0x1p36F;
constexpr float underflow_norm = 0x1p-45F;
constexpr float boost_slack = 0x1p-20F;

// Off by up to 2^-22. It only scales margins, which have far more to spare.
__device__ inline float rough_root(float square)
{
    float root;
    asm("sqrt.approx.f32 %0, %1;" : "=f"(root) : "f"(square));
    return root;
}

// What a row adds to the bound.
struct row_terms {
    float factor;
    float bias;
    float margin;
    float offset;
};

// What the scan has measured of a row.
struct row_size {
    float square; // |x|^2
    float reach;
    bool is_zero;
    row_scale scale; // {1, 0} unless quantised
};

// The constants of the bound, the same for a whole table.
struct bound_constants {
    float sum_error;
    float operand_error;
    float root_dim;

    __host__ __device__ static bound_constants of(row_format format)
    {
        static_assert(ROW_TYPE_COUNT == 6, "a row type needs the error of its operands");
        const float operand_error = format.type == ROW_FLOAT32      ? 0x1.84p-10F
                                    : row_is_quantised(format.type) ? 0x1.04p-11F
                                                                    : 0.0F;
        const auto dim = static_cast<float>(format.dim);
        return {(dim + 64) * 0x1p-22F, operand_error, sqrtf(dim)};
    }

    __device__ float subnormal_norm() const
    {
        return 0x1p-14F * root_dim;
    }
};

// `lean` is 1 for the upper bound. A negative one gives an estimate that errs on the low side.
__device__ inline row_terms row_terms_of(row_size size, metric measure, bound_constants constants,
                                         float lean)
{
    const float square_error = constants.sum_error * size.reach * size.reach;
    float margin = constants.sum_error * size.reach;
    if (constants.operand_error > 0)
        margin += constants.operand_error * rough_root(size.square + square_error);
    bool trusted = size.reach <= trusted_norm;
    float factor = 1;
    float offset = 0;
    if (measure == METRIC_L2) {
        factor = 2;
        margin *= 2;
        offset = lean * square_error - size.square;
    } else if (measure == METRIC_COSINE && size.is_zero) {
        factor = 0;
        margin = constants.sum_error;
    } else if (measure == METRIC_COSINE) {
        factor = rsqrtf(size.square);
        margin = (margin + square_error * factor) * factor;
        trusted = trusted && 4 * square_error <= size.square && size.reach > 2 * underflow_norm;
    }
    return {factor * size.scale.scale, factor * size.scale.bias,
            lean * (trusted ? margin : INFINITY), offset};
}

// The ordered score that a row needs for the key `cutoff`. Never +inf, which marks a query that
// takes no rows.
__device__ inline float ordered_score_of_cutoff(uint64_t cutoff, const query_terms &terms,
                                                bound_constants constants, bool has_boost)
{
    const float shift = terms.shift * (1 - constants.sum_error);
    float score = rank_key_score(cutoff, true);
    if (has_boost) {
        score = fminf(score, FLT_MAX);
        score -= boost_slack * fabsf(score);
    }
    return fminf(fmaf(terms.unit, score, shift), FLT_MAX);
}

// What a boost adds to a row's offset.
__device__ inline float offset_of_boost(float boost, metric measure, float lean)
{
    return fmaf(2 * lean * boost_slack, fabsf(boost), measure == METRIC_L2 ? -boost : boost);
}

// The way back, again on the low side.
__device__ inline uint64_t cutoff_of_ordered_score(float ordered_score, const query_terms &terms,
                                                   bound_constants constants)
{
    const float shift = terms.shift * (1 + constants.sum_error / 2);
    return uint64_t{score_key((ordered_score - shift) / terms.unit, true)} << 32;
}
