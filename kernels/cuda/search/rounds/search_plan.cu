#include "kernels/cuda/search/rounds/search_plan.cuh"

#include <algorithm>
#include <cmath>

#include "protocol/limits.h"

namespace
{

static_assert(LIMIT_QUERY_VECTORS <= search_group_limit, "a query fits a group");

constexpr size_t scratch_limit = 256000000;
constexpr uint64_t least_capacity = 4096;
constexpr uint64_t most_capacity = 1 << 22;
constexpr uint64_t block_select_limit = 1 << 16;
constexpr uint64_t most_samples = 1 << 24;
constexpr uint64_t spare_key_count = 1 << 21; // that rounds without a scan may share
constexpr uint64_t most_mark_bytes = 32 << 20;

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
    const double queries = plan.vector_count;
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
        if (tiles > block_select_limit || tiles * plan.vector_count > most_samples ||
            3 * rank > 2 * tiles)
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
        plan.capacity = std::clamp(3 * plan.expected + 24 * spacing, least_capacity, most_capacity);
    }
}

// Without a sample the first round overflows, and each round divides the survivors by capacity / k.
void choose_buffers(search_plan &plan, const search_job &job, uint64_t depth, uint64_t pool)
{
    constexpr uint64_t small_bytes = 4 << 20;
    const uint64_t roomy = std::clamp(uint64_t{16} * plan.largest_k, 4 * least_capacity,
                                      max_u64(most_capacity, uint64_t{2} * plan.largest_k));
    const bool small =
        pool <= 2 * least_capacity && pool * plan.vector_count * job.format.stride <= small_bytes;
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

// Rounds without a scan take more keys: all the rows that a narrow condition passes, or a crowd of
// survivors.
void choose_room(search_plan &plan, const search_job &job)
{
    const uint64_t queries = plan.query_count;
    const uint64_t tiles = divide_up(job.row_count, tile_rows);
    const uint64_t share = uint64_t{job.row_count} * job.format.stride / 32;
    plan.most_capacity =
        max_u64(plan.capacity, plan.scans ? min_u64(job.row_count, block_select_limit) : 0);
    plan.key_count = queries * plan.carried +
                     max_u64(queries * plan.capacity, min_u64(queries * plan.most_capacity,
                                                              min_u64(spare_key_count, share / 8)));
    if (plan.scans)
        plan.mark_slots = min_u64(queries, min_u64(most_mark_bytes, max_u64(share, tiles * 4)) /
                                               (tiles * sizeof(uint32_t)));
}

search_scratch lay_out(const search_plan &plan, query_range range)
{
    const search_job &job = range.job;
    const uint64_t queries = plan.query_count;
    const uint64_t vectors = plan.vector_count;
    const operand_layout layout = operand_layout_of(job.format, plan.vector_count);
    const uint64_t vector_bytes = vectors * round_up(job.format.dim, 8) * sizeof(float);
    const uint64_t key_bytes = plan.key_count * sizeof(uint64_t);
    const uint64_t bitmap_bytes =
        job.by_candidates ? 0 : bitmap_words(job.row_count) * sizeof(uint32_t);
    uint64_t set_words = 0;
    uint64_t group_bytes = 0;
    for (uint32_t i = 0; i < queries; i++) {
        if (i == 0 || !search_shares_set(range, i - 1, i))
            set_words += search_set_for(range, i, plan).word_count;
        group_bytes += query_groups::bytes_for(search_grouped_rows(range, i));
    }
    search_scratch at = {};
    const auto take = [&](uint64_t bytes) {
        const size_t start = at.bytes;
        at.bytes += round_up(bytes, 256);
        return start;
    };
    at.tasks = take(queries * sizeof(query_task));
    at.terms = take(vectors * sizeof(query_terms));
    at.kept_vectors = take(vector_bytes);
    at.vectors = take(vector_bytes);
    at.operands =
        take(divide_up(vectors, layout.panel_queries) * layout.panel_vectors() * sizeof(uint4));
    at.counts = take(queries * sizeof(uint32_t));
    at.lengths = take(queries * sizeof(uint32_t));
    at.found = take(queries * sizeof(uint32_t));
    at.keys = take(key_bytes);
    at.spare = take(plan.sorts_all || plan.carried > 0 ? key_bytes : 0);
    at.marks = take(plan.mark_slots * bitmap_bytes);
    at.bytes =
        max_u64(at.bytes, at.keys + round_up(vectors * plan.sample_tiles * sizeof(uint32_t), 256));
    at.sets = take(set_words * sizeof(uint32_t));
    at.groups = take(group_bytes);
    at.conditions = take(plan.conditions.bytes);
    at.allowed = take(plan.conditions.count * bitmap_bytes);
    at.unwanted = take(plan.conditions.count > 0 ? bitmap_bytes : 0);
    at.narrow = take(plan.narrow.bytes);
    return at;
}

search_plan plan_for(query_range queries)
{
    const search_job &job = queries.job;
    search_plan plan = {queries.count};
    uint64_t depth = 0;
    uint64_t candidates = 0;
    for (uint32_t i = 0; i < queries.count; i++) {
        plan.vector_count += queries.options(i).vector_count;
        plan.largest_k = std::max(plan.largest_k, queries.query(i).k);
        plan.carried = std::max(plan.carried, search_grouped_rows(queries, i));
        depth = max_u64(depth, search_depth(queries, i));
        if (job.by_candidates)
            candidates = max_u64(candidates, queries.query(i).candidates.count);
    }
    choose_buffers(plan, job, depth,
                   job.by_candidates ? min_u64(candidates, job.row_count) : job.row_count);
    choose_room(plan, job);
    plan.conditions = search_conditions_size(queries);
    plan.narrow = narrow_plan_for(job, plan.vector_count, depth);
    plan.scratch = lay_out(plan, queries);
    return plan;
}

} // namespace

