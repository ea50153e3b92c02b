// The score of one row: exact, by a team of eight lanes, or the tensor cores' product. Every score
// that the scan does not give comes from here, so its bits depend on the row and the vector alone,
// and not on the way it was found.
#pragma once

#include <cuda_fp16.h>

#include "kernels/cuda/search/scan/search_tile.cuh"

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
    static_assert(ROW_TYPE_COUNT == 6, "a row type needs a branch");
    if (type == ROW_FLOAT32)
        return __uint_as_float(bits);
    if (type == ROW_FLOAT16)
        return __half2float(__ushort_as_half(static_cast<uint16_t>(bits)));
    if (type == ROW_BFLOAT16)
        return __uint_as_float(bits << 16);
    if (type == ROW_FLOAT8)
        return fmaf(float8_value(bits, 0), scale.scale, scale.bias);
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
        case ROW_FLOAT8:
            return sum_runs<ROW_FLOAT8>();
        case ROW_INT4:
            return sum_runs<ROW_INT4>();
        default:
            static_assert(ROW_TYPE_COUNT == 6, "float16 is the only row type without a case");
            return sum_runs<ROW_FLOAT16>();
        }
    }
};

// The whole team calls it with the same arguments, and every lane gets the score.
__device__ __forceinline__ float exact_score(const search_pass &pass, uint32_t vector, uint32_t row)
{
    score_operands operands = {
        pass.format, pass.row_at(row),
        SPAN_ROW(pass.vectors, vector, pass.vector_count, pass.vector_stride()), row_scale{1, 0},
        pass.measure == METRIC_L2};
    if (row_is_quantised(pass.format.type))
        operands.scale = reinterpret_cast<const row_scale *>(operands.row + pass.format.stride)[-1];
    const score_sums<float> sums = operands.sum().over_team();
    if (pass.measure != METRIC_COSINE)
        return sums.score;

    const double norm = pass.terms_of(vector).norm;
    if (sums.square > 0x1p-60F && sums.square < 0x1p60F && norm > 0x1p-30 && norm < 0x1p30)
        return cosine_clamp(sums.score / (sqrtf(sums.square) * static_cast<float>(norm)));
    // A cosine is finite even where float32 cannot hold the squares.
    const score_sums<double> wide = operands.sum_elements<double>().over_team();
    if (wide.square == 0 || norm == 0)
        return 0;
    return cosine_clamp(static_cast<float>(wide.score / (sqrt(wide.square) * norm)));
}

// The product of each lane's own row with one vector, which stands in all 8 places of a column.
template <row_type type>
__device__ float own_product(const search_pass &pass, row_access access, uint32_t vector,
                             uint32_t row)
{
    const operand_layout layout = pass.layout();
    const uint32_t place = vector % layout.panel_queries;
    const uint32_t pair_vectors = layout.panel_queries / 8 * warp_lanes;
    const uint4 *column = pass.operands + vector / layout.panel_queries * layout.panel_vectors() +
                          place / 8 * warp_lanes;
    const unsigned quad_lane = threadIdx.x % quad_lanes;
    panel_products<1> sums;
    clear_products(sums);
    for (uint32_t at = 0; at < layout.chunks; at++) {
        tile_chunk<type> chunk;
        chunk.load(pass, access, row, at);
        add_products<type>(sums, chunk.fragments(), [&](unsigned pair, unsigned) {
            return stored_operands(column + (at * chunk_pairs + pair) * pair_vectors,
                                   place % 8 * quad_lanes + quad_lane);
        });
    }
    const float upper = quad_lane % 2 ? sums[0][0][2] : sums[0][0][0];
    const float lower = quad_lane % 2 ? sums[1][0][2] : sums[1][0][0];
    return quad_lane / 2 ? lower : upper;
}

// The best of a row's scores for a query's vectors, and the first vector that gives it.
struct best_score {
    float score; // a NaN gives way to any other
    uint32_t vector;

    __device__ void take(float other, uint32_t of_vector, bool largest)
    {
        if (isnan(score) || (largest ? other > score : other < score))
            *this = {other, of_vector};
    }
};

__device__ __forceinline__ best_score best_by_team(const search_pass &pass, const query_task &task,
                                                   uint32_t row)
{
    best_score best = {NAN};
    const uint32_t end = task.first_vector + task.vector_count;
#pragma unroll 1
    for (uint32_t vector = task.first_vector; vector < end; vector++)
        best.take(exact_score(pass, vector, row), vector, pass.largest());
    return best;
}

// The whole warp calls it, each lane with a row of its own.
template <row_type type>
__device__ __forceinline__ best_score best_by_product(const search_pass &pass, row_access access,
                                                      const query_task &task, uint32_t row)
{
    best_score best = {NAN};
    const uint32_t end = task.first_vector + task.vector_count;
#pragma unroll 1
    for (uint32_t vector = task.first_vector; vector < end; vector++)
        best.take(score_of_product(own_product<type>(pass, access, vector, row),
                                   pass.terms_of(vector).gain),
                  vector, true);
    return best;
}

// The same as a key. A lane without a row gives the row count, and gets 0.
template <row_type type>
__device__ __forceinline__ uint64_t key_by_product(const search_pass &pass, row_access access,
                                                   const query_task &task, uint32_t row)
{
    const uint32_t lowest = __reduce_min_sync(all_lanes, row);
    if (lowest == pass.row_count)
        return 0;
    const bool has_row = row < pass.row_count;
    const float score = best_by_product<type>(pass, access, task, has_row ? row : lowest).score;
    return has_row ? pass.key_of(row, score) : 0;
}
