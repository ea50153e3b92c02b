// The kernels that score exactly without tensor cores: the scan's survivors, or every row.
#include <algorithm>

#include "kernels/cuda/search/search_score.cuh"

namespace
{

constexpr unsigned exact_threads = 256;
constexpr unsigned block_teams = exact_threads / team_lanes;
constexpr unsigned block_warps = exact_threads / warp_lanes;

// A team a survivor, and a row of blocks a query. Bound by memory bandwidth.
__global__ void __launch_bounds__(exact_threads, 4)
    rescore_survivors(const __grid_constant__ search_pass pass)
{
    follow_previous_kernel();
    const uint32_t query = blockIdx.y;
    const uint64_t cutoff = SPAN(pass.tasks, query, pass.query_count).cutoff;
    const uint32_t count = pass.terms[query].sits_out ? 0 : pass.stored(query);
    uint64_t *keys = pass.keys_of(query);
    for (uint32_t at = blockIdx.x * block_teams + threadIdx.x / team_lanes; at < count;
         at += gridDim.x * block_teams) {
        const uint64_t key = exact_key(pass, query, static_cast<uint32_t>(SPAN(keys, at, count)));
        if (leads_team())
            keys[at] = key >= cutoff ? key : 0;
    }
}

// Whether each row of a whole tile, which is not the first, equals the row before it.
template <typename Unit>
__device__ bool tile_repeats(const search_pass &pass, uint32_t tile)
{
    constexpr unsigned depth = 8;
    const uint32_t row_units = pass.format.stride / sizeof(Unit);
    const uint32_t units = tile_rows * row_units;
    const Unit *before = reinterpret_cast<const Unit *>(pass.row_at(tile * tile_rows - 1));
    for (uint32_t start = 0; start < units; start += depth * warp_lanes) {
        Unit difference = 0;
#pragma unroll
        for (unsigned step = 0; step < depth; step++) {
            const uint32_t at =
                min(start + step * warp_lanes + threadIdx.x % warp_lanes, units - 1);
            difference |= before[at] ^ SPAN(before, row_units + at, row_units + units);
        }
        if (__any_sync(all_lanes, difference != 0))
            return false;
    }
    return true;
}

// A warp a tile. Bound by memory bandwidth where rows repeat; it leaves other tiles at once.
__global__ void __launch_bounds__(exact_threads)
    mark_repeats(const __grid_constant__ search_pass pass, uint8_t *bits, uint32_t *fresh_tiles)
{
    static_assert(block_warps == 8, "a block writes one byte");
    __shared__ bool repeats[block_warps];
    const uint32_t tile = blockIdx.x * block_warps + threadIdx.x / warp_lanes;
    const uint32_t stride = pass.format.stride;
    const bool own = tile > 0 && tile < pass.row_count / tile_rows &&
                     (stride % 8 == 0   ? tile_repeats<uint64_t>(pass, tile)
                      : stride % 4 == 0 ? tile_repeats<uint32_t>(pass, tile)
                                        : tile_repeats<uint16_t>(pass, tile));
    if (threadIdx.x % warp_lanes == 0)
        repeats[threadIdx.x / warp_lanes] = own;
    __syncthreads();
    if (threadIdx.x != 0)
        return;
    unsigned byte = 0;
    for (unsigned warp = 0; warp < block_warps; warp++)
        byte |= unsigned{repeats[warp]} << warp;
    SPAN(bits, blockIdx.x, gridDim.x) = byte;
    if (byte != 0xff)
        atomicAdd(fresh_tiles, block_warps - __popc(byte));
}

// One warp's walk over tiles for one query.
struct direct_walk {
    const search_pass &pass;
    const uint32_t query;
    const uint32_t *repeats;
    const query_task &task = SPAN(pass.tasks, query, pass.query_count);
    const unsigned lane = threadIdx.x % warp_lanes;

    // The first tile from `tile` on that is not a repeat, or one at or past `end`.
    __device__ uint32_t next_fresh(uint32_t tile, uint32_t end) const
    {
        while (repeats && tile < end) {
            const uint32_t fresh =
                ~SPAN(repeats, tile / 32, bitmap_words(pass.tile_count())) >> tile % 32;
            if (fresh)
                return tile + __ffs(static_cast<int>(fresh)) - 1;
            tile += 32 - tile % 32;
        }
        return tile;
    }

    // Scores the rows of a tile whose bits are set in `wanted`. Each lane gets its own row's.
    __device__ __forceinline__ float score_rows(uint32_t tile, uint32_t wanted) const
    {
        float own = NAN;
#pragma unroll 1
        for (unsigned step = 0; step < team_lanes; step++) {
            const unsigned place = lane / team_lanes * team_lanes + step;
            if (!(wanted >> place & 1U))
                continue;
            const float score = exact_score(pass, query, tile * tile_rows + place);
            own = place == lane ? score : own;
        }
        return own;
    }

