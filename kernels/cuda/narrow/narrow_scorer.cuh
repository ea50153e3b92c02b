// The ways in which a round scores a row, behind one interface. A thread's `lanes` neighbours
// name the same row, and all get its score. The whole warp calls it.
#pragma once

#include "kernels/cuda/narrow/narrow_bound.cuh"
#include "kernels/cuda/search/search_score.cuh"

static_assert(ROW_TYPE_COUNT == 6,
              "a row type with products needs its scorer in kernel_for_scorer()");

// Lanes without a row give the row count, and get a NaN.
struct team_scorer {
    static constexpr unsigned lanes = team_lanes;

    __device__ static best_score of(const search_pass &pass, const narrow_pass &, row_access,
                                    const query_task &task, uint32_t row)
    {
        return row < pass.row_count ? best_by_team(pass, task, row) : best_score{NAN};
    }
};

template <row_type type>
struct product_scorer {
    static constexpr unsigned lanes = 1;

    __device__ static best_score of(const search_pass &pass, const narrow_pass &, row_access access,
                                    const query_task &task, uint32_t row)
    {
        const uint32_t lowest = __reduce_min_sync(all_lanes, row);
        if (lowest >= pass.row_count)
            return {NAN};
        const bool has_row = row < pass.row_count;
        const best_score best = best_by_product<type>(pass, access, task, has_row ? row : lowest);
        return has_row ? best : best_score{NAN};
    }
};

// For a search by bounds, from the copy alone.
struct bound_scorer {
    static constexpr unsigned lanes = team_lanes;

    // `words` is the row's first.
    __device__ static int32_t product(const narrow_pass &narrow, const uint32_t *words,
                                      uint32_t vector)
    {
        const auto codes = [&](uint32_t half_step, uint32_t word) {
            return reinterpret_cast<int32_t *>(
                &narrow.codes_of(vector, half_step))[word % quad_lanes];
        };
        int32_t sum = 0;
        for (uint32_t at = threadIdx.x % lanes; at < narrow.format.words; at += lanes) {
            const uint32_t word = words[at * NARROW_TILE_ROWS];
            if (narrow.format.bits == 8)
                sum = __dp4a(signed_codes<8>(word, 0), codes(at / quad_lanes, at), sum);
            for (unsigned half = 0; narrow.format.bits == 4 && half < 2; half++)
                sum =
                    __dp4a(signed_codes<4>(word, half), codes(at / quad_lanes * 2 + half, at), sum);
        }
        for (unsigned step = 1; step < lanes; step *= 2)
            sum += __shfl_xor_sync(team_mask(), sum, step);
        return sum;
    }

    __device__ static best_score of(const search_pass &pass, const narrow_pass &narrow, row_access,
                                    const query_task &task, uint32_t row)
    {
        best_score best = {NAN};
        if (row >= pass.row_count)
            return best;
        const uint32_t own = row % NARROW_TILE_ROWS;
        const auto *tile = reinterpret_cast<const uint32_t *>(
            narrow.tiles + row / NARROW_TILE_ROWS * narrow_tile_bytes(narrow.format));
        const auto &notes =
            *reinterpret_cast<const narrow_notes *>(tile + narrow.format.words * NARROW_TILE_ROWS);
        narrow_row noted = narrow_row_of(notes.scale[own], notes.along[own], notes.across[own],
                                         notes.error[own], narrow.format.unit);
        noted.scale /= narrow.format.bits == 4 ? 16 : 1;
        const narrow_terms terms = row_terms_for(pass, narrow, noted);
        for (uint32_t at = task.first_vector; at < task.first_vector + task.vector_count; at++) {
            const float bound =
                bound_of(terms, narrow.vectors[at], product(narrow, tile + own, at));
            best.take(pass.largest() ? bound : -bound, at, pass.largest());
        }
        return best;
    }
};

// Calls visit(place, row, its best score) once for each of `count` rows in shared memory. The whole
// block calls it.
template <typename Scorer, typename Visit>
__device__ __forceinline__ void score_rows(const search_pass &pass, const narrow_pass &narrow,
                                           row_access access, const query_task &task,
                                           const uint32_t *rows, uint32_t count, Visit visit)
{
    constexpr unsigned warp_rows = warp_lanes / Scorer::lanes;
    for (uint32_t at = threadIdx.x / Scorer::lanes; at - at % warp_rows < count;
         at += blockDim.x / Scorer::lanes) {
        const uint32_t row = at < count ? rows[at] : pass.row_count;
        const best_score best = Scorer::of(pass, narrow, access, task, row);
        if (at < count && threadIdx.x % Scorer::lanes == 0)
            visit(at, row, best);
    }
}

// A scorer takes a long row a piece at a time, and would wait for each.
__device__ inline void prefetch_row(const search_pass &pass, const narrow_pass &narrow,
                                    uint32_t row)
{
    constexpr uint32_t piece_bytes = 256;
    constexpr uint32_t most_bytes = 4096;
    for (uint32_t at = piece_bytes;
         !narrow.rows_are_far && at < min(pass.format.stride, most_bytes); at += 128)
        prefetch_line(pass.row_at(row) + at);
}

template <template <typename> typename Kernels>
auto kernel_for_scorer(const search_pass &pass, const narrow_pass &narrow)
{
    if (narrow.by_bounds)
        return Kernels<bound_scorer>::get();
    if (!pass.by_product)
        return Kernels<team_scorer>::get();
    return pass.format.type == ROW_FLOAT16 ? Kernels<product_scorer<ROW_FLOAT16>>::get()
                                           : Kernels<product_scorer<ROW_BFLOAT16>>::get();
}
