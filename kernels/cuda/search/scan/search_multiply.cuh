// The matrix instructions: a chunk of a warp's 32 rows times a panel of queries.
//
// Each function here sums a chunk's products from zero, in the same eight steps, so a product has
// the same bits whichever gave it. Tensor cores cut where float32 rounds; adding the chunks' sums
// in float32 keeps that from building up over a long row.
#pragma once

#include "kernels/cuda/search/search.cuh"

// A chunk as the matrix instructions take it: for the upper and lower 16 rows, at each step.
struct chunk_fragments {
    uint4 at[2][chunk_steps];
};

// For the upper and lower 16 rows, and each column of 8 queries. Of the four, 2 r + s is the
// quad's row r of that half with the query on side s of the lane's two.
template <unsigned columns>
using panel_products = float[2][columns][4];

// sums += a b, for 16 rows and 8 queries.
template <row_type type>
__device__ __forceinline__ void multiply(float (&sums)[4], uint4 a, uint32_t b0, uint32_t b1)
{
#define MULTIPLY(shape, operand)                                                                   \
    asm("mma.sync.aligned." shape ".row.col.f32." operand "." operand ".f32 "                      \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                          \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1))
    if constexpr (operand_dtype(type) == DTYPE_FLOAT32)
        MULTIPLY("m16n8k8", "tf32");
    else if constexpr (operand_dtype(type) == DTYPE_BFLOAT16)
        MULTIPLY("m16n8k16", "bf16");
    else
        MULTIPLY("m16n8k16", "f16");
#undef MULTIPLY
}

// The same at half the depth, for 16-bit types.
template <row_type type>
__device__ __forceinline__ void multiply_half(float (&sums)[4], uint32_t a0, uint32_t a1,
                                              uint32_t b)
{
#define MULTIPLY(operand)                                                                          \
    asm("mma.sync.aligned.m16n8k8.row.col.f32." operand "." operand ".f32 "                        \
        "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"                                      \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
        : "r"(a0), "r"(a1), "r"(b))
    if constexpr (operand_dtype(type) == DTYPE_BFLOAT16)
        MULTIPLY("bf16");
    else
        MULTIPLY("f16");
#undef MULTIPLY
}

// A lane's words of the four matrices at `matrices`, in shared memory.
__device__ __forceinline__ uint4 staged_operands(const uint4 *matrices)
{
    const auto line =
        static_cast<uint32_t>(__cvta_generic_to_shared(matrices + threadIdx.x % warp_lanes));
    uint4 b;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(b.x), "=r"(b.y), "=r"(b.z), "=r"(b.w)
                 : "r"(line));
    return b;
}

// Word `word` of each, in global memory.
__device__ __forceinline__ uint4 stored_operands(const uint4 *matrices, unsigned word)
{
    const uint32_t *words = reinterpret_cast<const uint32_t *>(matrices) + word;
    return {words[0], words[warp_lanes], words[2 * warp_lanes], words[3 * warp_lanes]};
}

// Adds a chunk's products. operands(pair, column) gives the lane's words of those four matrices.
template <row_type type, unsigned columns, typename Operands>
__device__ __forceinline__ void add_products(panel_products<columns> &sums,
                                             const chunk_fragments &rows, Operands operands)
{
#pragma unroll
    for (unsigned column = 0; column < columns; column++) {
        float own[2][4] = {};
#pragma unroll
        for (unsigned pair = 0; pair < chunk_pairs; pair++) {
            const uint4 b = operands(pair, column);
            multiply<type>(own[0], rows.at[0][2 * pair], b.x, b.y);
            multiply<type>(own[1], rows.at[1][2 * pair], b.x, b.y);
            multiply<type>(own[0], rows.at[0][2 * pair + 1], b.z, b.w);
            multiply<type>(own[1], rows.at[1][2 * pair + 1], b.z, b.w);
        }
#pragma unroll
        for (unsigned at = 0; at < 8; at++)
            sums[at / 4][column][at % 4] += own[at / 4][at % 4];
    }
}

