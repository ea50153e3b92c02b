// The scan for many queries, and rows of one chunk.
#include "kernels/cuda/search/scan/search_score_filter.cuh"

namespace
{

constexpr unsigned resident_threads = 384;

// A warp keeps 32 rows in registers, and multiplies them with one panel of the batch after another.
// Bound by memory bandwidth up to about 128 queries, and then by the tensor cores.
template <row_type type, bool bounded>
__global__ void __launch_bounds__(resident_threads, 1)
    scan_tiles(const __grid_constant__ search_pass pass, const __grid_constant__ scan_shape shape)
{
    constexpr uint32_t query_vectors = chunk_pairs * warp_lanes / 8;
    extern __shared__ uint4 memory[];
    warp_score_filter<type, bounded, wide_panel_columns> score_filter = {{pass, shape, memory}};
    score_filter.run([&](uint32_t row) {
        const row_scale scale = score_filter.scale_of(row);
        tile_chunk<type> chunk;
        chunk.load(pass, shape.access, row, 0);
        row_sums norms[quad_rows] = {};
        if constexpr (bounded)
            chunk.measure(norms);
        score_filter.set_terms(norms, scale);
        const chunk_fragments rows = chunk.fragments();
        for (uint32_t start = 0; start < score_filter.block.batch_size(); start += wide_panel) {
            panel_products<wide_panel_columns> sums;
            multiply_panel<type>(sums, rows,
                                 SPAN_RANGE(memory, start * query_vectors,
                                            wide_panel * query_vectors, shape.staged_vectors));
            score_filter.take(sums, start);
        }
    });
}

template <row_type type, bool bounded>
struct kernels {
    static scan_kernel get()
    {
        return kernel_of<scan_tiles<type, bounded>, resident_threads, all_shared_bytes>();
    }
};

} // namespace

scan_kernel scan_by_panels(const search_pass &pass)
{
    return scan_kernel_for<kernels>(pass);
}
