// Scoring the listed rows whose bound reaches their query's cutoff.
#include "kernels/cuda/narrow/narrow_scorer.cuh"

namespace
{

constexpr unsigned survivor_threads = 256;
constexpr uint32_t longest_piece = 2048;

// A row of blocks takes a piece of each list at a time. A row in several of a query's lists is
// offered from that of its best vector. `source` has the rows: the table's, or those that have been
// fetched. Bound by memory bandwidth.
template <typename Scorer>
__global__ void __launch_bounds__(survivor_threads, Scorer::lanes == 1 ? 2 : 4)
    offer_survivors(const __grid_constant__ search_pass pass,
                    const __grid_constant__ narrow_pass narrow,
                    const __grid_constant__ search_pass source, row_access access)
{
    __shared__ uint32_t rows[longest_piece];
    __shared__ uint32_t places[longest_piece]; // in the source
    __shared__ uint32_t row_count;
    follow_previous_kernel();
    const bool are_fetched = source.rows != pass.rows;
    const uint32_t vector = blockIdx.x;
    const uint32_t count = narrow.count_of(vector);
    const uint32_t query = SPAN(narrow.vectors, vector, pass.vector_count).query;
    const query_task &task = pass.task_of(query);
    const auto least = static_cast<uint32_t>(task.cutoff >> 32);
    const row_set excluded = task.set;
    const uint32_t piece =
        min(count / gridDim.y / warp_lanes * warp_lanes + warp_lanes, longest_piece);
    const auto take = [&](uint64_t entry, uint32_t) {
        const auto upper = static_cast<uint32_t>(entry >> 32);
        const uint32_t row = rank_key_position(entry);
        if (entry == 0 || (are_fetched ? upper >= source.row_count : upper < least) ||
            excluded.has(row))
            return;
        const uint32_t at = atomicAdd(&row_count, 1U);
        SPAN(rows, at, longest_piece) = row;
        places[at] = are_fetched ? upper : row;
        if (piece <= survivor_threads)
            prefetch_row(pass, narrow, row);
    };
    for (uint32_t first = blockIdx.y * piece; first < count; first += gridDim.y * piece) {
        if (threadIdx.x == 0)
            row_count = 0;
        __syncthreads();
        for_each_entry<longest_piece / survivor_threads>(narrow.list_of(pass, vector) + first,
                                                         min(piece, count - first), 1, take);
        __syncthreads();
        score_rows<Scorer>(source, narrow, access, task, places, row_count,
                           [&](uint32_t at, uint32_t, best_score best) {
                               const uint64_t key = pass.key_of(rows[at], best.score);
                               if (best.vector == vector && key != 0 && pass.wants(query, key))
                                   pass.offer(query, key);
                           });
        __syncthreads();
    }
}

// A block a query.
__global__ void offer_unbounded(const __grid_constant__ search_pass pass)
{
    follow_previous_kernel();
    const uint32_t query = blockIdx.x;
    const query_task &task = pass.task_of(query);
    for (uint32_t first = 0, found = 0; first < pass.row_count && found < task.asked.k;
         first += blockDim.x) {
        const uint32_t row = first + threadIdx.x;
        const bool eligible = pass.passes(task.asked.filter, row) && !task.set.has(row) &&
                              pass.allowed_rows(task, row / tile_rows) >> row % tile_rows & 1U;
        if (eligible)
            pass.offer(query, rank_key(INFINITY, row, true));
        found += __syncthreads_count(eligible);
    }
}

template <typename Scorer>
struct survivor_kernels {
    static auto get()
    {
        return kernel_of<offer_survivors<Scorer>, survivor_threads>();
    }
};

} // namespace

void narrow_offer_survivors(cuda_stream *on, const search_pass &pass, const narrow_pass &narrow,
                            const row_fetch &fetch)
{
    // Lists differ in length, so several get more blocks than the device holds.
    const unsigned blocks =
        on->backend->multiprocessors * (pass.by_product ? 2 : 4) * (pass.vector_count > 1 ? 2 : 1);
    const auto pieces = static_cast<unsigned>(
        min_u64(max_u64(blocks / pass.vector_count, 2), divide_up(narrow.capacity, warp_lanes)));
    search_pass source = pass;
    if (fetch.slots > 0) {
        source.rows = fetch.rows;
        source.row_count = fetch.slots;
    }
    search_launch(on, kernel_for_scorer<survivor_kernels>(pass, narrow),
                  {dim3(pass.vector_count, pieces), survivor_threads}, pass, narrow, source,
                  row_access::of(pass.format));
}

void narrow_offer_unbounded(cuda_stream *on, const search_pass &pass)
{
    search_launch(on, kernel_of<offer_unbounded>(), {pass.query_count, usual_threads}, pass);
}
