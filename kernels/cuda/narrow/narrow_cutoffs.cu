// Raising a query's cutoff to the score of a row that is likely to rank a little below its k-th.
// The rows with the best bounds are scored for that, of the sample or of the lists.
#include "kernels/cuda/narrow/narrow_scorer.cuh"
#include "kernels/cuda/select/select_block.cuh"

namespace
{

constexpr unsigned raise_threads = 512;
constexpr uint32_t most_picks = 512;
constexpr uint32_t picks_a_rank = 4;

struct raise_shared {
    select_shared<raise_threads> select;
    uint64_t keys[most_picks];
    uint32_t rows[most_picks];
    uint16_t vectors[most_picks];
    uint32_t picks;
};

// Every `step`-th entry of some lists.
struct listed_bounds {
    const search_pass &pass;
    const narrow_pass &narrow;
    uint32_t first_vector;
    uint32_t vector_count;
    bool is_sample;
    uint32_t step = 1;

    __device__ uint32_t length(uint32_t vector) const
    {
        return is_sample ? narrow.sample_tiles : narrow.count_of(vector);
    }

    template <typename Visit>
    __device__ __forceinline__ void for_each(Visit visit) const
    {
        for (uint32_t vector = first_vector; vector < first_vector + vector_count; vector++) {
            const uint64_t *list = narrow.list_of(pass, vector);
            const uint32_t count = length(vector);
#pragma unroll 8
            for (uint32_t at = threadIdx.x * step; at < count; at += raise_threads * step)
                visit(SPAN(list, at, narrow.capacity), vector);
        }
    }
};

// One block's work for one query.
template <typename Scorer>
struct cutoff_raiser {
    const search_pass &pass;
    const narrow_pass &narrow;
    const row_access access;
    raise_shared &shared;
    query_task &task = pass.task_of(blockIdx.x);
    narrow_verdict &verdict = SPAN(narrow.verdicts, blockIdx.x, pass.query_count);

    __device__ uint32_t total(uint32_t own) const
    {
        return block_census(shared.select, {no_keys(), own}).count;
    }

    __device__ uint32_t reaching(listed_bounds bounds, uint64_t cutoff) const
    {
        uint32_t own = 0;
        bounds.for_each([&](uint64_t key, uint32_t) { own += key >> 32 >= cutoff >> 32; });
        return total(own);
    }

    // Leaves the keys of the rows with the best bounds in shared memory, and returns how many.
    __device__ uint32_t score_best(listed_bounds bounds, uint32_t wanted) const
    {
        if (threadIdx.x == 0)
            shared.picks = 0;
        const auto for_each = [&](auto visit) {
            bounds.for_each([&](uint64_t key, uint32_t) { visit(key); });
        };
        const key_range best = block_select(shared.select, for_each, wanted);
        bounds.for_each([&](uint64_t key, uint32_t vector) {
            const uint32_t place = best.holds(key) ? atomicAdd(&shared.picks, 1U) : most_picks;
            if (place >= most_picks)
                return;
            shared.rows[place] = rank_key_position(key);
            shared.vectors[place] = static_cast<uint16_t>(vector);
            prefetch_row(pass, narrow, rank_key_position(key));
        });
        __syncthreads();
        const uint32_t count = min(shared.picks, most_picks);
        score_rows<Scorer>(pass, narrow, access, task, shared.rows, count,
                           [&](uint32_t at, uint32_t row, best_score found) {
                               const bool counts =
                                   bounds.is_sample || found.vector == shared.vectors[at];
                               shared.keys[at] = counts ? pass.key_of(row, found.score) : 0;
                           });
        block_sort<raise_threads>(shared.keys, count);
        return count;
    }

    // `share` of the table's rows had a chance to be among the bounds. How many of the best rows
    // are is nearly Poisson, and reaches this rank for about one query in 50,000.
    __device__ uint32_t rank_for(float share) const
    {
        const float mean = static_cast<float>(task.sample_rank) * share;
        return min(task.sample_rank, static_cast<uint32_t>(mean + 4 * sqrtf(mean) + 4));
    }

