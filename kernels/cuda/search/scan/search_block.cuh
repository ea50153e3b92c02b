// What a block of the scan works on: a batch of vectors in shared memory, and a range of tiles.
#pragma once

#include <cuda_pipeline.h>

#include "kernels/cuda/search/scan/search_tile.cuh"

constexpr unsigned queue_places = 2 * warp_lanes;

struct scan_shape {
    operand_layout layout;
    row_access access;
    bound_constants constants;
    uint32_t batch_queries; // whole panels
    uint32_t batches;
    uint32_t ranges;
    uint32_t tiles;
    uint32_t turns;          // in each, every warp of a block takes a tile
    uint32_t staged_vectors; // 0 if a batch's operands are too large for shared memory
    uint64_t sample_step;    // rows between samples, times 2^16; 0 for the scan itself
};

// The rows that a warp has yet to offer, and the tags of its tile.
struct warp_shared {
    float products[queue_places];
    uint32_t rows[queue_places];
    uint32_t vectors[queue_places]; // within the batch
    uint64_t tags[tile_rows];
};

struct scan_block {
    const search_pass &pass;
    const scan_shape &shape;
    uint4 *const operands; // where shared memory starts

    static size_t shared_bytes(const scan_shape &shape, unsigned warps)
    {
        return shape.staged_vectors * sizeof(uint4) + warps * sizeof(warp_shared) +
               shape.batch_queries *
                   ((3 + warps) * sizeof(float) + 2 * sizeof(uint16_t) + sizeof(tag_filter));
    }

    __device__ tag_filter *filters() const
    {
        return reinterpret_cast<tag_filter *>(operands + shape.staged_vectors);
    }

    __device__ float *lengths() const
    {
        return reinterpret_cast<float *>(filters() + shape.batch_queries);
    }

    __device__ float *units() const
    {
        return lengths() + shape.batch_queries;
    }

    __device__ float *sums() const
    {
        return units() + shape.batch_queries;
    }

    __device__ uint16_t *owners() const
    {
        return reinterpret_cast<uint16_t *>(sums() + shape.batch_queries);
    }

    __device__ uint16_t *conditions() const
    {
        return owners() + shape.batch_queries;
    }

    __device__ warp_shared *of_warp(unsigned warp) const
    {
        const uint32_t floats = sizeof(warp_shared) / sizeof(float) + shape.batch_queries;
        return reinterpret_cast<warp_shared *>(sums() + 2 * shape.batch_queries + warp * floats);
    }

    // Each warp has its own, so that it can close one without a barrier.
    __device__ float *cutoffs(unsigned warp) const
    {
        return reinterpret_cast<float *>(of_warp(warp) + 1);
    }

    __device__ static unsigned warps()
    {
        return blockDim.x / warp_lanes;
    }

    __device__ uint32_t first_query() const
    {
        return blockIdx.x * shape.batch_queries;
    }

    __device__ uint32_t batch_size() const
    {
        return min(shape.batch_queries, pass.vector_count - first_query());
    }

    __device__ const uint4 *batch_operands() const
    {
        return pass.operands +
               first_query() / shape.layout.panel_queries * shape.layout.panel_vectors();
    }

    // The range starts at tile(0) and ends at tile(1), which can lie past the last.
    __device__ uint32_t tile(unsigned end) const
    {
        const uint64_t range = scattered(blockIdx.y, shape.ranges) + end;
        return static_cast<uint32_t>(range * shape.turns / shape.ranges) * warps();
    }

    // What a row of this range must reach. Past the cutoff's own row, an equal product loses.
    __device__ float ordered_score_needed(uint64_t cutoff, const query_terms &terms,
                                          uint32_t first_tile) const
    {
        float ordered_score =
            ordered_score_of_cutoff(cutoff, terms, shape.constants, pass.has_boost);
        if (pass.by_product && !pass.has_boost && !pass.ids &&
            first_tile * tile_rows > rank_key_position(cutoff))
            ordered_score = nextafterf(ordered_score, FLT_MAX);
        return ordered_score == 0
                   ? -0.0F
                   : ordered_score; // so that subtracting it from either zero gives +0
    }

    // True if the query takes rows.
    __device__ bool stage_query(uint32_t at, uint32_t first_tile) const
    {
        const uint32_t vector = min(first_query() + at, pass.vector_count - 1);
        const query_terms &terms = pass.terms_of(vector);
        const uint32_t query = pass.vector_count == pass.query_count ? vector : terms.query;
        const query_task &task = pass.task_of(query);
        const bool takes_rows = at < batch_size() && !pass.overflowed(query) &&
                                !terms.rules_out(first_tile * tile_rows, task.cutoff);
        const float ordered_score = ordered_score_needed(task.cutoff, terms, first_tile);
        lengths()[at] = takes_rows ? terms.length : 1;
        units()[at] = terms.unit;
        owners()[at] = static_cast<uint16_t>(query);
        conditions()[at] = task.condition;
        sums()[at] = terms.sum;
        filters()[at] = task.asked.filter;
#pragma unroll 1
        for (unsigned warp = 0; warp < warps(); warp++)
            cutoffs(warp)[at] = takes_rows ? ordered_score : INFINITY;
        return takes_rows;
    }

    // Fills shared memory. False, for the whole block, if no query takes rows.
    __device__ __forceinline__ bool stage(uint32_t first_tile) const
    {
        const auto panels =
            static_cast<uint32_t>(divide_up(batch_size(), shape.layout.panel_queries));
        const uint32_t vectors = min(shape.staged_vectors, panels * shape.layout.panel_vectors());
        const uint4 *stored = batch_operands();
        for (uint32_t at = threadIdx.x; at < vectors; at += blockDim.x)
            __pipeline_memcpy_async(&SPAN(operands, at, shape.staged_vectors), stored + at,
                                    sizeof(uint4));
        __pipeline_commit();
        bool open = false;
        for (uint32_t at = threadIdx.x; at < shape.batch_queries; at += blockDim.x)
            open |= stage_query(at, first_tile);
        __pipeline_wait_prior(0);
        publish_operands();
        return __syncthreads_or(open);
    }
};

// Its most threads are those resident on one multiprocessor: as many as leave each enough
// registers.
using scan_kernel = cuda_kernel<void (*)(search_pass, scan_shape)>;

// Kernels<type, bounded>::get() for the pass. Without a bound, scores are products.
template <template <row_type, bool> typename Kernels>
scan_kernel scan_kernel_for(const search_pass &pass)
{
    switch (pass.format.type) {
    case ROW_FLOAT32:
        return Kernels<ROW_FLOAT32, true>::get();
    case ROW_BFLOAT16:
        return pass.by_product ? Kernels<ROW_BFLOAT16, false>::get()
                               : Kernels<ROW_BFLOAT16, true>::get();
    case ROW_INT8:
        return Kernels<ROW_INT8, true>::get();
    case ROW_FLOAT8:
        return Kernels<ROW_FLOAT8, true>::get();
    case ROW_INT4:
        return Kernels<ROW_INT4, true>::get();
    case ROW_FLOAT16:
        return pass.by_product ? Kernels<ROW_FLOAT16, false>::get()
                               : Kernels<ROW_FLOAT16, true>::get();
    }
    __builtin_unreachable();
}

// search_by_chunks.cu: for one panel, and rows of any length.
scan_kernel scan_by_chunks(const search_pass &pass);
// search_by_panels.cu: for any number of wide panels, and rows of one chunk.
scan_kernel scan_by_panels(const search_pass &pass);
