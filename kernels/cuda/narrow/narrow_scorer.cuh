// The ways in which a round scores a true row, behind one interface. A thread's `lanes` neighbours
// name the same row, and all get its score. The whole warp calls it.
#pragma once

#include "kernels/cuda/narrow/narrow.cuh"
#include "kernels/cuda/search/search_score.cuh"

// Lanes without a row give the row count, and get a NaN.
struct team_scorer {
    static constexpr unsigned lanes = team_lanes;

    __device__ static best_score of(const search_pass &pass, row_access, const query_task &task,
                                    uint32_t row)
    {
        return row < pass.row_count ? best_by_team(pass, task, row) : best_score{NAN};
    }
};

template <row_type type>
struct product_scorer {
    static constexpr unsigned lanes = 1;

    __device__ static best_score of(const search_pass &pass, row_access access,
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

// Calls visit(place, row, its best score) once for each of `count` rows in shared memory. The whole
// block calls it.
template <typename Scorer, typename Visit>
__device__ __forceinline__ void score_rows(const search_pass &pass, row_access access,
                                           const query_task &task, const uint32_t *rows,
                                           uint32_t count, Visit visit)
{
    constexpr unsigned warp_rows = warp_lanes / Scorer::lanes;
    for (uint32_t at = threadIdx.x / Scorer::lanes; at - at % warp_rows < count;
         at += blockDim.x / Scorer::lanes) {
        const uint32_t row = at < count ? rows[at] : pass.row_count;
        const best_score best = Scorer::of(pass, access, task, row);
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
auto kernel_for_scorer(const search_pass &pass)
{
    if (!pass.by_product)
        return Kernels<team_scorer>::get();
    return pass.format.type == ROW_FLOAT16 ? Kernels<product_scorer<ROW_FLOAT16>>::get()
                                           : Kernels<product_scorer<ROW_BFLOAT16>>::get();
}
