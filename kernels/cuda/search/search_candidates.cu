// Scoring each query's own list of candidates.
#include "kernels/cuda/search/search_score.cuh"

namespace
{

constexpr unsigned candidate_threads = 256;
constexpr unsigned block_teams = candidate_threads / team_lanes;

// The row at that place of a query's list if it is to be scored, and else one past the last.
__device__ uint32_t claim_candidate(const search_pass &pass, uint32_t query, uint64_t at)
{
    const query_task &task = pass.task_of(query);
    const row_list list = task.asked.candidates;
    if (at >= list.count || pass.overflowed(query))
        return pass.row_count;
    const uint32_t row = pass.row_of(SPAN(list.numbers, at, list.count));
    const bool eligible = pass.passes(task.asked.filter, row) &&
                          (task.condition == no_condition ||
                           where_passes(&pass.programs[task.condition], pass.columns, row));
    return eligible && task.set.add(row) ? row : pass.row_count;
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
    const uint64_t key = pass.key_of(row, best_by_team(pass, pass.task_of(query), row).score);
    if (leads_team() && pass.wants(query, key))
        pass.offer(query, key);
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
    const uint64_t key = key_by_product<type>(pass, access, pass.task_of(query), row);
    if (pass.wants(query, key))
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
