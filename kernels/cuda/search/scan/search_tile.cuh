// A warp's tile of 32 rows, a chunk at a time, in registers and ready for the tensor cores.
//
// A dot product may take its elements in any order, so rows go from global memory straight into
// matrix fragments, and the queries are laid out to match. The four lanes of quad g read rows g,
// g + 8, g + 16 and g + 24, in pieces of adjacent bytes.
#pragma once

#include "kernels/cuda/runtime/float8.cuh"
#include "kernels/cuda/search/scan/search_bound.cuh"
#include "kernels/cuda/search/scan/search_multiply.cuh"

constexpr unsigned quad_lanes = 4;
constexpr unsigned quad_rows = 4;
constexpr unsigned widest_load = 16;

// What a lane loads at once. Quantised rows end in a scale, so few start at a multiple of 16.
__host__ __device__ constexpr unsigned piece_bytes_of(row_type type)
{
    return row_is_quantised(type) ? 8 : widest_load;
}

// Lane i of a quad looks after the quad's row i: this one of the tile's.
__device__ __forceinline__ unsigned own_place()
{
    return threadIdx.x % warp_lanes / quad_lanes + threadIdx.x % quad_lanes * 8;
}

template <typename Value>
__device__ __forceinline__ Value of_quad_row(Value own, unsigned row)
{
    return __shfl_sync(all_lanes, own, row, quad_lanes);
}

// The element that place `slot` of a lane's 16 operand bytes stands for, in pair `pair` of a row.
PORTABLE uint32_t operand_element(row_type type, uint32_t pair, uint32_t quad_lane, uint32_t slot)
{
    const uint32_t piece_elements = piece_bytes_of(type) * 8 / row_element_bits(type);
    const uint32_t piece_pairs = type == ROW_FLOAT32 ? 1 : piece_elements / 8;
    const uint32_t place = type == ROW_INT4 ? slot / 2 + slot % 2 * 4 : slot;
    return (pair / piece_pairs * quad_lanes + quad_lane) * piece_elements + pair % piece_pairs * 8 +
           place;
}

// The bytes of a row that hold its elements, and the widest load that every row's start allows.
struct row_access {
    uint32_t payload;
    uint32_t width;
    uint32_t zero; // which the compiler cannot know

    static row_access of(row_format format)
    {
        const uint32_t payload =
            format.stride - (row_is_quantised(format.type) ? sizeof(row_scale) : 0);
        const uint32_t sizes = payload | format.stride | widest_load;
        return {payload, sizes & (0U - sizes), 0};
    }
};

