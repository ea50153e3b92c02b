// The shape of the gather's launch, which both the host and kernels can work out.
#pragma once

#include "kernels/cuda/lookup/move_rows.cuh"
#include "kernels/cuda/lookup/row_codec.cuh"

constexpr unsigned threads = 128;
constexpr uint32_t depth = 8;         // loads that a lane has in flight
constexpr uint32_t warp_chunks = 512; // that a warp moves, without pooling

// How a feature's work is dealt out.
struct gather_shape {
    uint32_t chunk_bytes; // of a plain copy; 0 where values are converted
    uint32_t width;       // values a chunk, where they are
    row_split split;      // `units` are a row's chunks
    uint32_t group_shift; // 2^this lanes pool one bag
    uint32_t tiles;       // groups side by side on a bag whose rows are wider than a warp
    uint64_t warps;
};

struct found_row {
    uint64_t location;
    const uint8_t *row; // NULL where it reads as zeros
};

// A long lookup is spread over the whole device. A short one fills each warp's loads first: that is
// no slower, and beside a model under MPS it needs fewer multiprocessors to be free.
PORTABLE row_split split_rows(uint32_t multiprocessors, uint64_t rows, uint32_t chunks)
{
    constexpr uint32_t round = depth * warp_lanes;
    const row_split spread = row_split::plan(rows, chunks, warp_chunks, multiprocessors * 24);
    return spread.rows * chunks >= round ? spread : row_split::plan(rows, chunks, round, 256);
}

// Chooses the widest chunk that the rows and the output are both aligned to.
PORTABLE gather_shape shape_gather(uint32_t multiprocessors, const gather_feature &feature,
                                   uint64_t rows)
{
    const row_format format = feature.table.format;
    const uint64_t element = feature.out_dtype == DTYPE_FLOAT32 ? 4 : 2;
    const uint64_t out_bits = address_bits(feature.out) | feature.out_stride * element;
    const bool is_plain_copy =
        feature.pooling == POOLING_NONE && row_holds_dtype(format.type, feature.out_dtype);
    gather_shape shape = {};
    shape.chunk_bytes = is_plain_copy ? widest_unit(out_bits | format.stride) : 0;
    shape.width = codec_width(format.type, out_bits / element | format.dim);
    const uint32_t chunks =
        shape.chunk_bytes ? format.stride / shape.chunk_bytes : format.dim / shape.width;
    shape.split = split_rows(multiprocessors, rows, chunks);
    shape.warps = divide_up(rows, shape.split.rows);
    if (feature.pooling != POOLING_NONE) {
        static_assert(depth <= 8, "a group has a lane for each load in flight");
        shape.group_shift = chunks <= 8 ? 3 : chunks <= 16 ? 4 : 5;
        shape.tiles = divide_up(chunks, warp_lanes);
        shape.warps = divide_up(rows * shape.tiles << shape.group_shift, warp_lanes);
    }
    return shape;
}

// See pool.cuh, which then serves a table of any row type and the same dim.
constexpr uint32_t stage_bytes = 32 << 10;
constexpr uint32_t staged_width = 4;

inline bool shape_is_staged(const gather_shape &shape, const gather_feature &feature)
{
    const row_format format = feature.table.format;
    return feature.pooling != POOLING_NONE && shape.width >= staged_width &&
           format.dim <= threads * staged_width && format.stride % sizeof(uint4) == 0;
}

inline uint32_t blocks_of(const gather_shape &shape)
{
    return divide_up(shape.warps * warp_lanes, threads);
}
