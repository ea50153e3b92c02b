// Scoring rows in bulk, without tensor cores: those that a scan has marked, or else all. A row is
// read once for up to 32 queries, and the copies of one vector are scored once.
#include <algorithm>

#include "kernels/cuda/search/search_score.cuh"

namespace
{

constexpr unsigned marked_threads = 256;
constexpr unsigned block_warps = marked_threads / warp_lanes;
constexpr unsigned warp_teams = warp_lanes / team_lanes;

// A warp takes `span` tiles for `batch` queries.
struct walk_shape {
    uint32_t batch;
    uint32_t batches;
    uint32_t span;
    uint32_t spans;
};

__device__ unsigned lowest_bit(uint32_t bits)
{
    return __ffs(static_cast<int>(bits)) - 1;
}

// Takes the lowest bits out of a word that the warp agrees on, one for each team. Returns the
// team's own, or 0.
__device__ uint32_t deal(uint32_t &bits)
{
    uint32_t own = 0;
#pragma unroll
    for (unsigned team = 0; team < warp_teams; team++) {
        own = team == threadIdx.x % warp_lanes / team_lanes ? bits & (0U - bits) : own;
        bits &= bits - 1;
    }
    return own;
}

// For the lane's share of its team's two rows.
template <typename Unit>
__device__ bool shares_differ(const uint8_t *a, const uint8_t *b, uint32_t stride)
{
    Unit difference = 0;
#pragma unroll 4
    for (uint32_t at = threadIdx.x % team_lanes; at < stride / sizeof(Unit); at += team_lanes)
        difference |= reinterpret_cast<const Unit *>(a)[at] ^ reinterpret_cast<const Unit *>(b)[at];
    return difference != 0;
}

// Not inlined, since it is long and has two callers.
__device__ __noinline__ float score_of(const search_pass &pass, uint32_t query, uint32_t row)
{
    return best_by_team(pass, pass.task_of(query), row).score;
}

// Lane i looks after the batch's query i.
struct marked_walk {
    const search_pass &pass;
    const uint32_t first_query;
    const uint32_t query_count;
    const unsigned lane = threadIdx.x % warp_lanes;
    const uint32_t own_query = first_query + min(lane, query_count - 1);
    const uint64_t cutoff = pass.task_of(own_query).cutoff;
    // What a tie with the cutoff goes by.
    const int64_t last_id = pass.ids && rank_key_position(cutoff) != UINT32_MAX
                                ? pass.ids[rank_key_position(cutoff)]
                                : rank_key_position(cutoff);

    // The row that others are compared with, and the lane's query's score for it.
    uint32_t original = pass.row_count;
    bool is_scored = false;
    float original_score = 0;

    __device__ void offer(uint32_t query, uint32_t row, float score) const
    {
        const uint64_t key = pass.key_of(row, score);
        if (pass.wants(query, key) && !pass.task_of(query).set.has(row))
            pass.offer(query, key);
    }

    __device__ uint32_t wanted_rows(uint32_t tile) const
    {
        const query_task &task = pass.task_of(own_query);
        uint32_t rows = pass.unskipped_rows(tile) & pass.allowed_rows(task, tile);
        if (pass.marks)
            rows &= pass.marked_rows(task.mark_slot, tile);
        for (uint32_t left = pass.has_filters ? rows : 0; left; left &= left - 1)
            if (!tag_filter_passes(task.asked.filter,
                                   pass.tags_of(tile * tile_rows + lowest_bit(left))))
                rows ^= left & (0U - left);
        return rows;
    }

