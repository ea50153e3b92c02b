// Launching the tensor-core scan, over the whole table or over a sample of it: how queries are cut
// into batches, and the table into ranges.
#include <algorithm>

#include "kernels/cuda/search/scan/search_block.cuh"

namespace
{

constexpr unsigned small_block = group_warps * warp_lanes;

bool goes_by_panels(operand_layout layout)
{
    return layout.chunks == 1 && layout.panel_queries == wide_panel;
}

// The fewest batches that shared memory holds. A panel that it cannot hold stays in global memory.
void choose_batches(scan_shape &shape, uint32_t queries, unsigned warps, size_t shared_bytes)
{
    const uint32_t panel = shape.layout.panel_queries;
    for (uint32_t most = goes_by_panels(shape.layout) ? 512 : panel; most >= panel; most /= 2) {
        shape.batches = divide_up(queries, most);
        shape.batch_queries = round_up(divide_up(queries, shape.batches), panel);
        shape.staged_vectors = shape.batch_queries / panel * shape.layout.panel_vectors();
        if (scan_block::shared_bytes(shape, warps) <= shared_bytes)
            return;
    }
    shape.staged_vectors = 0;
}

// Small blocks overlap one's start and end with the others' work, but each needs its own operands.
unsigned choose_threads(const scan_shape &shape, unsigned resident, const cuda_backend &device)
{
    // The rest is for loads in flight.
    const size_t roomy = std::min<size_t>(device.shared_bytes, 128 << 10);
    const bool fit =
        scan_block::shared_bytes(shape, group_warps) * (resident / small_block) <= roomy;
    const bool few_tiles =
        uint64_t{shape.tiles} * shape.batches <= uint64_t{group_warps} * device.multiprocessors;
    return fit || few_tiles ? small_block : resident;
}

// Blocks are short, so that a lookup soon finds room, and they come in whole waves.
uint64_t waves_for(const scan_shape &shape, uint32_t stride, unsigned processors)
{
    constexpr double block_us = 180;
    // What one multiprocessor spends on a tile: reading it, or multiplying it.
    const double query_us = goes_by_panels(shape.layout) ? 0.0015 : 0.0025;
    const double tile_us = std::max(tile_rows * stride / 23e3,
                                    shape.layout.chunks * (shape.batch_queries + 48) * query_us);
    return static_cast<uint64_t>(tile_us * shape.tiles * shape.batches / processors / block_us) + 1;
}

void launch(cuda_stream *on, const search_pass &pass, uint32_t tiles, uint64_t sample_step)
{
    const unsigned processors = on->backend->multiprocessors;
    scan_shape shape = {pass.layout(), row_access::of(pass.format),
                        bound_constants::of(pass.format)};
    shape.tiles = tiles;
    shape.sample_step = sample_step;
    const scan_kernel kernel =
        goes_by_panels(shape.layout) ? scan_by_panels(pass) : scan_by_chunks(pass);
    const unsigned resident = kernel.limits.threads;
    choose_batches(shape, pass.vector_count, resident / warp_lanes, on->backend->shared_bytes);
    const unsigned threads = choose_threads(shape, resident, *on->backend);
    const uint64_t blocks =
        waves_for(shape, pass.format.stride, processors) * processors * (resident / threads);
    shape.turns = divide_up(tiles, threads / warp_lanes);
    shape.ranges =
        std::clamp<uint64_t>(blocks / shape.batches, 1, std::min(shape.turns, most_grid_rows));

    search_launch(on, kernel,
                  {dim3(shape.batches, shape.ranges), threads,
                   scan_block::shared_bytes(shape, threads / warp_lanes)},
                  pass, shape);
}

} // namespace

void search_sample(cuda_stream *on, const search_pass &pass)
{
    launch(on, pass, pass.sample_tiles,
           (uint64_t{pass.row_count} << 16) / (pass.sample_tiles * tile_rows));
}

void search_scan(cuda_stream *on, const search_pass &pass)
{
    launch(on, pass, pass.tile_count(), 0);
}
