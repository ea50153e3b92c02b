// A warp's tile of 32 rows of codes, a chunk at a time, in registers and ready for the tensor
// cores.
//
// Codes go from global memory straight into matrix fragments, and code_place lays the vectors out
// to match. The four lanes of quad g hold rows 4 g to 4 g + 3, and each looks after the row with
// its own number. Fragments hold signed codes, and those of 4 bits times 16.
#pragma once

#include "kernels/cuda/narrow/narrow.cuh"
#include "kernels/cuda/search/scan/search_tile.cuh"

// For the first and the last two rows of each quad, at each step.
struct code_fragments {
    uint4 at[2][code_steps];
};

// Four of a stored word's codes.
template <unsigned bits>
__device__ __forceinline__ int32_t signed_codes(uint32_t word, unsigned half)
{
    return static_cast<int32_t>((bits == 4 ? word << (half ? 0 : 4) & 0xf0f0f0f0U : word) ^
                                0x80808080U);
}

// A lane's stored words of one chunk: each has the same word of the quad's four rows.
template <unsigned bits>
struct stored_codes {
    static constexpr float gain = bits == 4 ? 16 : 1;

    uint4 words[bits];

    __device__ __forceinline__ uint4 half_step(unsigned step, unsigned half) const
    {
        const uint4 from = words[bits == 4 ? step : 2 * step + half];
        const auto convert = [&](uint32_t word) {
            return static_cast<uint32_t>(signed_codes<bits>(word, half));
        };
        return {convert(from.x), convert(from.y), convert(from.z), convert(from.w)};
    }

    __device__ __forceinline__ code_fragments fragments() const
    {
        code_fragments all;
#pragma unroll
        for (unsigned step = 0; step < code_steps; step++) {
            const uint4 low = half_step(step, 0);
            const uint4 high = half_step(step, 1);
            all.at[0][step] = {low.x, low.y, high.x, high.y};
            all.at[1][step] = {low.z, low.w, high.z, high.w};
        }
        return all;
    }
};

// Two tiles of a copy. Its room ends at a whole block, so the last ones are readable.
template <unsigned bits>
struct copy_tile {
    static constexpr uint32_t line = NARROW_TILE_ROWS * sizeof(uint32_t); // has a word of each row

    stored_codes<bits> codes;
    uint16_t notes[4];

    // The one of the two that has the lane's rows.
    __device__ static const uint8_t *own_half(const search_pass &pass, const narrow_pass &narrow,
                                              uint32_t tile)
    {
        return SPAN_ROW(narrow.tiles, 2 * tile + threadIdx.x / NARROW_TILE_ROWS % 2,
                        2 * pass.tile_count(), narrow.format.words * line + sizeof(narrow_notes));
    }

    __device__ static void prefetch(const search_pass &pass, const narrow_pass &narrow,
                                    uint32_t tile, uint32_t chunk)
    {
        const uint8_t *half = own_half(pass, narrow, tile);
        const uint32_t word = chunk * bits * quad_lanes + threadIdx.x % (2 * bits) * 2;
        prefetch_line(half + min(word, narrow.format.words) * line);
        if (chunk == 0)
            prefetch_line(half + narrow.format.words * line);
    }

    __device__ __forceinline__ void load(const search_pass &pass, const narrow_pass &narrow,
                                         uint32_t tile, uint32_t chunk)
    {
        const unsigned lane = threadIdx.x % warp_lanes;
        const uint8_t *half = own_half(pass, narrow, tile);
        const uint32_t word = chunk * bits * quad_lanes + lane % quad_lanes;
        const uint8_t *from = half + word * line + lane / quad_lanes % 4 * sizeof(uint4);
#pragma unroll
        for (unsigned at = 0; at < bits; at++) {
            uint4 &to = codes.words[at] = {};
            if (word + at * quad_lanes < narrow.format.words)
                asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                             : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w)
                             : "l"(from + at * quad_lanes * line));
        }
        if (chunk > 0)
            return;
        const auto *noted =
            reinterpret_cast<const narrow_notes *>(half + narrow.format.words * line);
        const unsigned own = lane % NARROW_TILE_ROWS;
        notes[0] = __ldg(noted->scale + own);
        notes[1] = static_cast<uint16_t>(__ldg(noted->along + own));
        notes[2] = __ldg(noted->across + own);
        notes[3] = __ldg(noted->error + own);
    }

    __device__ __forceinline__ void measure(const code_fragments &, uint32_t)
    {
    }

    __device__ __forceinline__ narrow_row own_row(const narrow_pass &narrow) const
    {
        narrow_row row = narrow_row_of(notes[0], static_cast<int16_t>(notes[1]), notes[2], notes[3],
                                       narrow.format.unit);
        row.scale /= codes.gain;
        return row;
    }
};

// Rows of a quantised table. Each is s k plus a multiple of the vector of ones, so the axis is that
// vector and the centre 0. As v is at right angles to it, v.r = t s m.k + s f.k. So the bound holds
// with no error, if the span covers s |k| in the place of p. The step covers the rounding of the
// sums below, and that of each value. A scale that is too low to divide by is raised, and what that
// changes counts as the error. So does the step, which is no fixed part of the scale here; a
// vector's error is then at least its step.
template <unsigned bits>
struct table_tile {
    stored_codes<bits> codes;
    row_scale scale;
    int32_t sums[quad_rows]; // of the lane's codes
    int32_t squares[quad_rows];

