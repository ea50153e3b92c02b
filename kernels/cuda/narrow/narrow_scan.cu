// The scan of codes, over the whole table or over a sample of its tiles, and its launch: how
// vectors are cut into batches, and tiles dealt to blocks.
#include <algorithm>

#include "kernels/cuda/narrow/narrow_filter.cuh"

namespace
{

constexpr unsigned small_block = group_warps * warp_lanes;

constexpr unsigned resident_threads(unsigned columns)
{
    return columns == wide_panel_columns ? 384 : 512;
}

// The blocks of a wave take turns through its part of the table, so lists come nearly in order.
struct code_scan_shape {
    uint32_t tiles;         // of the table, or of the sample
    uint32_t sample_step;   // in 65,536ths of a tile; 0 for the whole table
    uint32_t batch_vectors; // several panels only if a row is one chunk
    uint32_t staged_lines;  // 0 if a batch's codes are too large for shared memory
    uint32_t wave_blocks;   // for one batch
    uint32_t turns;         // of a block

    __host__ __device__ size_t shared_bytes(unsigned warps) const
    {
        return staged_lines * sizeof(uint4) + batch_vectors * sizeof(vector_factors) +
               warps * sizeof(survivor_queue);
    }
};

// A sample takes one tile at random from each of equal strata.
__device__ __forceinline__ uint32_t tile_at(const code_scan_shape &shape, uint32_t place)
{
    place = min(place, shape.tiles - 1);
    if (shape.sample_step == 0)
        return place;
    const auto first = static_cast<uint32_t>(uint64_t{place} * shape.sample_step >> 16);
    const auto end = static_cast<uint32_t>(uint64_t{place + 1} * shape.sample_step >> 16);
    return first + __umulhi(static_cast<uint32_t>(mix_u64(place + 1)), end - first);
}

// Copies the batch into shared memory. False if none of its lists takes rows.
__device__ __forceinline__ bool stage_batch(const search_pass &pass, const narrow_pass &narrow,
                                            const code_scan_shape &shape, uint4 *codes,
                                            vector_factors *factors)
{
    const uint32_t first = blockIdx.x * shape.batch_vectors;
    const uint32_t all_lines =
        round_up(pass.vector_count, narrow.panel_vectors) * narrow.code_lines();
    const uint32_t lines = min(shape.staged_lines, all_lines - first * narrow.code_lines());
#pragma unroll 4
    for (uint32_t at = threadIdx.x; at < lines; at += blockDim.x)
        codes[at] = SPAN(narrow.codes, first * narrow.code_lines() + at, all_lines);
    bool any_open = false;
    for (uint32_t at = threadIdx.x; at < shape.batch_vectors; at += blockDim.x) {
        factors[at] = vector_factors::closed();
        if (first + at >= pass.vector_count)
            continue;
        const coded_vector coded = narrow.vectors[first + at];
        const float cutoff = shape.sample_step ? 0 : cutoff_score(pass, coded.query);
        if (__ldcg(&narrow.count_of(first + at)) > narrow.capacity)
            continue;
        factors[at] = vector_factors::of(coded, cutoff);
        any_open = true;
    }
    publish_operands();
    return __syncthreads_or(any_open);
}

template <unsigned columns>
__device__ __forceinline__ void multiply_chunk(code_products<columns> &sums, code_fragments &rows,
                                               const uint4 *staged, const uint4 *stored, bool adds)
{
    if constexpr (columns == wide_panel_columns) {
        multiply_code_panel(sums, rows, staged, adds);
    } else {
        if (!adds)
            clear_code_products(sums);
        if (stored)
            add_code_products(sums, rows, stored, [](const uint4 *matrices) {
                return stored_operands(matrices, threadIdx.x % warp_lanes);
            });
        else
            add_code_products(sums, rows, staged, staged_operands);
    }
}

// A warp takes 32 rows at a time, a chunk at a time, against each panel of its block's batch.
// Blocks with the same rows run side by side and share them in L2. It loads the next chunk ahead if
// it has the registers. Bound by memory bandwidth for few vectors, and else by the tensor cores.
template <typename Tile, unsigned columns>
__global__ void __launch_bounds__(resident_threads(columns), 1)
    scan_codes(const __grid_constant__ search_pass pass, const __grid_constant__ narrow_pass narrow,
               const __grid_constant__ code_scan_shape shape)
{
    constexpr bool loads_ahead = columns < wide_panel_columns || sizeof(Tile::codes) <= 64;
    constexpr uint32_t chunk_lines = 8 * columns * code_chunk / sizeof(uint4);
    extern __shared__ uint4 memory[];
    const unsigned warps = blockDim.x / warp_lanes;
    // By way of a shuffle, the compiler knows that the lanes agree on it.
    const unsigned warp = __shfl_sync(all_lanes, threadIdx.x / warp_lanes, 0);
    auto *factors = reinterpret_cast<vector_factors *>(memory + shape.staged_lines);
    bound_filter<columns> filter = {
        pass,
        narrow,
        factors,
        blockIdx.x * shape.batch_vectors,
        reinterpret_cast<survivor_queue *>(factors + shape.batch_vectors)[warp],
        narrow.chunks() == 1 && shape.sample_step == 0};
    const uint32_t stride = shape.wave_blocks * warps;
    const uint32_t first = blockIdx.y / shape.wave_blocks * shape.turns * stride +
                           blockIdx.y % shape.wave_blocks * warps;
    const uint32_t end = min(first + shape.turns * stride, shape.tiles);
    const uint32_t chunks = narrow.chunks();
    const uint32_t vectors = min(shape.batch_vectors, pass.vector_count - filter.first_vector);
    const uint4 *stored =
        shape.staged_lines ? nullptr : narrow.codes + filter.first_vector * narrow.code_lines();

    Tile::prefetch(pass, narrow, tile_at(shape, first + warp), 0);
    follow_previous_kernel();
    Tile loaded;
    if (loads_ahead)
        loaded.load(pass, narrow, tile_at(shape, first + warp), 0);
    if (!stage_batch(pass, narrow, shape, memory, factors))
        return;
    for (uint32_t turn = first; turn < end; turn += stride) {
        const uint32_t tile = tile_at(shape, turn + warp);
        const uint32_t next = tile_at(shape, turn + warp + stride);
        const bool goes_on = turn + stride < end;
        const float rest = filter.start_tile(turn + warp < shape.tiles ? tile : pass.tile_count());
        if (goes_on)
            filter.prefetch(next);
        code_products<columns> sums;
        code_fragments rows;
#pragma unroll 1
        for (uint32_t chunk = 0, panel = 0; panel < vectors;) {
            const bool is_last = chunk + 1 == chunks;
            if (panel == 0) {
                if (!loads_ahead)
                    loaded.load(pass, narrow, tile, chunk);
                rows = loaded.codes.fragments();
                loaded.measure(rows, chunk);
                if (is_last)
                    filter.set_rows(loaded.own_row(narrow), rest);
                if (loads_ahead && (goes_on || !is_last))
                    loaded.load(pass, narrow, is_last ? next : tile, is_last ? 0 : chunk + 1);
                else if (goes_on || !is_last)
                    Tile::prefetch(pass, narrow, is_last ? next : tile, is_last ? 0 : chunk + 1);
            }
            const uint32_t lines = chunk * chunk_lines + panel * (code_chunk / sizeof(uint4));
            if (filter.folds)
                filter.rows.template add_to<true>(sums, factors + panel);
            multiply_chunk(sums, rows, memory + lines, stored ? stored + lines : nullptr,
                           filter.folds || chunk > 0);
            if (!is_last) {
                chunk++;
                continue;
            }
            if (!filter.folds)
                filter.rows.template add_to<false>(sums, factors + panel);
            if (shape.sample_step)
                filter.sample(sums, panel, turn + warp);
            else
                filter.sift(sums, panel);
            panel += 8 * columns;
        }
    }
    filter.drain();
}

template <typename Tile>
auto kernel_for_panel(uint32_t panel_vectors)
{
    return panel_vectors == wide_panel
               ? kernel_of<scan_codes<Tile, wide_panel_columns>,
                           resident_threads(wide_panel_columns), all_shared_bytes>()
               : kernel_of<scan_codes<Tile, narrow_panel_columns>,
                           resident_threads(narrow_panel_columns), all_shared_bytes>();
}

auto kernel_for(const narrow_pass &narrow)
{
    switch (narrow.source) {
    case code_source::copy_of_4_bits:
        return kernel_for_panel<copy_tile<4>>(narrow.panel_vectors);
    case code_source::copy_of_8_bits:
        return kernel_for_panel<copy_tile<8>>(narrow.panel_vectors);
    case code_source::rows_of_4_bits:
        return kernel_for_panel<table_tile<4>>(narrow.panel_vectors);
    case code_source::rows_of_8_bits:
        break;
    }
    return kernel_for_panel<table_tile<8>>(narrow.panel_vectors);
}

// The fewest batches that shared memory holds. A panel that it cannot hold stays in global memory.
uint32_t choose_batches(code_scan_shape &shape, const narrow_pass &narrow, uint32_t vectors,
                        unsigned warps, size_t shared_bytes)
{
    const uint32_t panel = narrow.panel_vectors;
    uint32_t batches = 0;
    for (uint32_t most = narrow.chunks() == 1 ? search_group_limit : panel; most >= panel;
         most /= 2) {
        batches = divide_up(vectors, most);
        shape.batch_vectors = round_up(divide_up(vectors, batches), panel);
        shape.staged_lines = shape.batch_vectors * narrow.code_lines();
        if (shape.shared_bytes(warps) <= shared_bytes)
            return divide_up(vectors, shape.batch_vectors);
    }
    shape.staged_lines = 0;
    return batches;
}

// Blocks are short, so that a lookup soon finds room, and they come in whole waves.
uint64_t waves_for(const code_scan_shape &shape, const narrow_pass &narrow, uint32_t batches,
                   unsigned processors)
{
    constexpr double block_us = 180;
    // What one multiprocessor spends on a tile: reading it, or bounding its scores.
    const double tile_us = narrow.chunks() * std::max(0.14, 0.0011 * shape.batch_vectors);
    return static_cast<uint64_t>(tile_us * shape.tiles * batches / processors / block_us) + 1;
}

void launch(cuda_stream *on, const search_pass &pass, const narrow_pass &narrow, uint32_t tiles,
            uint32_t sample_step)
{
    const cuda_backend &device = *on->backend;
    const auto kernel = kernel_for(narrow);
    const unsigned resident = kernel.limits.threads;
    code_scan_shape shape = {tiles, sample_step};
    const uint32_t batches = choose_batches(shape, narrow, pass.vector_count, resident / warp_lanes,
                                            device.shared_bytes);
    // Small blocks overlap one's start and end with the others' work, but each needs its own codes.
    const bool fit = shape.shared_bytes(group_warps) * (resident / small_block) <=
                     std::min<size_t>(device.shared_bytes, 128 << 10);
    const unsigned threads = fit ? small_block : resident;
    const unsigned warps = threads / warp_lanes;
    const uint64_t turns = divide_up(tiles, warps);
    const uint64_t places = device.multiprocessors * (resident / threads);
    const uint64_t blocks = std::clamp<uint64_t>(
        waves_for(shape, narrow, batches, device.multiprocessors) * places / batches, 1,
        min_u64(turns, most_grid_rows));
    shape.wave_blocks = blocks / max_u64(blocks * batches / places, 1);
    shape.wave_blocks = std::max(shape.wave_blocks, 1U);
    const uint64_t waves = blocks / shape.wave_blocks;
    shape.turns = divide_up(turns, waves * shape.wave_blocks);
    search_launch(on, kernel,
                  {dim3(batches, waves * shape.wave_blocks), threads, shape.shared_bytes(warps)},
                  pass, narrow, shape);
}

} // namespace

uint32_t narrow_panel_for(const cuda_backend &device, uint32_t dim, uint32_t vectors)
{
    const auto lines =
        static_cast<uint32_t>(wide_panel * round_up(dim, code_chunk) / sizeof(uint4));
    const code_scan_shape wide = {.batch_vectors = wide_panel, .staged_lines = lines};
    const bool fits =
        wide.shared_bytes(resident_threads(wide_panel_columns) / warp_lanes) <= device.shared_bytes;
    return fits && vectors > (dim <= code_chunk ? 2 : 1) * narrow_panel ? wide_panel : narrow_panel;
}

void narrow_sample(cuda_stream *on, const search_pass &pass, const narrow_pass &narrow)
{
    launch(on, pass, narrow, narrow.sample_tiles,
           min_u64((uint64_t{pass.tile_count()} << 16) / narrow.sample_tiles, UINT32_MAX));
}

void narrow_scan(cuda_stream *on, const search_pass &pass, const narrow_pass &narrow)
{
    launch(on, pass, narrow, pass.tile_count(), 0);
}