    // Returns the new cutoff. A deep rank is sought among a part of the bounds.
    __device__ __forceinline__ uint64_t raise(listed_bounds bounds, float share, bool &tied) const
    {
        constexpr uint32_t deepest_rank = most_picks / picks_a_rank;
        constexpr float deepest_mean = 80;
        const uint64_t cutoff = task.cutoff;
        if (rank_for(share) > deepest_rank)
            bounds.step = static_cast<uint32_t>(task.sample_rank * share / deepest_mean) + 1;
        const uint32_t rank = rank_for(share / static_cast<float>(bounds.step));
        const uint32_t count = score_best(bounds, max(picks_a_rank * rank, warp_lanes));
        if (count < rank)
            return cutoff;
        const uint64_t key = shared.keys[rank - 1];
        tied = count > rank && shared.keys[count - 1] >> 32 == shared.keys[0] >> 32;
        return max_u64(cutoff, pass.ids ? key >> 32 << 32 : key);
    }

    __device__ void set_counts(uint32_t count) const
    {
        for (uint32_t at = threadIdx.x; at < task.vector_count; at += raise_threads)
            narrow.count_of(task.first_vector + at) = count;
    }

    // By the share of sampled tiles that have a survivor.
    __device__ bool will_overflow(listed_bounds sample, uint64_t cutoff) const
    {
        const float share = static_cast<float>(reaching(sample, cutoff)) / narrow.sample_tiles;
        const float each_tile = fminf(-log1pf(-share), tile_rows);
        return each_tile * pass.tile_count() > 1.25F * narrow.capacity * task.vector_count;
    }

    // Whether the survivors that a better cutoff spares would take longer than finding it.
    __device__ bool is_worth_raising(uint32_t listed) const
    {
        constexpr float worthwhile_bytes = 96 << 20;
        const float bytes =
            static_cast<float>(listed) * pass.vector_count * (pass.format.stride + 64);
        return listed > 2 * most_picks &&
               (narrow.rows_are_far || bytes > worthwhile_bytes || listed > 16 * pass.capacity);
    }

    // The rows in its lists, or UINT32_MAX if one has overflowed.
    __device__ uint32_t listed() const
    {
        uint32_t own = 0;
        bool overflowed = false;
        for (uint32_t at = threadIdx.x; at < task.vector_count; at += raise_threads) {
            own += narrow.count_of(task.first_vector + at);
            overflowed |= narrow.count_of(task.first_vector + at) > narrow.capacity;
        }
        return __syncthreads_or(overflowed) ? UINT32_MAX : total(own);
    }

    __device__ __forceinline__ void run(bool by_sample) const
    {
        const listed_bounds bounds = {pass, narrow, task.first_vector,
                                      by_sample ? 1U : task.vector_count, by_sample};
        uint32_t survivors = listed();
        const bool overflowed = survivors == UINT32_MAX;
        const bool raises =
            !overflowed && task.sample_rank > 0 && (by_sample || is_worth_raising(survivors));
        const float share = by_sample ? 1.0F * narrow.sample_tiles / pass.tile_count() : 1;
        bool tied = false;
        const uint64_t cutoff = raises ? raise(bounds, share, tied) : task.cutoff;
        if (by_sample && raises && will_overflow(bounds, cutoff))
            set_counts(narrow.capacity + 1);
        if (!by_sample && raises)
            survivors = reaching(bounds, cutoff);
        if (!by_sample && overflowed)
            set_counts(0);
        if (threadIdx.x != 0)
            return;
        if (raises)
            task.cutoff = cutoff;
        if (by_sample) {
            verdict.tied = tied;
        } else {
            verdict.survivors = survivors;
            verdict.overflowed = overflowed;
        }
    }
};

// A block a query. Bound by its barriers, and by the latency of memory.
template <typename Scorer>
__global__ void __launch_bounds__(raise_threads)
    raise_by_scores(const __grid_constant__ search_pass pass,
                    const __grid_constant__ narrow_pass narrow, row_access access, bool by_sample)
{
    __shared__ raise_shared shared;
    follow_previous_kernel();
    cutoff_raiser<Scorer>{pass, narrow, access, shared}.run(by_sample);
}

template <typename Scorer>
struct raise_kernels {
    static auto get()
    {
        return kernel_of<raise_by_scores<Scorer>, raise_threads>();
    }
};

void launch(cuda_stream *on, const search_pass &pass, const narrow_pass &narrow, bool by_sample)
{
    search_launch(on, kernel_for_scorer<raise_kernels>(pass, narrow),
                  {pass.query_count, raise_threads}, pass, narrow, row_access::of(pass.format),
                  by_sample);
}

} // namespace

void narrow_raise_by_sample(cuda_stream *on, const search_pass &pass, const narrow_pass &narrow)
{
    launch(on, pass, narrow, true);
}

void narrow_raise_by_lists(cuda_stream *on, const search_pass &pass, const narrow_pass &narrow)
{
    launch(on, pass, narrow, false);
}
