// How a lane reads its chunk of a row, and writes its chunk of an output.
// Loading and widening are apart, so that several loads can be in flight in few registers.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/cuda/cuda.cuh"
#include "kernels/cuda/runtime/float8.cuh"

constexpr uint32_t widest_chunk = 8; // values

enum load_path {
    through_l1,
    past_l1, // Where a row's neighbours change, it could keep old bytes of a row that is read
             // later.
    from_shared,
};

template <load_path Path, typename Unit>
__device__ __forceinline__ Unit load_unit(const uint8_t *from)
{
    if constexpr (Path == through_l1)
        return __ldg(reinterpret_cast<const Unit *>(from));
    else if constexpr (Path == past_l1)
        return __ldcg(reinterpret_cast<const Unit *>(from));
    else
        return *reinterpret_cast<const Unit *>(from);
}

// Aligned loads and stores of up to 16 bytes, held in the low words of a uint4.
template <uint32_t Bytes, load_path Path = through_l1>
__device__ __forceinline__ uint4 load_bytes(const uint8_t *from)
{
    if constexpr (Bytes == 16) {
        return load_unit<Path, uint4>(from);
    } else if constexpr (Bytes == 8) {
        const uint2 pair = load_unit<Path, uint2>(from);
        return {pair.x, pair.y, 0, 0};
    } else if constexpr (Bytes == 4) {
        return {load_unit<Path, uint32_t>(from), 0, 0, 0};
    } else if constexpr (Bytes == 2) {
        return {load_unit<Path, uint16_t>(from), 0, 0, 0};
    } else {
        return {load_unit<Path, uint8_t>(from), 0, 0, 0};
    }
}

// Outputs are marked as streaming: nothing here reads them again, and the L2 cache is better spent
// on indexes and hot rows.
template <uint32_t Bytes>
__device__ __forceinline__ void store_bytes(uint8_t *to, uint4 words)
{
    if constexpr (Bytes == 16)
        __stcs(reinterpret_cast<uint4 *>(to), words);
    else if constexpr (Bytes == 8)
        __stcs(reinterpret_cast<uint2 *>(to), uint2{words.x, words.y});
    else if constexpr (Bytes == 4)
        __stcs(reinterpret_cast<uint32_t *>(to), words.x);
    else
        __stcs(reinterpret_cast<uint16_t *>(to), uint16_t(words.x));
}

__device__ __forceinline__ uint32_t narrow_pair(float low, float high, dtype type)
{
    if (type == DTYPE_FLOAT16) {
        const __half2_raw pair = __floats2half2_rn(low, high);
        return uint32_t{pair.y} << 16 | pair.x;
    }
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
    return uint32_t{pair.y} << 16 | pair.x;
}

// Writes chunk `chunk` of an output row, whose chunks are `Width` values.
template <uint32_t Width>
__device__ __forceinline__ void store_values(uint8_t *row, uint32_t chunk, dtype type,
                                             const float (&values)[widest_chunk])
{
    constexpr uint32_t part = Width < 4 ? Width : 4;
    if (type == DTYPE_FLOAT32) {
#pragma unroll
        for (uint32_t i = 0; i < Width; i += part)
            store_bytes<part * 4>(row + (chunk * Width + i) * 4,
                                  {__float_as_uint(values[i]), __float_as_uint(values[i + 1]),
                                   __float_as_uint(values[i + 2]), __float_as_uint(values[i + 3])});
    } else {
        store_bytes<Width * 2>(row + chunk * Width * 2, {narrow_pair(values[0], values[1], type),
                                                         narrow_pair(values[2], values[3], type),
                                                         narrow_pair(values[4], values[5], type),
                                                         narrow_pair(values[6], values[7], type)});
    }
}

// Chunks of `Width` values. A chunk of zero words widens to +0.
template <row_type Type, uint32_t Width>
struct value_codec {
    static constexpr uint32_t width = Width;
    static constexpr uint32_t bits = row_element_bits(Type);

