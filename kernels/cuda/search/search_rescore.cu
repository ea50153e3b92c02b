// Scoring the rows whose numbers were offered.
#include "kernels/cuda/search/search_score.cuh"

static_assert(ROW_TYPE_COUNT == 6, "a row type with products needs its kernel in this file");

namespace
{

constexpr unsigned rescore_threads = 256;
constexpr unsigned block_teams = rescore_threads / team_lanes;

__device__ uint32_t listed_count(const search_pass &pass, uint32_t query)
{
    return pass.task_of(query).offers_rows ? pass.stored(query) : 0;
}

// A team a row, and a row of blocks a query. Bound by memory bandwidth.
__global__ void __launch_bounds__(rescore_threads, 4)
    rescore_by_teams(const __grid_constant__ search_pass pass)
{
    follow_previous_kernel();
    const uint32_t query = blockIdx.y;
    const query_task &task = pass.task_of(query);
    const uint32_t count = listed_count(pass, query);
    uint64_t *keys = pass.keys_of(query);
    for (uint32_t at = blockIdx.x * block_teams + threadIdx.x / team_lanes; at < count;
         at += gridDim.x * block_teams) {
        const auto row = static_cast<uint32_t>(SPAN(keys, at, count));
        const uint64_t key =
            row < pass.row_count ? pass.key_of(row, best_by_team(pass, task, row).score) : 0;
        __syncwarp(team_mask());
        if (leads_team())
            keys[at] = pass.wants(query, key) ? key : 0;
    }
}

// Where scores are products: a thread a row.
template <row_type type>
__global__ void __launch_bounds__(rescore_threads, 2)
    rescore_by_products(const __grid_constant__ search_pass pass, row_access access)
{
    follow_previous_kernel();
    const uint32_t query = blockIdx.y;
    const uint32_t count = listed_count(pass, query);
    uint64_t *keys = pass.keys_of(query);
    for (uint32_t at = blockIdx.x * rescore_threads + threadIdx.x; at - at % warp_lanes < count;
         at += gridDim.x * rescore_threads) {
        const uint32_t row = at < count ? static_cast<uint32_t>(keys[at]) : pass.row_count;
        const uint64_t key = key_by_product<type>(pass, access, pass.task_of(query), row);
        if (at < count)
            keys[at] = pass.wants(query, key) ? key : 0;
    }
}

} // namespace

void search_rescore(cuda_stream *on, const search_pass &pass, uint32_t expected)
{
    // Few queries get threads for each row; more get a few waves of blocks, which loop.
    constexpr uint32_t block_bytes = 512 << 10;
    const uint64_t waves = divide_up(32 * on->backend->multiprocessors, pass.query_count);
    const uint64_t short_lived = divide_up(uint64_t{expected} * (pass.format.stride + 256) *
                                               pass.vector_count / pass.query_count,
                                           block_bytes);
    const auto blocks = static_cast<unsigned>(
        min_u64(divide_up(expected, pass.by_product ? rescore_threads : block_teams),
                max_u64(waves, short_lived)));
    const launch_shape shape = {dim3(blocks, pass.query_count), rescore_threads};
    if (!pass.by_product)
        search_launch(on, kernel_of<rescore_by_teams, rescore_threads>(), shape, pass);
    else if (pass.format.type == ROW_FLOAT16)
        search_launch(on, kernel_of<rescore_by_products<ROW_FLOAT16>, rescore_threads>(), shape,
                      pass, row_access::of(pass.format));
    else
        search_launch(on, kernel_of<rescore_by_products<ROW_BFLOAT16>, rescore_threads>(), shape,
                      pass, row_access::of(pass.format));
}