// One query always fits, as long as it keeps to the limits on a request.
search_plan search_plan_group(const search_job &job, uint32_t first)
{
    query_range queries = {job, first, 0};
    for (uint32_t vectors = 0; first + queries.count < job.query_count; queries.count++) {
        vectors += queries.options(queries.count).vector_count;
        if (vectors > search_group_limit)
            break;
    }
    for (;; queries.count = (queries.count + 1) / 2) {
        const search_plan plan = plan_for(queries);
        if (queries.count == 1 || plan.scratch.bytes <= scratch_limit)
            return plan;
    }
}

// Exclusions are not left out of the sample, and they may well be the best rows. Nor are the rows
// whose value is full.
uint64_t search_depth(query_range queries, uint32_t at)
{
    constexpr uint64_t rows_a_grouped_place = 4;
    const search_query &query = queries.query(at);
    return query.k * (queries.options(at).group.limit > 0 ? rows_a_grouped_place : 1) +
           query.exclude.count;
}

uint32_t search_sample_rank(query_range queries, uint32_t at, uint32_t sample_tiles)
{
    return rank_for(search_depth(queries, at), queries.job.row_count, sample_tiles);
}

// A scan may find a row for each of a query's vectors, so the set then has the rows offered too.
row_set search_set_for(query_range queries, uint32_t at, const search_plan &plan)
{
    const search_query &query = queries.query(at);
    const uint64_t seen = queries.job.by_candidates              ? query.candidates.count
                          : queries.options(at).vector_count > 1 ? plan.capacity + 1
                                                                 : 0;
    return row_set::sized_for(query.exclude.count + seen, queries.job.row_count);
}

bool search_shares_set(query_range queries, uint32_t a, uint32_t b)
{
    const row_list one = queries.query(a).exclude;
    const row_list other = queries.query(b).exclude;
    return !queries.job.by_candidates && one.numbers == other.numbers && one.count == other.count &&
           queries.options(a).vector_count == 1 && queries.options(b).vector_count == 1;
}

uint32_t search_grouped_rows(query_range queries, uint32_t at)
{
    if (queries.options(at).group.limit == 0)
        return 0;
    return std::min(queries.query(at).k, std::max(queries.job.row_count, 1U));
}
