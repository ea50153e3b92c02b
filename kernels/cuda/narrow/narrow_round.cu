#include "kernels/cuda/narrow/narrow_round.cuh"

#include <algorithm>

static_assert(ROW_TYPE_COUNT == 6, "a row type of integer codes needs its source in source_of()");

namespace
{

constexpr uint64_t least_capacity = 4096;
constexpr uint64_t most_capacity = 1 << 18;
constexpr uint64_t most_listed = 1 << 23; // in all lists together
constexpr uint64_t listed_share = 16;     // of the rows; to fetch more is slower than to read all

// In a smaller table, making the codes of the vectors takes longer than they save.
bool scans_own_codes(const search_job &job)
{
    constexpr uint32_t least_rows = 1 << 14;
    const row_type type = job.format.type;
    return row_has_integer_codes(type) && job.row_count >= least_rows;
}

uint32_t sample_tiles_for(uint32_t row_count, uint32_t vectors, uint64_t depth)
{
    constexpr uint64_t spacing = 32;
    constexpr uint64_t least = 1024;
    const uint64_t tiles = divide_up(row_count, tile_rows);
    const uint64_t most = std::clamp<uint64_t>(most_listed / 2 / vectors, least, 1 << 15);
    return tiles < 4 * depth / 3 ? 0 : min_u64(std::clamp(tiles / spacing, least, most), tiles);
}

// See kernels/narrow.h. Tensor cores cut three times as much as a rounding takes, and they
// cut m.k too.
float slack_for(const search_pass &pass)
{
    const uint32_t dim = pass.format.dim;
    return narrow_slack((pass.by_product ? 3 * (dim + 16) : dim / 8 + 10) + 64);
}

row_fetch fetch_for(const search_job &job, uint64_t listed)
{
    constexpr uint64_t page_bytes = 2 << 20;
    constexpr uint64_t most_pages = 1 << 15;
    constexpr uint64_t most_bytes = 64 << 20;
    constexpr uint64_t most_slots = 1 << 20;
    static_assert(most_slots < SCORE_KEY_WORST, "a slot is never taken for a bound");
    if (!job.narrow || !job.narrow->rows_are_far || job.by_bounds)
        return {};
    const uint64_t page_rows =
        max_u64(page_bytes / job.format.stride, divide_up(job.row_count, most_pages));
    const uint64_t pages = divide_up(job.row_count, page_rows);
    const uint64_t slots = std::min(
        {listed, pages * row_fetch::page_places, most_bytes / job.format.stride, most_slots});
    return {static_cast<uint32_t>(slots), static_cast<uint32_t>(pages),
            static_cast<uint32_t>(page_rows)};
}

narrow_pass source_of(const search_job &job)
{
    if (!narrow_copy_serves(job))
        return {.source = job.format.type == ROW_INT4 ? code_source::rows_of_4_bits
                                                      : code_source::rows_of_8_bits,
                .format = {.dim = job.format.dim}};
    const narrow_copy &copy = *job.narrow;
    return {.source =
                copy.format.bits == 4 ? code_source::copy_of_4_bits : code_source::copy_of_8_bits,
            .format = copy.format,
            .tiles = copy.tiles + narrow_bytes(copy.format, job.first),
            .axis = copy.axis,
            .centre = copy.centre,
            .rows_are_far = copy.rows_are_far || job.by_bounds,
            .by_bounds = job.by_bounds};
}

} // namespace

narrow_plan narrow_plan_for(const search_job &job, uint32_t vectors, uint64_t depth)
{
    if (job.by_candidates || job.row_count == 0 || !(job.narrow || scans_own_codes(job)))
        return {};
    const uint64_t capacity =
        min_u64(std::clamp(job.row_count / listed_share, least_capacity, most_capacity),
                most_listed / vectors);
    if (job.row_count > capacity && 2 * depth > capacity)
        return {};
    narrow_plan plan = {static_cast<uint32_t>(min_u64(capacity, job.row_count)),
                        sample_tiles_for(job.row_count, vectors, depth)};
    const auto take = [&](uint64_t bytes) {
        const size_t start = plan.bytes;
        plan.bytes += round_up(bytes, 256);
        return start;
    };
    plan.vectors = take(vectors * sizeof(coded_vector));
    plan.codes = take(round_up(vectors, wide_panel) * round_up(job.format.dim, code_chunk));
    plan.counts = take(vectors * count_spacing * sizeof(uint32_t));
    plan.lists = take(uint64_t{vectors} * plan.capacity * sizeof(uint64_t));
    plan.fetch = fetch_for(job, uint64_t{vectors} * plan.capacity);
    plan.page_counts = take((plan.fetch.pages + 1) * sizeof(uint32_t));
    plan.wanted = take(plan.fetch.pages * row_fetch::page_places * sizeof(uint2));
    plan.fetched = take(uint64_t{plan.fetch.slots} * job.format.stride);
    return plan;
}

bool narrow_copy_serves(const search_job &job)
{
    return job.narrow && job.first + job.row_count <= job.narrow->row_count;
}

bool narrow_serves(const search_job &job, const narrow_plan &plan)
{
    return plan.capacity > 0 && (narrow_copy_serves(job) || scans_own_codes(job));
}

void narrow_offer(cuda_stream *on, const search_pass &pass, const narrow_round &round)
{
    auto *scratch = static_cast<uint8_t *>(round.scratch);
    narrow_pass narrow = source_of(round.job);
    narrow.slack = slack_for(pass);
    narrow.panel_vectors = narrow_panel_for(*on->backend, pass.format.dim, pass.vector_count);
    narrow.capacity = round.plan.capacity;
    narrow.sample_tiles = round.samples ? round.plan.sample_tiles : 0;
    narrow.vectors = reinterpret_cast<coded_vector *>(scratch + round.plan.vectors);
    narrow.codes = reinterpret_cast<uint4 *>(scratch + round.plan.codes);
    narrow.counts = reinterpret_cast<uint32_t *>(scratch + round.plan.counts);
    narrow.lists = reinterpret_cast<uint64_t *>(scratch + round.plan.lists);
    narrow.verdicts = round.verdicts;
    std::fill_n(round.verdicts, pass.query_count, narrow_verdict{});
    row_fetch fetch = round.plan.fetch;
    fetch.counts = reinterpret_cast<uint32_t *>(scratch + round.plan.page_counts);
    fetch.wanted = reinterpret_cast<uint2 *>(scratch + round.plan.wanted);
    fetch.rows = scratch + round.plan.fetched;

    if (fetch.slots > 0)
        cuda_clear(reinterpret_cast<stream *>(on), fetch.counts,
                   (fetch.pages + 1) * sizeof(uint32_t));
    narrow_code_vectors(on, pass, narrow);
    if (narrow.sample_tiles > 0) {
        narrow_sample(on, pass, narrow);
        narrow_raise_by_sample(on, pass, narrow);
    }
    narrow_scan(on, pass, narrow);
    narrow_raise_by_lists(on, pass, narrow);
    if (fetch.slots > 0) {
        narrow_fetch(on, pass, narrow, fetch);
        narrow_offer_survivors(on, pass, narrow, fetch);
    }
    narrow_offer_survivors(on, pass, narrow, {});
}
