// Scoring each query's own list of candidates.
#include "kernels/cuda/search/search_score.cuh"
#include "kernels/cuda/search/search_tile.cuh"

namespace
{

constexpr unsigned candidate_threads = 256;
constexpr unsigned block_teams = candidate_threads / team_lanes;

// The row at that place of a query's list if it is to be scored, and else one past the last.
__device__ uint32_t claim_candidate(const search_pass &pass, uint32_t query, uint64_t at)
{
    const query_task &task = SPAN(pass.tasks, query, pass.query_count);
    const row_list list = task.asked.candidates;
    if (at >= list.count || pass.overflowed(query))
        return pass.row_count;
    const uint32_t row = pass.row_of(SPAN(list.numbers, at, list.count));
    return pass.passes(task.asked.filter, row) && task.set.add(row) ? row : pass.row_count;
}

// A team a candidate, and a row of blocks a query. Bound by memory latency.
__global__ void __launch_bounds__(candidate_threads, 4)
    score_candidates(const __grid_constant__ search_pass pass)
{
    follow_previous_kernel();
    const uint32_t query = blockIdx.y;
    const uint64_t at =
        uint64_t{scattered(blockIdx.x, gridDim.x)} * block_teams + threadIdx.x / team_lanes;
    // One lane reads the number, since a client can change it between two reads.
    uint32_t row = leads_team() ? claim_candidate(pass, query, at) : 0;
    row = __shfl_sync(team_mask(), row, 0, team_lanes);
    if (row == pass.row_count)
        return;
    const uint64_t key = exact_key(pass, query, row);
    if (leads_team() && key >= SPAN(pass.tasks, query, pass.query_count).cutoff)
        pass.offer(query, key);
}

// The product of each lane's own row with one query, which stands in all 8 places of a column.
template <row_type type>
__device__ float own_product(const search_pass &pass, row_access access, uint32_t query,
                             uint32_t row)
{
    const operand_layout layout = pass.layout();
    const uint32_t place = query % layout.panel_queries;
    const uint32_t pair_vectors = layout.panel_queries / 8 * warp_lanes;
    const uint4 *column = pass.operands + query / layout.panel_queries * layout.panel_vectors() +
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

// Where scores are products: a thread a candidate, and a row of blocks a query.
template <row_type type>
__global__ void __launch_bounds__(candidate_threads, 2)
    multiply_candidates(const __grid_constant__ search_pass pass, row_access access)
{
    follow_previous_kernel();
    const uint32_t query = blockIdx.y;
    const uint32_t row = claim_candidate(
        pass, query, uint64_t{scattered(blockIdx.x, gridDim.x)} * candidate_threads + threadIdx.x);
    const uint32_t lowest = __reduce_min_sync(all_lanes, row);
    if (lowest == pass.row_count)
        return;
    const bool claimed = row < pass.row_count;
    const float gain = SPAN(pass.terms, query, pass.query_count).gain;
    const float product = own_product<type>(pass, access, query, claimed ? row : lowest);
    const uint64_t key = rank_key(score_of_product(product, gain), row, true);
    if (claimed && key >= SPAN(pass.tasks, query, pass.query_count).cutoff)
        pass.offer(query, key);
}

} // namespace

void search_candidates(cuda_stream *on, const search_pass &pass, uint64_t longest)
{
    const unsigned taken = pass.by_product ? candidate_threads : block_teams;
    const launch_shape shape = {dim3(divide_up(longest, taken), pass.query_count),
                                candidate_threads};
    if (!pass.by_product)
        search_launch(on, kernel_of<score_candidates, candidate_threads>(), shape, pass);
    else if (pass.format.type == ROW_FLOAT16)
        search_launch(on, kernel_of<multiply_candidates<ROW_FLOAT16>, candidate_threads>(), shape,
                      pass, row_access::of(pass.format));
    else
        search_launch(on, kernel_of<multiply_candidates<ROW_BFLOAT16>, candidate_threads>(), shape,
                      pass, row_access::of(pass.format));
}