// A row's bytes from `at` on, with zeros for those past its payload unless they are `whole`.
template <unsigned width, bool whole, unsigned count>
__device__ __forceinline__ void load_piece(uint32_t (&words)[count], const uint8_t *row,
                                           uint32_t at, uint32_t payload)
{
#pragma unroll
    for (uint32_t &word : words)
        word = 0;
#pragma unroll
    for (unsigned part = 0; part < sizeof words; part += width) {
        if (!whole && at + part >= payload)
            continue;
        const uint8_t *from = SPAN_RANGE(row + part, at, width, payload - part);
        uint32_t *to = words + part / 4;
        if constexpr (width == 16)
            asm("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                : "l"(from));
        else if constexpr (width == 8)
            asm("ld.global.nc.L2::128B.v2.u32 {%0, %1}, [%2];"
                : "=r"(to[0]), "=r"(to[1])
                : "l"(from));
        else if constexpr (width == 4)
            *to = __ldg(reinterpret_cast<const uint32_t *>(from));
        else
            *to |= uint32_t{__ldg(reinterpret_cast<const uint16_t *>(from))} << part % 4 * 8;
    }
}

// A lane's share of the sums that give a row's norm.
struct row_sums {
    float square;     // of the elements
    uint32_t codes;   // their sum; for other types, the elements' bits or-ed together
    uint32_t squares; // of the codes
    float along_centre;
};

static_assert(ROW_TYPE_COUNT == 6, "a row type needs its pieces, operands and size in this file");

template <row_type type>
struct tile_chunk {
    static constexpr bool quantised = row_is_quantised(type);
    static constexpr unsigned piece_bytes = piece_bytes_of(type);
    static constexpr unsigned piece_words = piece_bytes / sizeof(uint32_t);
    static constexpr unsigned pieces = type == ROW_INT4 ? 2 : 4;
    static constexpr unsigned bytes = pieces * quad_lanes * piece_bytes;

    uint32_t words[quad_rows][pieces][piece_words];
    float along_centre[quad_rows] = {};

    __device__ __forceinline__ uint32_t word_of(unsigned row, unsigned index) const
    {
        return words[row][index / piece_words][index % piece_words];
    }

    template <unsigned width, bool whole = false>
    __device__ __forceinline__ void load_by(const uint8_t *const (&rows)[quad_rows], uint32_t at,
                                            uint32_t payload)
    {
        constexpr unsigned spacing = quad_lanes * piece_bytes;
#pragma unroll
        for (unsigned row = 0; row < quad_rows; row++)
#pragma unroll
            for (unsigned piece = 0; piece < pieces; piece++)
                load_piece<width, whole>(words[row][piece], rows[row] + piece * spacing, at,
                                         payload - min(payload, piece * spacing));
    }

    // The lane's float32 elements start at `first`.
    __device__ __forceinline__ void apply_centre(const search_pass &pass, uint32_t first)
    {
#pragma unroll
        for (unsigned index = 0; index < pieces * piece_words; index++) {
            const unsigned piece = index / piece_words;
            const float centre =
                pass.centre_at(first + piece * quad_lanes * piece_words + index % piece_words);
            const float shift = pass.measure == METRIC_L2 ? centre : 0;
#pragma unroll
            for (unsigned row = 0; row < quad_rows; row++) {
                const float element = __uint_as_float(word_of(row, index));
                along_centre[row] = fmaf(element, centre, along_centre[row]);
                words[row][piece][index % piece_words] = __float_as_uint(element - shift);
            }
        }
    }

    // Lane i of a quad names the quad's row i.
    __device__ __forceinline__ void load(const search_pass &pass, row_access access,
                                         uint32_t own_row, uint32_t chunk)
    {
        const uint8_t *rows[quad_rows];
#pragma unroll
        for (unsigned row = 0; row < quad_rows; row++)
            rows[row] = pass.row_at(of_quad_row(own_row, row));
        const uint32_t at = chunk * bytes + threadIdx.x % quad_lanes * piece_bytes;
        if (access.width >= piece_bytes && (chunk + 1) * bytes <= access.payload)
            load_by<piece_bytes, true>(rows, at, access.payload);
        else if (access.width >= piece_bytes)
            load_by<piece_bytes>(rows, at, access.payload);
        else if (!quantised && access.width == 8)
            load_by<8>(rows, at, access.payload);
        else if (quantised || type == ROW_FLOAT32 || access.width == 4)
            load_by<4>(rows, at, access.payload);
        else
            load_by<2>(rows, at, access.payload);
        if (type == ROW_FLOAT32 && pass.centre)
            apply_centre(pass, at / sizeof(float));
        // A load fills adjacent registers from one row, and a fragment needs them from two. Given
        // a new value, the compiler moves each word once; otherwise it does so for every use.
        if constexpr (!quantised)
#pragma unroll
            for (unsigned word = 0; word < quad_rows * pieces * 4; word++)
                words[word % quad_rows][word / 16][word / 4 % 4] ^= access.zero;
    }

    // Word `index` of the 16 that a row gives the matrix instructions. Integer codes become float16
    // by way of 1024 + code, whose low bits are the code.
    __device__ __forceinline__ uint32_t operand(unsigned row, unsigned index) const
    {
        if constexpr (!quantised)
            return word_of(row, index);
        if constexpr (type == ROW_FLOAT8)
            return float8_pair(word_of(row, index / 2), index % 2);
        constexpr uint32_t base = 0x64006400;
        const uint32_t raised =
            type == ROW_INT8
                ? __byte_perm(word_of(row, index / 2), base, index % 2 ? 0x5352 : 0x5150)
                : (word_of(row, index / 4) >> index % 4 * 4 & 0x000f000fU) | base;
        uint32_t codes;
        asm("sub.f16x2 %0, %1, %2;" : "=r"(codes) : "r"(raised), "r"(base));
        return codes;
    }

    __device__ __forceinline__ chunk_fragments fragments() const
    {
        chunk_fragments all;
#pragma unroll
        for (unsigned half = 0; half < 2; half++)
#pragma unroll
            for (unsigned step = 0; step < chunk_steps; step++)
                all.at[half][step] = {operand(2 * half, 2 * step), operand(2 * half + 1, 2 * step),
                                      operand(2 * half, 2 * step + 1),
                                      operand(2 * half + 1, 2 * step + 1)};
        return all;
    }

    // The squares of 16-bit rows, and of float8 codes, are the diagonal of the tile's product with
    // itself.
    __device__ __forceinline__ float diagonal(unsigned row) const
    {
        float sums[4] = {};
#pragma unroll
        for (unsigned step = 0; step < 2 * chunk_steps; step++)
            multiply_half<type>(sums, operand(row & 2, step), operand(row | 1, step),
                                operand(row, step));
        const unsigned quad = threadIdx.x % warp_lanes / quad_lanes;
        const float own = quad % 2 ? sums[row % 2 * 2 + 1] : sums[row % 2 * 2];
        return threadIdx.x % quad_lanes == quad / 2 ? own : 0;
    }

    __device__ __forceinline__ static void measure_word(row_sums &sums, uint32_t word)
    {
        const auto add_codes = [&](uint32_t codes) {
            sums.codes = __dp4a(codes, 0x01010101U, sums.codes);
            sums.squares = __dp4a(codes, codes, sums.squares);
        };
        if constexpr (type == ROW_INT8) {
            add_codes(word);
        } else if constexpr (type == ROW_INT4) {
            add_codes(word & 0x0f0f0f0fU);
            add_codes(word >> 4 & 0x0f0f0f0fU);
        } else if constexpr (type != ROW_FLOAT16 && type != ROW_FLOAT8) {
            sums.codes |= word;
        }
        if constexpr (type == ROW_FLOAT32)
            sums.square = fmaf(__uint_as_float(word), __uint_as_float(word), sums.square);
    }

    __device__ __forceinline__ void measure(row_sums (&sums)[quad_rows]) const
    {
#pragma unroll
        for (unsigned row = 0; row < quad_rows; row++) {
            if constexpr (type == ROW_FLOAT16 || type == ROW_BFLOAT16 || type == ROW_FLOAT8)
                sums[row].square += diagonal(row);
            if constexpr (type == ROW_FLOAT32)
                sums[row].along_centre += along_centre[row];
#pragma unroll
            for (unsigned word = 0; word < pieces * piece_words; word++)
                measure_word(sums[row], word_of(row, word));
        }
    }
};

// Joins `field` over a quad's lanes. Lane i of the quad gets the total of row i.
template <typename Value, typename Join>
__device__ __forceinline__ Value quad_total(const row_sums (&sums)[quad_rows],
                                            Value row_sums::*field, Join join)
{
    const auto trade = [&](Value low, Value high, unsigned bit) {
        const bool upper = threadIdx.x & bit;
        return join(upper ? high : low, __shfl_xor_sync(all_lanes, upper ? low : high, bit));
    };
    return trade(trade(sums[0].*field, sums[1].*field, 1), trade(sums[2].*field, sums[3].*field, 1),
                 2);
}

// The size of the lane's own row: for lane i of a quad, the quad's row i.
template <row_type type>
__device__ __forceinline__ row_size row_size_of(const row_sums (&sums)[quad_rows], row_scale scale,
                                                uint32_t dim, bound_constants constants)
{
    const auto add = [](auto a, auto b) { return a + b; };
    if constexpr (type == ROW_FLOAT8) {
        // The codes' sum is not measured, so a row with a bias, which no encoder makes, has no
        // bound.
        const float squares = quad_total(sums, &row_sums::square, add);
        const float reach = scale.bias == 0 ? fabsf(scale.scale) * rough_root(squares) : INFINITY;
        const bool is_zero =
            scale.bias == 0 && isfinite(scale.scale) && (scale.scale == 0 || squares == 0);
        return {scale.scale * (scale.scale * squares), reach + underflow_norm, is_zero, scale};
    } else if constexpr (tile_chunk<type>::quantised) {
        const auto codes = static_cast<float>(quad_total(sums, &row_sums::codes, add));
        const auto squares = static_cast<float>(quad_total(sums, &row_sums::squares, add));
        const float square = scale.scale * (scale.scale * squares + 2 * scale.bias * codes) +
                             scale.bias * scale.bias * static_cast<float>(dim);
        const float reach =
            fabsf(scale.scale) * rough_root(squares) + fabsf(scale.bias) * constants.root_dim;
        const bool is_zero = scale.bias == 0 && scale.scale * squares == 0;
        return {square, reach + underflow_norm, is_zero, scale};
    } else if constexpr (type == ROW_FLOAT16) {
        const float square = quad_total(sums, &row_sums::square, add);
        return {square, rough_root(square) + constants.subnormal_norm(), square == 0, {1, 0}};
    } else {
        // Here the square of a row that is not zero can underflow.
        constexpr uint32_t magnitude = type == ROW_FLOAT32 ? 0x7fffffffU : 0x7fff7fffU;
        const uint32_t bits =
            quad_total(sums, &row_sums::codes, [](uint32_t a, uint32_t b) { return a | b; });
        const float square = quad_total(sums, &row_sums::square, add);
        return {square, rough_root(square) + underflow_norm, !(bits & magnitude), {1, 0}};
    }
}