// -0, which the compiler knows to change nothing that it is added to.
template <unsigned columns>
__device__ __forceinline__ void clear_products(panel_products<columns> &sums)
{
#pragma unroll
    for (unsigned at = 0; at < 8 * columns; at++)
        sums[at / 4 % 2][at / 8][at % 4] = -0.0F;
}

constexpr unsigned group_warps = 4; // that call multiply_panel() together
constexpr unsigned narrow_panel_columns = narrow_panel / 8;
constexpr unsigned wide_panel_columns = wide_panel / 8;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// Starts one step for 16 rows of each of the group's warps.
template <row_type type, bool adds>
__device__ __forceinline__ void start_group_step(float (&sums)[wide_panel_columns][4], uint4 a,
                                                 uint64_t descriptor)
{
#define COLUMN(c) "+f"(sums[c][0]), "+f"(sums[c][1]), "+f"(sums[c][2]), "+f"(sums[c][3])
#define MULTIPLY(shape, operand, options)                                                          \
    asm volatile("wgmma.mma_async.sync.aligned." shape ".f32." operand "." operand " "             \
                 "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "         \
                 "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, "     \
                 "%31}, {%32, %33, %34, %35}, %36, %37, " options ";"                              \
                 : COLUMN(0), COLUMN(1), COLUMN(2), COLUMN(3), COLUMN(4), COLUMN(5), COLUMN(6),    \
                   COLUMN(7)                                                                       \
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(descriptor), "n"(int{adds}))
    if constexpr (operand_dtype(type) == DTYPE_FLOAT32)
        MULTIPLY("m64n64k8", "tf32", "1, 1");
    else if constexpr (operand_dtype(type) == DTYPE_BFLOAT16)
        MULTIPLY("m64n64k16", "bf16", "1, 1, 0");
    else
        MULTIPLY("m64n64k16", "f16", "1, 1, 0");
#undef MULTIPLY
#undef COLUMN
}

// Sets the products of a row's only chunk with a wide panel in shared memory.
template <row_type type>
__device__ __forceinline__ void multiply_panel(panel_products<wide_panel_columns> &sums,
                                               const chunk_fragments &rows, const uint4 *panel)
{
    // In units of 16 bytes: the address, and the distances to a step's second matrix and to the
    // next column.
    constexpr uint64_t distances = uint64_t{8} << 16 | uint64_t{warp_lanes} << 32;
    const uint32_t address = static_cast<uint32_t>(__cvta_generic_to_shared(panel)) / 16 & 0x3fffU;
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (unsigned at = 0; at < 2 * chunk_steps; at++) {
        const unsigned step = at / 2;
        const uint64_t descriptor =
            distances + (address + step / 2 * wide_panel_columns * warp_lanes + step % 2 * 16);
        if (step == 0)
            start_group_step<type, false>(sums[at % 2], rows.at[at % 2][step], descriptor);
        else
            start_group_step<type, true>(sums[at % 2], rows.at[at % 2][step], descriptor);
    }
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
    for (unsigned at = 0; at < 8 * wide_panel_columns; at++) // keeps their readers after the wait
        asm volatile("" : "+f"(sums[at / 4 % 2][at / 8][at % 4]));
}

// Each thread calls it between staging operands and the barrier.
__device__ __forceinline__ void publish_operands()
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

#else

template <row_type type>
__device__ __forceinline__ void multiply_panel(panel_products<wide_panel_columns> &sums,
                                               const chunk_fragments &rows, const uint4 *panel)
{
    clear_products(sums);
    add_products<type>(sums, rows, [&](unsigned pair, unsigned column) {
        return staged_operands(panel + (pair * wide_panel_columns + column) * warp_lanes);
    });
}

__device__ __forceinline__ void publish_operands()
{
}

#endif