    // Those of a tile's `rows` that equal the original. Two bytes tell most others apart.
    __device__ uint32_t copies_among(uint32_t tile, uint32_t rows) const
    {
        const uint32_t stride = pass.format.stride;
        const uint8_t *model = pass.row_at(original);
        const auto start = [](const uint8_t *row) {
            return *reinterpret_cast<const uint16_t *>(row);
        };
        rows = __ballot_sync(all_lanes,
                             (rows >> lane & 1U) &&
                                 start(pass.row_at(tile * tile_rows + lane)) == start(model));
        uint32_t others = 0;
        for (uint32_t left = rows; left;) {
            const uint32_t bit = deal(left);
            const uint8_t *row = bit ? pass.row_at(tile * tile_rows + lowest_bit(bit)) : model;
            const bool differs = stride % 8 == 0   ? shares_differ<uint64_t>(row, model, stride)
                                 : stride % 4 == 0 ? shares_differ<uint32_t>(row, model, stride)
                                                   : shares_differ<uint16_t>(row, model, stride);
            others |= differs ? bit : 0;
        }
        return rows & ~__reduce_or_sync(all_lanes, others);
    }

    // A tile without a copy of the original gives the next one.
    __device__ uint32_t find_copies(uint32_t tile, uint32_t rows)
    {
        const uint32_t copies = original < pass.row_count ? copies_among(tile, rows) : 0;
        if (copies)
            return copies;
        original = tile * tile_rows + lowest_bit(rows);
        is_scored = false;
        return (rows & (0U - rows)) | copies_among(tile, rows & (rows - 1));
    }

    // The lane's query's score for a row, if it asks for one. The teams take different queries.
    __device__ float score_for_lanes(uint32_t row, bool asks) const
    {
        const uint32_t asking = __ballot_sync(all_lanes, asks);
        const unsigned rank = __popc(asking & ((1U << lane) - 1));
        float own = 0;
        for (uint32_t left = asking, step = 0; left; step++) {
            const uint32_t bit = deal(left);
            const float score = bit ? score_of(pass, first_query + lowest_bit(bit), row) : 0;
            const float dealt = __shfl_sync(all_lanes, score, rank % warp_teams * team_lanes);
            own = rank / warp_teams == step ? dealt : own;
        }
        return own;
    }

    // Those of a tile's `copies` that may reach the lane's cutoff. Most lose a tie, and finding
    // that out for each would wait for memory.
    __device__ uint32_t copies_in_reach(uint32_t tile, uint32_t copies) const
    {
        const uint32_t first = tile * tile_rows;
        const bool is_bare = rank_key_position(cutoff) == UINT32_MAX;
        if (pass.has_boost)
            return copies;
        const int64_t own =
            pass.ids && (copies >> lane & 1U) ? pass.ids[first + lane] : first + lane;
        uint32_t winners = 0;
        for (uint32_t left = copies; left; left &= left - 1)
            winners |=
                __shfl_sync(all_lanes, own, lowest_bit(left)) <= last_id ? left & (0U - left) : 0;
        const uint32_t key = score_key(original_score, pass.largest());
        return key < cutoff >> 32 ? 0 : key > cutoff >> 32 || is_bare ? copies : winners;
    }

    __device__ void offer_copies(uint32_t tile, uint32_t rows, uint32_t copies)
    {
        const bool asks = (rows & copies) && !is_scored;
        const float score = score_for_lanes(original, asks);
        original_score = asks ? score : original_score;
        is_scored |= asks;
        for (rows &= copies_in_reach(tile, copies); rows; rows &= rows - 1)
            offer(own_query, tile * tile_rows + lowest_bit(rows), original_score);
    }

    // A row at a time, so that it is read from L2 once.
    __device__ void offer_by_rows(uint32_t tile, uint32_t others, uint32_t any_others) const
    {
        for (; any_others; any_others &= any_others - 1) {
            const uint32_t row = tile * tile_rows + lowest_bit(any_others);
            const bool asks = others >> lowest_bit(any_others) & 1U;
            const float score = score_for_lanes(row, asks);
            if (asks)
                offer(own_query, row, score);
        }
    }

    // The teams take different rows, and then the lanes offer one each.
    __device__ void offer_by_queries(uint32_t tile, uint32_t others) const
    {
        for (uint32_t queries = __ballot_sync(all_lanes, others != 0); queries;
             queries &= queries - 1) {
            const uint32_t query = first_query + lowest_bit(queries);
            uint32_t own_row = pass.row_count;
            float own_score = 0;
            uint32_t left = __shfl_sync(all_lanes, others, lowest_bit(queries));
            for (unsigned step = 0; left; step++) {
                const uint32_t bit = deal(left);
                const uint32_t row = bit ? tile * tile_rows + lowest_bit(bit) : pass.row_count;
                const float score = bit ? score_of(pass, query, row) : 0;
                if (step == lane % team_lanes) {
                    own_row = row;
                    own_score = score;
                }
                __syncwarp();
            }
            if (own_row < pass.row_count)
                offer(query, own_row, own_score);
        }
    }

