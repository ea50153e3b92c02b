// The scan of codes, over the whole table or over a sample of its tiles, and its launch: how
// vectors are cut into batches, and tiles dealt to blocks.
#include <algorithm>
#include <type_traits>

#include "kernels/cuda/narrow/narrow_filter.cuh"

namespace
{

constexpr unsigned small_block = group_warps * warp_lanes;

constexpr unsigned wide_threads = 384;

// As many as have registers.
template <typename Tile>
constexpr unsigned resident_threads(unsigned columns)
{
    return columns == wide_panel_columns || sizeof(Tile::codes) > 64 ? wide_threads : 512;
}

// The blocks of a wave take turns through its part of the table.
struct code_scan_shape {
    uint32_t tiles;         // of the table, or of the sample
    uint32_t sample_step;   // in 65,536ths of a tile; 0 for the whole table
    uint32_t batch_vectors; // several panels only if a row is one chunk
    uint32_t staged_lines;  // 0 if a batch's codes are too large for shared memory
    uint32_t wave_blocks;   // for one batch
    uint32_t turns;         // of a block

    __host__ __device__ size_t shared_bytes(unsigned warps) const
    {
        return staged_lines * sizeof(uint4) +
               batch_vectors * (sizeof(vector_factors) + sizeof(vector_facts)) +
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

// A block's batch of vectors in shared memory, and its tiles.
struct code_block {
    const search_pass &pass;
    const narrow_pass &narrow;
    const code_scan_shape &shape;
    uint4 *const codes;
    vector_factors *const factors = reinterpret_cast<vector_factors *>(codes + shape.staged_lines);
    vector_facts *const facts = reinterpret_cast<vector_facts *>(factors + shape.batch_vectors);
    const uint32_t first_vector = blockIdx.x * shape.batch_vectors;
    const uint32_t vectors = min(shape.batch_vectors, pass.vector_count - first_vector);
    const unsigned warps = blockDim.x / warp_lanes;
    // By way of a shuffle, the compiler knows that the lanes agree on it.
    const unsigned warp = __shfl_sync(all_lanes, threadIdx.x / warp_lanes, 0);
    const uint32_t stride = shape.wave_blocks * warps;
    const uint32_t first = blockIdx.y / shape.wave_blocks * shape.turns * stride +
                           blockIdx.y % shape.wave_blocks * warps;
    const uint32_t end = min(first + shape.turns * stride, shape.tiles);

    // Asks L2 for the warp's first chunks, to arrive while the kernel before this one ends.
    template <typename Tile>
    __device__ __forceinline__ void prefetch_first() const
    {
        const uint32_t chunks = narrow.chunks();
        const uint32_t count = shape.sample_step ? 6 : blockIdx.y < shape.wave_blocks ? 3 : 1;
#pragma unroll 1
        for (uint32_t at = 0, turn = first; at < count && turn < end; turn += stride)
            for (uint32_t chunk = 0; chunk < chunks && at < count; chunk++, at++)
                Tile::prefetch(pass, narrow, tile_at(shape, turn + warp), chunk);
    }

    // False if the vector's list takes no rows.
    __device__ __forceinline__ bool stage_vector(uint32_t at) const
    {
        factors[at] = vector_factors::closed();
        facts[at] = {};
        if (at >= vectors)
            return false;
        const coded_vector coded = narrow.vectors[first_vector + at];
        const bool is_open = __ldcg(&narrow.count_of(first_vector + at)) <= narrow.capacity;
        const query_task &task = pass.task_of(coded.query);
        const float cutoff =
            shape.sample_step ? 0 : fminf(rank_key_score(task.cutoff, true), FLT_MAX);
        facts[at] = {coded.scale,
                     cutoff,
                     coded.query,
                     task.condition,
                     task.first_vector,
                     task.vector_count == 1,
                     is_open};
        if (is_open)
            factors[at] = vector_factors::of(coded, cutoff);
        return is_open;
    }

    // False if no list does.
    __device__ __forceinline__ bool stage() const
    {
        const uint32_t lines = round_up(vectors, narrow.panel_vectors) * narrow.code_lines();
#pragma unroll 4
        for (uint32_t at = threadIdx.x; at < min(lines, shape.staged_lines); at += blockDim.x)
            codes[at] = narrow.codes[first_vector * narrow.code_lines() + at];
        bool any_open = false;
        for (uint32_t at = threadIdx.x; at < shape.batch_vectors; at += blockDim.x)
            any_open |= stage_vector(at);
        publish_operands();
        return __syncthreads_or(any_open);
    }

    template <unsigned columns, bool folds>
    __device__ __forceinline__ bound_filter<columns, folds> filter() const
    {
        return {
            pass,    narrow, first_vector,
            factors, facts,  reinterpret_cast<survivor_queue *>(facts + shape.batch_vectors)[warp]};
    }

    template <unsigned columns, bool folds>
    __device__ __forceinline__ void multiply(code_products<columns> &sums, code_fragments &rows,
                                             uint32_t panel, uint32_t chunk) const
    {
        const uint32_t line = (chunk * 8 * columns + panel) * (code_chunk / sizeof(uint4));
        if constexpr (columns == wide_panel_columns) {
            multiply_code_panel(sums, rows, codes + line, folds || chunk > 0);
        } else {
            if (!folds && chunk == 0)
                clear_code_products(sums);
            if (folds || shape.staged_lines)
                add_code_products(sums, rows, codes + line, staged_operands);
            else
                add_code_products(sums, rows,
                                  narrow.codes + first_vector * narrow.code_lines() + line,
                                  [](const uint4 *matrices) {
                                      return stored_operands(matrices, threadIdx.x % warp_lanes);
                                  });
        }
    }
};

// One warp's walk over its tiles. It loads the next chunk ahead if it has the registers, and else
// asks L2 for it.
template <typename Tile, unsigned columns, bool loads_ahead>
struct code_walk {
    const code_block &block;
    Tile loaded;

    __device__ __forceinline__ void ask_for(uint32_t tile, uint32_t chunk)
    {
        if (loads_ahead)
            loaded.load(block.pass, block.narrow, tile, chunk);
        else
            Tile::prefetch(block.pass, block.narrow, tile, chunk);
    }

    // The chunk that was asked for.
    __device__ __forceinline__ code_fragments take(uint32_t tile, uint32_t chunk)
    {
        if (!loads_ahead)
            loaded.load(block.pass, block.narrow, tile, chunk);
        const code_fragments rows = loaded.codes.fragments();
        loaded.measure(rows, chunk);
        return rows;
    }

    // The whole table, where a row is one chunk.
    __device__ __forceinline__ void fold()
    {
        auto filter = block.filter<columns, true>();
        const uint32_t last = block.shape.tiles - 1;
        ask_for(min(block.first + block.warp, last), 0);
        for (uint32_t turn = block.first; turn < block.end; turn += block.stride) {
            const uint32_t tile = turn + block.warp;
            const uint32_t next = min(tile + block.stride, last);
            code_fragments rows = take(min(tile, last), 0);
            const narrow_row own = loaded.own_row(block.narrow);
            if (turn + block.stride < block.end)
                ask_for(next, 0);
            filter.start_tile(tile, next, own);
#pragma unroll 1
            for (uint32_t panel = 0; panel < block.vectors; panel += 8 * columns) {
                code_products<columns> sums;
                filter.rows.template add_to<true>(sums, block.factors + panel);
                block.multiply<columns, true>(sums, rows, panel, 0);
                filter.sift(sums, panel);
            }
        }
        filter.drain();
    }

    // Any other, and every sample. Either the chunks or the panels are one.
    __device__ __forceinline__ void walk()
    {
        auto filter = block.filter<columns, false>();
        const uint32_t chunks = block.narrow.chunks();
        ask_for(tile_at(block.shape, block.first + block.warp), 0);
        for (uint32_t turn = block.first; turn < block.end; turn += block.stride) {
            const uint32_t place = turn + block.warp;
            const uint32_t tile = tile_at(block.shape, place);
            const uint32_t next = tile_at(block.shape, place + block.stride);
            code_products<columns> sums;
            code_fragments rows;
#pragma unroll 1
            for (uint32_t chunk = 0; chunk + 1 < chunks; chunk++) {
                rows = take(tile, chunk);
                ask_for(tile, chunk + 1);
                block.multiply<columns, false>(sums, rows, 0, chunk);
            }
            rows = take(tile, chunks - 1);
            const narrow_row own = loaded.own_row(block.narrow);
            if (turn + block.stride < block.end)
                ask_for(next, 0);
            filter.start_tile(place < block.shape.tiles ? tile : block.pass.tile_count(), next,
                              own);
#pragma unroll 1
            for (uint32_t panel = 0; panel < block.vectors; panel += 8 * columns) {
                block.multiply<columns, false>(sums, rows, panel, chunks - 1);
                filter.rows.template add_to<false>(sums, block.factors + panel);
                if (block.shape.sample_step)
                    filter.sample(sums, panel, place);
                else
                    filter.sift(sums, panel);
            }
        }
        filter.drain();
    }
};

// A warp takes 32 rows at a time, a chunk at a time, against each panel of its block's batch.
// Blocks with the same rows run side by side and share them in L2. Bound by memory bandwidth for
// few vectors, and else by the tensor cores.
template <typename Tile, unsigned columns>
__global__ void __launch_bounds__(resident_threads<Tile>(columns), 1)
    scan_codes(const __grid_constant__ search_pass pass, const __grid_constant__ narrow_pass narrow,
               const __grid_constant__ code_scan_shape shape)
{
    extern __shared__ uint4 memory[];
    const code_block block = {pass, narrow, shape, memory};
    constexpr bool is_narrow = columns < wide_panel_columns;
    block.prefetch_first<Tile>();
    follow_previous_kernel();
    if (!block.stage())
        return;
    if (narrow.chunks() == 1 && shape.sample_step == 0)
        code_walk<Tile, columns, is_narrow || std::is_same_v<Tile, copy_tile<4>>>{block}.fold();
    else
        code_walk<Tile, columns, is_narrow>{block}.walk();
}

template <typename Tile>
auto kernel_for_panel(uint32_t panel_vectors)
{
    return panel_vectors == wide_panel
               ? kernel_of<scan_codes<Tile, wide_panel_columns>, wide_threads, all_shared_bytes>()
               : kernel_of<scan_codes<Tile, narrow_panel_columns>,
                           resident_threads<Tile>(narrow_panel_columns), all_shared_bytes>();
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
    const bool fits = wide.shared_bytes(wide_threads / warp_lanes) <= device.shared_bytes;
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
