// Copying scattered rows. Each lane of a warp finds one row; then the whole warp copies them all,
// neighbouring lanes on neighbouring units, with several loads in flight.
#pragma once

#include "kernels/admit.h"
#include "kernels/cuda/runtime/counters.cuh"

// How a warp's lanes share the units of its rows.
struct row_split {
    uint32_t rows;    // a warp
    uint32_t units;   // a row
    uint32_t inverse; // of `units`, times 2^31

    // A warp takes about `most_units`, and fewer where that would leave the device short of warps.
    PORTABLE row_split plan(uint64_t rows, uint32_t units, uint32_t most_units,
                            uint64_t warps_wanted)
    {
        uint32_t share = warp_lanes;
        while (share > 1 && (share * units > most_units ||
                             (share * units > 2 * warp_lanes && rows < share * warps_wanted)))
            share /= 2;
        return {share, units, share > 1 ? uint32_t(divide_up(1U << 31, units)) : 0};
    }

    __device__ __forceinline__ uint32_t row_of(uint32_t unit) const
    {
        return __umulhi(2 * unit, inverse);
    }
};

// The widest of 16, 8, 4 and 2 bytes that divides every address and size or-ed into `bits`.
PORTABLE uint32_t widest_unit(uint64_t bits)
{
    bits |= 16;
    return uint32_t(bits & (~bits + 1));
}

template <typename Pointer>
__device__ __forceinline__ Pointer pointer_of_lane(Pointer pointer, unsigned lane)
{
    return reinterpret_cast<Pointer>(
        __shfl_sync(all_lanes, reinterpret_cast<unsigned long long>(pointer), lane));
}

// `Find` gives the row_move of each number below `count`.
template <typename Unit, typename Find>
__global__ void move_rows_kernel(const __grid_constant__ Find find, uint64_t count, row_split split)
{
    constexpr uint32_t depth = 4;
    const uint64_t step = uint64_t{gridDim.x} * blockDim.x / warp_lanes * split.rows;
    for (uint64_t first = uint64_t{thread_number() / warp_lanes} * split.rows; first < count;
         first += step) {
        const uint32_t rows = min_u64(split.rows, count - first);
        const row_move mine = lane_number() < rows ? find(first + lane_number()) : row_move{};
        const uint32_t units = rows * split.units;
        for (uint32_t done = 0; done < units; done += depth * warp_lanes) {
            Unit values[depth];
            Unit *places[depth];
#pragma unroll
            for (uint32_t i = 0; i < depth; i++) {
                const uint32_t unit = done + i * warp_lanes + lane_number();
                const uint32_t row = split.row_of(unit);
                const uint32_t column = unit - row * split.units;
                const auto *from = reinterpret_cast<const Unit *>(pointer_of_lane(mine.from, row));
                auto *to = reinterpret_cast<Unit *>(pointer_of_lane(mine.to, row));
                places[i] = unit < units && to ? SPAN_RANGE(to, column, 1, split.units) : nullptr;
                if (places[i])
                    values[i] = from[column];
            }
#pragma unroll
            for (uint32_t i = 0; i < depth; i++)
                if (places[i])
                    *places[i] = values[i];
        }
    }
}

// One block a multiprocessor saturates PCIe, which most of these copies cross, and leaves room for
// the lookups beside them.
template <typename Find>
void move_rows(cuda_stream *on, const Find &find, uint64_t count, uint64_t row_bytes,
               uint64_t alignment_bits, unsigned blocks_a_multiprocessor = 1)
{
    constexpr unsigned threads = 256;
    if (count == 0 || row_bytes == 0)
        return;
    const uint32_t unit = widest_unit(row_bytes | alignment_bits);
    const uint64_t most_blocks = uint64_t{blocks_a_multiprocessor} * on->backend->multiprocessors;
    const row_split split =
        row_split::plan(count, row_bytes / unit, 512, most_blocks * threads / warp_lanes);
    const uint64_t blocks = divide_up(divide_up(count, split.rows) * warp_lanes, threads);
    const auto kernel = unit == 16  ? kernel_of<move_rows_kernel<uint4, Find>, threads>()
                        : unit == 8 ? kernel_of<move_rows_kernel<uint2, Find>, threads>()
                        : unit == 4 ? kernel_of<move_rows_kernel<uint32_t, Find>, threads>()
                                    : kernel_of<move_rows_kernel<uint16_t, Find>, threads>();
    cuda_launch(on, kernel, {unsigned(min_u64(blocks, most_blocks)), threads}, find, count, split);
}

PORTABLE uint64_t address_bits(const void *pointer)
{
    return reinterpret_cast<uintptr_t>(pointer);
}
