// Scoring the listed rows whose bound reaches their query's cutoff.
#include "kernels/cuda/narrow/narrow_scorer.cuh"

namespace
{

constexpr unsigned survivor_threads = 256;
constexpr uint32_t longest_piece = 1024;

// A row of blocks takes a piece of each list at a time, so that all go through the table together.
// A row in several of a query's lists is offered from that of its best vector. Bound by memory
// bandwidth.
template <typename Scorer>
__global__ void __launch_bounds__(survivor_threads, Scorer::lanes == 1 ? 2 : 4)
    offer_survivors(const __grid_constant__ search_pass pass,
                    const __grid_constant__ narrow_pass narrow, row_access access)
{
    __shared__ uint32_t rows[longest_piece];
    __shared__ uint32_t row_count;
    follow_previous_kernel();
    const uint32_t vector = blockIdx.x;
    const uint32_t count = narrow.count_of(vector);
    const uint32_t query = SPAN(narrow.vectors, vector, pass.vector_count).query;
    const query_task &task = pass.task_of(query);
    const uint64_t *list = narrow.list_of(pass, vector);
    const uint32_t piece =
        min(count / gridDim.y / warp_lanes * warp_lanes + warp_lanes, longest_piece);
    for (uint32_t first = blockIdx.y * piece; first < count; first += gridDim.y * piece) {
        if (threadIdx.x == 0)
            row_count = 0;
        __syncthreads();
        for (uint32_t at = first + threadIdx.x; at < min(first + piece, count); at += blockDim.x) {
            const uint64_t bound = SPAN(list, at, narrow.capacity);
            const uint32_t row = rank_key_position(bound);
            if (bound >> 32 < task.cutoff >> 32 || task.set.has(row))
                continue;
            SPAN(rows, atomicAdd(&row_count, 1U), longest_piece) = row;
            if (piece <= survivor_threads / 4)
                prefetch_row(pass, narrow, row);
        }
        __syncthreads();
        score_rows<Scorer>(pass, narrow, access, task, rows, row_count,
                           [&](uint32_t, uint32_t row, best_score best) {
                               const uint64_t key = pass.key_of(row, best.score);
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

void narrow_offer_survivors(cuda_stream *on, const search_pass &pass, const narrow_pass &narrow)
{
    const unsigned resident = on->backend->multiprocessors * (pass.by_product ? 2 : 4);
    const auto pieces = static_cast<unsigned>(
        min_u64(max_u64(resident / pass.vector_count, 2), divide_up(narrow.capacity, warp_lanes)));
    search_launch(on, kernel_for_scorer<survivor_kernels>(pass, narrow),
                  {dim3(pass.vector_count, pieces), survivor_threads}, pass, narrow,
                  row_access::of(pass.format));
}

void narrow_offer_unbounded(cuda_stream *on, const search_pass &pass)
{
    search_launch(on, kernel_of<offer_unbounded>(), {pass.query_count, usual_threads}, pass);
}