    __device__ bool eligible(uint32_t row) const
    {
        return pass.passes(task.asked.filter, row) && !task.set.has(row);
    }

    // A run of repeated rows is scored once, and left as soon as one of them misses the cutoff.
    __device__ __forceinline__ void walk(uint32_t tile, uint32_t end) const
    {
        while (tile < end && !__any_sync(all_lanes, pass.overflowed(query))) {
            const uint32_t run_end = min(next_fresh(tile, end), end);
            const bool repeated = run_end > tile;
            const uint32_t wanted =
                repeated ? 1 : __ballot_sync(all_lanes, eligible(tile * tile_rows + lane));
            float score = score_rows(tile, wanted);
            if (repeated)
                score = __shfl_sync(all_lanes, score, 0);
            const uint32_t stop = repeated ? run_end : tile + 1;
            for (; tile < stop; tile++) {
                const uint32_t row = tile * tile_rows + lane;
                const uint64_t key = rank_key(score, row, pass.largest());
                const bool goes_on =
                    key >= task.cutoff && (!eligible(row) || pass.offer(query, key));
                if (!__all_sync(all_lanes, goes_on))
                    break;
            }
            tile = stop;
        }
    }
};

// A warp takes `span` tiles for one query, and neighbouring warps the same tiles for the next
// queries. Bound by the latency of L2, so several times slower than the scan for each query.
__global__ void __launch_bounds__(exact_threads, 4)
    score_all_rows(const __grid_constant__ search_pass pass, const uint32_t *repeats, uint32_t span,
                   uint32_t spans)
{
    const uint64_t warp = uint64_t{blockIdx.x} * block_warps + threadIdx.x / warp_lanes;
    if (warp >= uint64_t{spans} * pass.query_count)
        return;
    const uint32_t start = scattered(warp / pass.query_count, spans) * span;
    const direct_walk walker = {pass, static_cast<uint32_t>(warp % pass.query_count), repeats};
    walker.walk(start, min(start + span, pass.tile_count()));
}

} // namespace

void search_rescore(cuda_stream *on, const search_pass &pass, uint32_t expected)
{
    // Few queries get a team for each survivor; more get a few waves of blocks, which loop.
    constexpr uint32_t block_bytes = 512 << 10;
    const uint64_t waves = divide_up(32 * on->backend->multiprocessors, pass.query_count);
    const uint64_t short_lived =
        divide_up(uint64_t{expected} * (pass.format.stride + 256), block_bytes);
    const auto blocks = static_cast<unsigned>(
        min_u64(divide_up(expected, block_teams), max_u64(waves, short_lived)));
    search_launch(on, kernel_of<rescore_survivors, exact_threads>(),
                  {dim3(blocks, pass.query_count), exact_threads}, pass);
}

void search_mark_repeats(cuda_stream *on, const search_pass &pass, uint32_t *bits,
                         uint32_t *fresh_tiles)
{
    const auto bytes = static_cast<unsigned>(bitmap_words(pass.tile_count()) * sizeof *bits);
    cuda_launch(on, kernel_of<mark_repeats, exact_threads>(), {bytes, exact_threads}, pass,
                reinterpret_cast<uint8_t *>(bits), fresh_tiles);
}

void search_directly(cuda_stream *on, const search_pass &pass, repeat_map repeats)
{
    // A warp scores about this many bytes, while there are warps enough to fill the device.
    constexpr uint64_t warp_bytes = 32 << 10;
    constexpr uint64_t longest_span = 1024;
    const uint64_t tiles = pass.tile_count();
    const uint64_t fresh_bytes =
        max_u64(repeats.fresh_tiles, 1) * tile_rows * (pass.format.stride + 64);
    const uint64_t filling = tiles * pass.query_count / (64 * on->backend->multiprocessors);
    const uint64_t fitting = divide_up(tiles * pass.query_count, INT32_MAX);
    const auto span = static_cast<uint32_t>(
        std::max(std::min({warp_bytes * tiles / fresh_bytes, filling, longest_span}), fitting));
    const auto spans = static_cast<uint32_t>(divide_up(tiles, span));
    const auto blocks =
        static_cast<unsigned>(divide_up(uint64_t{spans} * pass.query_count, block_warps));
    cuda_launch(on, kernel_of<score_all_rows, exact_threads>(), {blocks, exact_threads}, pass,
                repeats.bits, span, spans);
}
