// Bringing survivors' rows from host memory, a page at a time.
#include "kernels/cuda/narrow/narrow.cuh"

namespace
{

constexpr unsigned fetch_threads = 256;
constexpr uint32_t list_piece = 8 * fetch_threads;

// A row of blocks takes a piece of each list. Bound by the latency of its atomics.
__global__ void __launch_bounds__(fetch_threads)
    deal_to_pages(const __grid_constant__ search_pass pass,
                  const __grid_constant__ narrow_pass narrow, const row_fetch fetch)
{
    follow_previous_kernel();
    const uint32_t vector = blockIdx.x;
    const uint32_t count = narrow.count_of(vector);
    const uint64_t least =
        pass.task_of(SPAN(narrow.vectors, vector, pass.vector_count).query).cutoff >> 32;
    for (uint32_t first = blockIdx.y * list_piece; first < count; first += gridDim.y * list_piece) {
        uint64_t *piece = narrow.list_of(pass, vector) + first;
        for_each_entry<8>(
            piece, min(list_piece, count - first), 1, [&](uint64_t entry, uint32_t at) {
                if (entry >> 32 < least)
                    return;
                const uint32_t row = rank_key_position(entry);
                const uint32_t slot = atomicAdd(fetch.counts + fetch.pages, 1U);
                if (slot >= fetch.slots)
                    return;
                const uint32_t page = row / fetch.page_rows;
                const uint32_t place = atomicAdd(&SPAN(fetch.counts, page, fetch.pages), 1U);
                if (place >= fetch.page_places)
                    return;
                fetch.wanted[page * fetch.page_places + place] = {row, slot};
                piece[at] = uint64_t{slot} << 32 | ~row;
            });
    }
}

template <typename Unit>
__device__ void copy_page(const search_pass &pass, const row_fetch &fetch)
{
    const uint32_t count = min(SPAN(fetch.counts, blockIdx.x, fetch.pages), fetch.page_places);
    const uint32_t units = pass.format.stride / sizeof(Unit);
    for (uint32_t at = threadIdx.x; at < count * units; at += fetch_threads) {
        const uint2 wanted = fetch.wanted[blockIdx.x * fetch.page_places + at / units];
        uint8_t *to = SPAN_ROW(fetch.rows, wanted.y, fetch.slots, pass.format.stride);
        reinterpret_cast<Unit *>(to)[at % units] =
            reinterpret_cast<const Unit *>(pass.row_at(wanted.x))[at % units];
    }
}

// A block a page. Bound by the way to host memory.
__global__ void __launch_bounds__(fetch_threads)
    fetch_pages(const __grid_constant__ search_pass pass, const row_fetch fetch)
{
    follow_previous_kernel();
    if (pass.format.stride % sizeof(uint4) == 0)
        copy_page<uint4>(pass, fetch);
    else if (pass.format.stride % sizeof(uint32_t) == 0)
        copy_page<uint32_t>(pass, fetch);
    else
        copy_page<uint16_t>(pass, fetch);
}

} // namespace

void narrow_fetch(cuda_stream *on, const search_pass &pass, const narrow_pass &narrow,
                  const row_fetch &fetch)
{
    const auto pieces = static_cast<unsigned>(
        min_u64(divide_up(8 * on->backend->multiprocessors, pass.vector_count),
                divide_up(narrow.capacity, list_piece)));
    search_launch(on, kernel_of<deal_to_pages, fetch_threads>(),
                  {dim3(pass.vector_count, pieces), fetch_threads}, pass, narrow, fetch);
    search_launch(on, kernel_of<fetch_pages, fetch_threads>(), {fetch.pages, fetch_threads}, pass,
                  fetch);
}
