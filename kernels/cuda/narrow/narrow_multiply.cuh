// The integer matrix instructions: a chunk of a warp's 32 rows times a panel of vectors.
#pragma once

#include "kernels/cuda/narrow/narrow_tile.cuh"

// For the first and the last two rows of each quad, and each column of 8 vectors. Of the four,
// 2 r + s is row r of those two with the vector on side s of the lane's two.
template <unsigned columns>
using code_products = int32_t[2][columns][4];

__device__ __forceinline__ void multiply_codes(int32_t (&sums)[4], uint4 a, uint32_t b0,
                                               uint32_t b1)
{
    asm("mma.sync.aligned.m16n8k32.row.col.satfinite.s32.s8.s8.s32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

template <unsigned columns>
__device__ __forceinline__ void clear_code_products(code_products<columns> &sums)
{
#pragma unroll
    for (unsigned at = 0; at < 8 * columns; at++)
        sums[at / 4 % 2][at / 8][at % 4] = 0;
}

// Adds a chunk's products. operands(matrices) gives the lane's words of four matrices.
template <unsigned columns, typename Operands>
__device__ __forceinline__ void add_code_products(code_products<columns> &sums,
                                                  const code_fragments &rows, const uint4 *chunk,
                                                  Operands operands)
{
#pragma unroll
    for (unsigned column = 0; column < columns; column++) {
#pragma unroll
        for (unsigned pair = 0; pair < code_steps / 2; pair++) {
            const uint4 b = operands(chunk + (pair * columns + column) * warp_lanes);
            multiply_codes(sums[0][column], rows.at[0][2 * pair], b.x, b.y);
            multiply_codes(sums[1][column], rows.at[1][2 * pair], b.x, b.y);
            multiply_codes(sums[0][column], rows.at[0][2 * pair + 1], b.z, b.w);
            multiply_codes(sums[1][column], rows.at[1][2 * pair + 1], b.z, b.w);
        }
    }
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Starts one step for 16 rows of each of the group's warps.
__device__ __forceinline__ void start_code_step(int32_t (&sums)[wide_panel_columns][4], uint4 a,
                                                uint64_t descriptor, bool adds)
{
#define COLUMN(c) "+r"(sums[c][0]), "+r"(sums[c][1]), "+r"(sums[c][2]), "+r"(sums[c][3])
    asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %37, 0; "
                 "wgmma.mma_async.sync.aligned.m64n64k32.satfinite.s32.s8.s8 "
                 "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
                 "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, "
                 "%31}, {%32, %33, %34, %35}, %36, adds; }"
                 : COLUMN(0), COLUMN(1), COLUMN(2), COLUMN(3), COLUMN(4), COLUMN(5), COLUMN(6),
                   COLUMN(7)
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(descriptor), "r"(int{adds}));
#undef COLUMN
}

// Sets or adds the products with a chunk of a wide panel in shared memory. Four warps call it
// together. The empty statements keep all other use of the registers out of the instructions' way.
__device__ __forceinline__ void multiply_code_panel(code_products<wide_panel_columns> &sums,
                                                    code_fragments &rows, const uint4 *chunk,
                                                    bool adds)
{
    // In units of 16 bytes: the address, and the distances to a step's second matrix and to the
    // next column.
    constexpr uint64_t distances = uint64_t{8} << 16 | uint64_t{warp_lanes} << 32;
    const uint32_t address = static_cast<uint32_t>(__cvta_generic_to_shared(chunk)) / 16 & 0x3fffU;
#pragma unroll
    for (unsigned at = 0; at < 2 * code_steps; at++) {
        uint4 &a = rows.at[at % 2][at / 2];
        asm volatile("" : "+r"(a.x), "+r"(a.y), "+r"(a.z), "+r"(a.w));
    }
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (unsigned at = 0; at < 2 * code_steps; at++) {
        const unsigned step = at / 2;
        const uint64_t descriptor =
            distances + (address + step / 2 * wide_panel_columns * warp_lanes + step % 2 * 16);
        start_code_step(sums[at % 2], rows.at[at % 2][step], descriptor, adds || step > 0);
    }
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
    for (unsigned at = 0; at < 8 * wide_panel_columns; at++)
        asm volatile("" : "+r"(sums[at / 4 % 2][at / 8][at % 4]));
}

#else

__device__ __forceinline__ void multiply_code_panel(code_products<wide_panel_columns> &sums,
                                                    code_fragments &rows, const uint4 *chunk,
                                                    bool adds)
{
    if (!adds)
        clear_code_products(sums);
    add_code_products(sums, rows, chunk, staged_operands);
}

#endif
