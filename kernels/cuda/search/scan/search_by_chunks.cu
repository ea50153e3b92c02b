// The scan for one panel of queries, and rows of any length.
#include "kernels/cuda/search/scan/search_score_filter.cuh"

namespace
{

template <row_type type, unsigned columns>
__device__ __forceinline__ void add_chunk(const scan_block &block, const tile_chunk<type> &chunk,
                                          uint32_t at, panel_products<columns> &sums)
{
    const uint32_t first = at * chunk_pairs * columns * warp_lanes;
    if (block.shape.staged_vectors) {
        add_products<type>(sums, chunk.fragments(), [&](unsigned pair, unsigned column) {
            return staged_operands(block.operands + first + (pair * columns + column) * warp_lanes);
        });
    } else {
        const uint4 *stored = block.batch_operands() + first;
        add_products<type>(sums, chunk.fragments(), [&](unsigned pair, unsigned column) {
            return stored_operands(stored + (pair * columns + column) * warp_lanes,
                                   threadIdx.x % warp_lanes);
        });
    }
}

constexpr unsigned resident_threads(row_type type, unsigned columns)
{
    return columns == wide_panel_columns ? 256 : row_is_quantised(type) ? 512 : 384;
}

// A warp takes 32 rows at a time, and sums their products a chunk at a time. Blocks with the same
// rows run side by side and share them in L2. Bound by memory bandwidth for one panel.
template <row_type type, bool bounded, unsigned columns>
__global__ void __launch_bounds__(resident_threads(type, columns), 1)
    scan_tiles(const __grid_constant__ search_pass pass, const __grid_constant__ scan_shape shape)
{
    extern __shared__ uint4 memory[];
    warp_score_filter<type, bounded, columns> score_filter = {{pass, shape, memory}};
    score_filter.run([&](uint32_t row) {
        const row_scale scale = score_filter.scale_of(row);
        panel_products<columns> sums;
        clear_products(sums);
        row_sums norms[quad_rows] = {};
        for (uint32_t at = 0; at < shape.layout.chunks && score_filter.eligible; at++) {
            tile_chunk<type> chunk;
            chunk.load(pass, shape.access, row, at);
            if constexpr (bounded)
                chunk.measure(norms);
            add_chunk(score_filter.block, chunk, at, sums);
        }
        score_filter.set_terms(norms, scale);
        score_filter.take(sums, 0);
    });
}

template <row_type type, bool bounded>
struct narrow_kernels {
    static scan_kernel get()
    {
        return kernel_of<scan_tiles<type, bounded, narrow_panel_columns>,
                         resident_threads(type, narrow_panel_columns), all_shared_bytes>();
    }
};

template <row_type type, bool bounded>
struct wide_kernels {
    static scan_kernel get()
    {
        return kernel_of<scan_tiles<type, bounded, wide_panel_columns>,
                         resident_threads(type, wide_panel_columns), all_shared_bytes>();
    }
};

} // namespace

scan_kernel scan_by_chunks(const search_pass &pass)
{
    return pass.layout().panel_queries == wide_panel ? scan_kernel_for<wide_kernels>(pass)
                                                     : scan_kernel_for<narrow_kernels>(pass);
}