    __device__ static void prefetch(const search_pass &pass, const narrow_pass &, uint32_t tile,
                                    uint32_t chunk)
    {
        const uint8_t *row =
            pass.row_at(min(tile * tile_rows + threadIdx.x % warp_lanes, pass.row_count - 1));
        prefetch_line(row + chunk * code_chunk * bits / 8);
        prefetch_line(row + min((chunk + 1) * code_chunk * bits / 8, pass.format.stride - 1));
    }

    __device__ __forceinline__ static uint2 load_piece(const uint8_t *row, uint32_t at,
                                                       uint32_t payload)
    {
        const auto *words = reinterpret_cast<const uint32_t *>(row + at);
        if (payload % sizeof(uint2) == 0)
            return at < payload ? __ldg(reinterpret_cast<const uint2 *>(words)) : uint2{};
        return {at < payload ? __ldg(words) : 0, at + 4 < payload ? __ldg(words + 1) : 0};
    }

    __device__ __forceinline__ void load(const search_pass &pass, const narrow_pass &,
                                         uint32_t tile, uint32_t chunk)
    {
        const unsigned lane = threadIdx.x % warp_lanes;
        const uint32_t payload = pass.format.stride - sizeof(row_scale);
        const auto row_at = [&](unsigned place) {
            return pass.row_at(min(tile * tile_rows + place, pass.row_count - 1));
        };
#pragma unroll
        for (unsigned piece = 0; piece < bits / 2; piece++) {
            const uint32_t at = ((chunk * bits / 2 + piece) * quad_lanes + lane % quad_lanes) * 8;
            uint2 of[quad_rows];
#pragma unroll
            for (unsigned row = 0; row < quad_rows; row++)
                of[row] = load_piece(row_at(lane - lane % quad_lanes + row), at, payload);
            codes.words[2 * piece] = {of[0].x, of[1].x, of[2].x, of[3].x};
            codes.words[2 * piece + 1] = {of[0].y, of[1].y, of[2].y, of[3].y};
        }
        const auto *last = reinterpret_cast<const float *>(row_at(lane) + payload);
        if (chunk == 0)
            scale = {__ldg(last), __ldg(last + 1)};
    }

    __device__ __forceinline__ void measure(const code_fragments &chunk, uint32_t at)
    {
#pragma unroll
        for (unsigned row = 0; row < quad_rows; row++) {
            if (at == 0)
                sums[row] = squares[row] = 0;
#pragma unroll
            for (unsigned half = 0; half < 2 * code_steps; half++) {
                const uint4 four = chunk.at[row / 2][half / 2];
                const auto word = static_cast<int32_t>(half % 2 ? (row % 2 ? four.w : four.z)
                                                                : (row % 2 ? four.y : four.x));
                sums[row] = __dp4a(word, 0x01010101, sums[row]);
                squares[row] = __dp4a(word, word, squares[row]);
            }
        }
    }

    // Lane i of a quad gets the total of row i.
    __device__ __forceinline__ static int32_t own_total(const int32_t (&parts)[quad_rows])
    {
        const auto trade = [](int32_t low, int32_t high, unsigned bit) {
            const bool upper = threadIdx.x & bit;
            return (upper ? high : low) + __shfl_xor_sync(all_lanes, upper ? low : high, bit);
        };
        return trade(trade(parts[0], parts[1], 1), trade(parts[2], parts[3], 1), 2);
    }

    // The columns past the last have the lowest code.
    __device__ __forceinline__ narrow_row own_row(const narrow_pass &narrow) const
    {
        const auto dim = static_cast<int32_t>(narrow.format.dim);
        const auto padding = static_cast<int32_t>(narrow.chunks() * code_chunk) - dim;
        const int32_t sum = own_total(sums) - padding * INT8_MIN;
        const int32_t square = own_total(squares) - padding * INT8_MIN * INT8_MIN;
        const float unit = scale.scale / codes.gain;
        const float root = sqrtf(static_cast<float>(dim));
        const float coded_along = unit * static_cast<float>(sum - dim * INT8_MIN) / root;
        const float coded = fabsf(unit) * sqrtf(static_cast<float>(square));
        const float reach = fabsf(coded_along) + fabsf(scale.bias) * root + coded;
        const auto spread = static_cast<float>(int64_t{dim} * square - int64_t{sum} * sum);
        const float step = reach * 0x1p-20F + 0x1p-54F;
        const float along = coded_along + scale.bias * root;
        const float raised = fmaxf(unit, step * 0x1p-10F);
        return {.scale = raised,
                .step = step,
                .along = along,
                .across = fabsf(unit) * sqrtf(spread) / root,
                .error = step + (raised - unit) * sqrtf(static_cast<float>(square)),
                .span = fabsf(along) + coded + 2 * step,
                .is_zero = scale.bias == 0 && (scale.scale == 0 || sum == dim * INT8_MIN),
                .is_unbounded = !(reach <= static_cast<float>(NARROW_LONGEST))};
    }
};
