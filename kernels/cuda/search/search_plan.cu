#include "kernels/cuda/search/search_plan.cuh"

#include <algorithm>
#include <cmath>

namespace
{

constexpr size_t scratch_limit = 256000000;
constexpr uint64_t least_capacity = 4096;
constexpr uint64_t most_capacity = 1 << 22;
constexpr uint64_t block_select_limit = 1 << 16;

// Exclusions are not left out of the sample, and they may well be the best rows.
uint64_t depth_of(const search_query &query)
{
    return query.k + query.exclude.count;
}

// How many of the best `depth` rows a sample holds is nearly Poisson. It reaches this rank for
// about one query in 50,000, which then takes more rounds.
uint64_t rank_for(uint64_t depth, uint32_t row_count, uint64_t sample_tiles)
{
    const double mean = 1.0 * depth * sample_tiles * tile_rows / row_count;
    return min_u64(depth, static_cast<uint64_t>(std::ceil(mean + 4 * std::sqrt(mean) + 3)));
}

// The rows that beat the best row of the tile with that rank.
double survivors_of(uint64_t rank, uint32_t row_count, uint64_t sample_tiles)
{
    return -std::log1p(-1.0 * rank / sample_tiles) * row_count / tile_rows;
}

// A larger sample costs more and leaves fewer survivors. Costs are nanoseconds on an H100.
void choose_sample(search_plan &plan, const search_job &job, uint64_t depth)
{
    const double queries = plan.query_count;
    const double chunks = operand_layout_of(job.format, 1).chunks;
    const double read_cost = job.format.stride / 2700.0;
    const double sample_cost = std::max(read_cost, chunks * queries * 0.0008);
    // However few the tiles, a warp takes this long over one.
    const double tile_cost = chunks * (queries > narrow_panel ? 1500 : 500);
    const double rescore_cost = score_is_product(job.format.type, job.metric) ? 0 : read_cost + 0.1;
    const double survivor_cost = 1.5 + queries * (0.08 + rescore_cost);
    double least = INFINITY;
    for (uint64_t spacing = 2; spacing <= job.row_count; spacing += (spacing + 1) / 2) {
        const uint64_t tiles = job.row_count / spacing / tile_rows;
        const uint64_t rank = rank_for(depth, job.row_count, tiles);
        if (tiles > block_select_limit || 3 * rank > 2 * tiles)
            continue;
        const double survivors = survivors_of(rank, job.row_count, tiles);
        const double cost =
            std::max(sample_cost * tiles * tile_rows, tile_cost) + survivor_cost * survivors;
        if (cost >= least || 2 * survivors > most_capacity)
            continue;
        least = cost;
        plan.sample_tiles = tiles;
        plan.expected = static_cast<uint32_t>(survivors) + 1;
        // Room for chance, and for the rows within the scan's margin.
        plan.capacity = std::clamp(max_u64(3 * plan.expected + 24 * spacing, tiles / 2 + 1),
                                   least_capacity, most_capacity);
    }
}

// Without a sample the first round overflows, and each round divides the survivors by capacity / k.
void choose_buffers(search_plan &plan, const search_job &job, uint64_t depth, uint64_t pool)
{
    constexpr uint64_t small_bytes = 4 << 20;
    const uint64_t roomy = std::clamp(uint64_t{16} * plan.largest_k, 4 * least_capacity,
                                      max_u64(most_capacity, uint64_t{2} * plan.largest_k));
    const bool small =
        pool <= 2 * least_capacity && pool * plan.query_count * job.format.stride <= small_bytes;
    if (!job.by_candidates && !small)
        choose_sample(plan, job, depth);
    if (plan.sample_tiles == 0)
        plan.expected = plan.capacity = std::clamp(pool, uint64_t{1}, roomy);
    plan.scans =
        !job.by_candidates && pool > 0 &&
        (plan.sample_tiles > 0 || pool > roomy || score_is_product(job.format.type, job.metric));
    plan.sorts_all = min_u64(plan.largest_k, plan.capacity) > block_sort_limit ||
                     plan.largest_k > block_select_limit || plan.capacity > block_select_limit;
}

search_scratch lay_out(const search_plan &plan, const search_job &job, uint64_t set_words)
{
    const uint64_t queries = plan.query_count;
    const operand_layout layout = operand_layout_of(job.format, plan.query_count);
    const uint64_t vector_bytes = queries * round_up(job.format.dim, 8) * sizeof(float);
    const uint64_t key_bytes = queries * plan.capacity * sizeof(uint64_t);
    search_scratch at = {};
    const auto take = [&](uint64_t bytes) {
        const size_t start = at.bytes;
        at.bytes += round_up(bytes, 256);
        return start;
    };
    at.tasks = take(queries * sizeof(query_task));
    at.terms = take(queries * sizeof(query_terms));
    at.first_vectors = take(vector_bytes);
    at.vectors = take(vector_bytes);
    at.operands =
        take(divide_up(queries, layout.panel_queries) * layout.panel_vectors() * sizeof(uint4));
    at.counts = take(queries * sizeof(uint32_t));
    at.keys = take(key_bytes);
    at.spare = take(plan.sorts_all ? key_bytes : 0);
    at.sets = take(set_words * sizeof(uint32_t));
    at.repeats =
        take(plan.scans ? bitmap_words(divide_up(job.row_count, tile_rows)) * sizeof(uint32_t) : 0);
    at.fresh_tiles = take(sizeof(uint32_t));
    return at;
}

search_plan plan_for(const search_job &job, const search_query *queries, uint32_t count)
{
    search_plan plan = {count};
    uint64_t depth = 0;
    uint64_t candidates = 0;
    uint64_t set_words = 0;
    for (uint32_t i = 0; i < count; i++) {
        plan.largest_k = std::max(plan.largest_k, queries[i].k);
        depth = max_u64(depth, depth_of(queries[i]));
        if (job.by_candidates)
            candidates = max_u64(candidates, queries[i].candidates.count);
        if (i == 0 || !search_shares_set(job, queries[i - 1], queries[i]))
            set_words += search_set_for(job, queries[i]).word_count;
    }
    choose_buffers(plan, job, depth,
                   job.by_candidates ? min_u64(candidates, job.row_count) : job.row_count);
    plan.scratch = lay_out(plan, job, set_words);
    return plan;
}

} // namespace

// One query always fits, as long as its lists keep to the limit on a request's ids.
search_plan search_plan_group(const search_job &job, uint32_t first)
{
    for (uint32_t count = std::min(job.query_count - first, search_group_limit);;
         count = (count + 1) / 2) {
        const search_plan plan = plan_for(job, job.queries + first, count);
        if (count == 1 || plan.scratch.bytes <= scratch_limit)
            return plan;
    }
}

uint32_t search_sample_rank(const search_job &job, const search_query &query, uint32_t sample_tiles)
{
    return rank_for(depth_of(query), job.row_count, sample_tiles);
}

row_set search_set_for(const search_job &job, const search_query &query)
{
    const uint64_t candidates = job.by_candidates ? query.candidates.count : 0;
    return row_set::sized_for(query.exclude.count + candidates, job.row_count);
}

bool search_shares_set(const search_job &job, const search_query &a, const search_query &b)
{
    return !job.by_candidates && a.exclude.numbers == b.exclude.numbers &&
           a.exclude.count == b.exclude.count;
}