    // A quantised chunk carries its row's scale and bias in its last two words. float8's bias
    // changes nothing, and loads in flight would spill registers for it.
    template <load_path Path = through_l1>
    static __device__ __forceinline__ uint4 load(const uint8_t *row, uint32_t chunk,
                                                 uint32_t stride)
    {
        constexpr uint32_t bytes = (Width * bits + 7) / 8;
        uint4 raw =
            load_bytes<bytes, Path>(SPAN_RANGE(row, chunk * Width * bits / 8, bytes, stride));
        if constexpr (Width * bits == 4)
            raw.x >>= chunk % 2 * 4;
        if constexpr (Type == ROW_FLOAT8) {
            raw.z = load_bytes<4, Path>(row + stride - sizeof(row_scale)).x;
        } else if constexpr (row_is_quantised(Type) && bytes == sizeof(row_scale)) {
            const uint4 scale = load_bytes<bytes, Path>(row + stride - bytes);
            raw.z = scale.x;
            raw.w = scale.y;
        } else if constexpr (row_is_quantised(Type)) {
            raw.z = load_bytes<4, Path>(row + stride - sizeof(row_scale)).x;
            raw.w = load_bytes<4, Path>(row + stride - sizeof(float)).x;
        }
        return raw;
    }

    static __device__ __forceinline__ float widen(uint4 raw, uint32_t at)
    {
        const uint32_t words[] = {raw.x, raw.y, raw.z, raw.w};
        const uint32_t field = words[at * bits / 32] >> at * bits % 32;
        if constexpr (Type == ROW_FLOAT32)
            return __uint_as_float(field);
        else if constexpr (Type == ROW_FLOAT16)
            return __half2float(__ushort_as_half(field));
        else if constexpr (Type == ROW_BFLOAT16)
            return __uint_as_float(field << 16);
        else if constexpr (Type == ROW_FLOAT8)
            return fmaf(float8_value(words[at / 4], at % 4), __uint_as_float(raw.z), -0.0F);
        else // A code in the low bits of 2^23 converts without the slow conversion unit.
            return fmaf(__uint_as_float(0x4b000000U | (field & ((1U << bits) - 1))) - 0x1p23F,
                        __uint_as_float(raw.z), __uint_as_float(raw.w));
    }

    static __device__ __forceinline__ void store(uint8_t *row, uint32_t chunk, dtype type,
                                                 uint4 raw)
    {
        float values[widest_chunk] = {};
#pragma unroll
        for (uint32_t i = 0; i < Width; i++)
            values[i] = widen(raw, i);
        store_values<Width>(row, chunk, type, values);
    }
};

// Chunks of `Bytes` bytes, for an output of the row's own type.
template <uint32_t Bytes>
struct byte_codec {
    template <load_path Path = through_l1>
    static __device__ __forceinline__ uint4 load(const uint8_t *row, uint32_t chunk,
                                                 uint32_t stride)
    {
        return load_bytes<Bytes, Path>(SPAN_RANGE(row, chunk * Bytes, Bytes, stride));
    }

    static __device__ __forceinline__ void store(uint8_t *row, uint32_t chunk, dtype, uint4 raw)
    {
        store_bytes<Bytes>(row + chunk * Bytes, raw);
    }
};

// The widest chunk that a row type has a codec for, among those that divide `alignment` values.
PORTABLE uint32_t codec_width(row_type type, uint64_t alignment)
{
    if (alignment % 8 == 0 && type != ROW_FLOAT32)
        return 8;
    return alignment % 4 == 0 ? 4 : 1;
}

template <row_type Type, typename Use>
__device__ __forceinline__ void with_width(uint32_t width, Use use)
{
    if (width == 1)
        use(value_codec<Type, 1>{});
    else if (Type == ROW_FLOAT32 || width == 4)
        use(value_codec<Type, 4>{});
    else if constexpr (Type != ROW_FLOAT32)
        use(value_codec<Type, 8>{});
}

static_assert(ROW_TYPE_COUNT == 6, "a row type needs a branch here and in value_codec");
template <typename Use>
__device__ __forceinline__ void with_value_codec(row_type type, uint32_t width, Use use)
{
    if (type == ROW_FLOAT16)
        with_width<ROW_FLOAT16>(width, use);
    else if (type == ROW_FLOAT32)
        with_width<ROW_FLOAT32>(width, use);
    else if (type == ROW_BFLOAT16)
        with_width<ROW_BFLOAT16>(width, use);
    else if (type == ROW_INT8)
        with_width<ROW_INT8>(width, use);
    else if (type == ROW_FLOAT8)
        with_width<ROW_FLOAT8>(width, use);
    else
        with_width<ROW_INT4>(width, use);
}

template <typename Use>
__device__ __forceinline__ void with_byte_codec(uint32_t bytes, Use use)
{
    if (bytes == 16)
        use(byte_codec<16>{});
    else if (bytes == 8)
        use(byte_codec<8>{});
    else if (bytes == 4)
        use(byte_codec<4>{});
    else
        use(byte_codec<2>{});
}
