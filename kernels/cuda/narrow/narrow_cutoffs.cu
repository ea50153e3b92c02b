// Raising a query's cutoff to the score of a row that is likely to rank a little below its k-th.
// The rows with the best bounds are scored for that, of the sample or of the lists.
#include "kernels/cuda/narrow/narrow_scorer.cuh"
#include "kernels/cuda/select/select_block.cuh"

namespace
{

constexpr unsigned raise_threads = 512;

struct raise_shared {
    uint64_t keys[raise_threads];
    uint32_t rows[raise_threads];
    uint16_t vectors[raise_threads];
    uint32_t total;
};

// Every `step`-th entry of some lists.
struct listed_bounds {
    const search_pass &pass;
    const narrow_pass &narrow;
    uint32_t first_vector;
    uint32_t vector_count;
    bool is_sample;
    uint32_t step = 1;

    template <typename Visit>
    __device__ __forceinline__ void for_each(Visit visit) const
    {
        for (uint32_t vector = first_vector; vector < first_vector + vector_count; vector++)
            for_each_entry<16>(narrow.list_of(pass, vector),
                               is_sample ? narrow.sample_tiles : narrow.count_of(vector), step,
                               [&](uint64_t key, uint32_t) { visit(key, vector); });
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
        __syncthreads();
        if (threadIdx.x == 0)
            shared.total = 0;
        __syncthreads();
        own = __reduce_add_sync(all_lanes, own);
        if (threadIdx.x % warp_lanes == 0)
            atomicAdd(&shared.total, own);
        __syncthreads();
        return shared.total;
    }

    // About how many of `count` bounds reach the cutoff.
    __device__ uint32_t reaching(listed_bounds bounds, uint32_t count, uint64_t cutoff) const
    {
        constexpr uint32_t most_counted = 8192;
        uint32_t own = 0;
        bounds.step = count / most_counted + 1;
        bounds.for_each([&](uint64_t key, uint32_t) { own += key >> 32 >= cutoff >> 32; });
        return min(total(own) * bounds.step, count);
    }

    // Deals the bounds into `picks` parts, a power of two from 32 on, and scores the row with the
    // best of each. The best rows are then nearly all there. Leaves their keys sorted.
    __device__ __forceinline__ void score_best(listed_bounds bounds, uint32_t picks) const
    {
        uint64_t own = 0;
        uint32_t own_vector = 0;
        bounds.for_each([&](uint64_t key, uint32_t vector) {
            own_vector = key > own ? vector : own_vector;
            own = max_u64(own, key);
        });
        const unsigned lanes = raise_threads / picks;
        for (unsigned step = 1; step < lanes; step *= 2) {
            const uint64_t other = __shfl_xor_sync(all_lanes, own, step);
            const uint32_t other_vector = __shfl_xor_sync(all_lanes, own_vector, step);
            own_vector = other > own ? other_vector : own_vector;
            own = max_u64(own, other);
        }
        if (threadIdx.x % lanes == 0) {
            shared.rows[threadIdx.x / lanes] = own ? rank_key_position(own) : pass.row_count;
            shared.vectors[threadIdx.x / lanes] = static_cast<uint16_t>(own_vector);
            if (own)
                prefetch_row(pass, narrow, rank_key_position(own));
        }
        __syncthreads();
        score_rows<Scorer>(pass, narrow, access, task, shared.rows, picks,
                           [&](uint32_t at, uint32_t row, best_score found) {
                               const bool counts =
                                   row < pass.row_count &&
                                   (bounds.is_sample || found.vector == shared.vectors[at]);
                               shared.keys[at] = counts ? pass.key_of(row, found.score) : 0;
                           });
        block_sort<raise_threads>(shared.keys, picks);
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
        constexpr uint32_t deepest_rank = raise_threads / 4;
        constexpr float deepest_mean = 80;
        const uint64_t cutoff = task.cutoff;
        if (rank_for(share) > deepest_rank)
            bounds.step = static_cast<uint32_t>(task.sample_rank * share / deepest_mean) + 1;
        const uint32_t rank = rank_for(share / static_cast<float>(bounds.step));
        uint32_t picks = 2 * warp_lanes;
        while (picks < min(6 * rank, raise_threads))
            picks *= 2;
        score_best(bounds, picks);
        const uint64_t key = SPAN(shared.keys, rank - 1, picks);
        tied = key != 0 && SPAN(shared.keys, 2 * rank - 1, picks) >> 32 == key >> 32;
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
        const float share =
            static_cast<float>(reaching(sample, narrow.sample_tiles, cutoff)) / narrow.sample_tiles;
        const float each_tile = fminf(-log1pf(-share), tile_rows);
        return each_tile * pass.tile_count() > 1.25F * narrow.capacity * task.vector_count;
    }

    // Whether the survivors that a better cutoff spares would take longer than finding it.
    __device__ bool is_worth_raising(uint32_t listed) const
    {
        const float worthwhile_bytes = 0x1p16F * (512 + 1.5F * pass.format.stride);
        const float bytes =
            static_cast<float>(listed) * pass.vector_count * (pass.format.stride + 64);
        return listed > 4 * raise_threads &&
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
            survivors = reaching(bounds, survivors, cutoff);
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