    // Asks L2 for all that the tile's steps would wait for in turn.
    __device__ void prefetch(uint32_t tile, uint32_t rows) const
    {
        constexpr uint32_t line_bytes = 128;
        constexpr uint32_t most_bytes = 1024;
        const uint32_t row = tile * tile_rows + lane;
        if (pass.marks && tile + 1 < pass.tile_count())
            prefetch_line(&pass.marked_rows(pass.task_of(own_query).mark_slot, tile + 1));
        if (!(rows >> lane & 1U))
            return;
        if (pass.ids)
            prefetch_line(pass.ids + row);
        for (uint32_t at = line_bytes; at < min(pass.format.stride, most_bytes); at += line_bytes)
            prefetch_line(pass.row_at(row) + at);
    }

    __device__ void walk(uint32_t tile, uint32_t end)
    {
        for (; tile < end; tile++) {
            const bool is_open = lane < query_count && !pass.overflowed(own_query);
            const uint32_t wanted = wanted_rows(tile);
            const uint32_t rows = is_open ? wanted : 0;
            if (!__any_sync(all_lanes, is_open))
                return;
            const uint32_t any_rows = __reduce_or_sync(all_lanes, rows);
            if (any_rows == 0)
                continue;
            prefetch(tile, any_rows);
            const uint32_t copies = find_copies(tile, any_rows);
            offer_copies(tile, rows, copies);
            const uint32_t pairs = __reduce_add_sync(all_lanes, __popc(rows & ~copies));
            if (pairs >= (warp_teams - 1) * __popc(any_rows & ~copies))
                offer_by_rows(tile, rows & ~copies, any_rows & ~copies);
            else
                offer_by_queries(tile, rows & ~copies);
        }
    }
};

// Neighbouring warps take the same tiles for the next queries. Bound by its instructions, so for
// each pair many times slower than the scan.
__global__ void __launch_bounds__(marked_threads, 4)
    score_marked_rows(const __grid_constant__ search_pass pass, walk_shape shape)
{
    follow_previous_kernel();
    const uint64_t warp = uint64_t{blockIdx.x} * block_warps + threadIdx.x / warp_lanes;
    if (warp >= uint64_t{shape.spans} * shape.batches)
        return;
    const uint32_t start = scattered(warp / shape.batches, shape.spans) * shape.span;
    const uint32_t first = static_cast<uint32_t>(warp % shape.batches) * shape.batch;
    marked_walk walker = {pass, first, min(shape.batch, pass.query_count - first)};
    walker.walk(start, min(start + shape.span, pass.tile_count()));
}

} // namespace

void search_score_marked(cuda_stream *on, const search_pass &pass)
{
    // A warp takes at most about this much, and less while the device would not be full.
    constexpr uint64_t warp_bytes = 160 << 10;
    const uint64_t tiles = pass.tile_count();
    const uint64_t filling = tiles * pass.query_count / (64 * on->backend->multiprocessors);
    walk_shape shape;
    shape.batch = std::clamp<uint64_t>(filling, 1, std::min(pass.query_count, warp_lanes));
    shape.batches = divide_up(pass.query_count, shape.batch);
    shape.span = std::max(
        min_u64(filling / shape.batch, warp_bytes / (tile_rows * (pass.format.stride + 64))),
        divide_up(tiles * shape.batches, INT32_MAX));
    shape.spans = divide_up(tiles, shape.span);
    const auto blocks =
        static_cast<unsigned>(divide_up(uint64_t{shape.spans} * shape.batches, block_warps));
    search_launch(on, kernel_of<score_marked_rows, marked_threads>(), {blocks, marked_threads},
                  pass, shape);
}
