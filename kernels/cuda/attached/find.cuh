// From an id to its row in an attached table, while the daemon changes the rows of other ids.
//
// Whatever may be changing is read past the L1 cache. Every number that is read is held against
// what has been mapped, since a view that has been cut off may read anything.
#pragma once

#include "kernels/cuda/attached/call.cuh"
#include "kernels/locate.h"

__device__ __forceinline__ index_entry entry_of(uint4 words)
{
    return {uint64_t{words.y} << 32 | words.x, words.z, words.w};
}

// As index_seek(), but it stops at a bucket in which an entry has the tag `end`.
__device__ __forceinline__ found_word seek_key(index_view index, uint32_t tag, uint64_t id,
                                               uint32_t end)
{
    index_entry *window = index.entries + index_home(index, tag, id);
    found_word found = {};
    bool ends = false;
    for (uint32_t at = 0; !ends && at < INDEX_WINDOW; at += INDEX_BUCKET) {
#pragma unroll
        for (uint32_t way = at; way < at + INDEX_BUCKET; way++) {
            const index_entry entry = entry_of(__ldcg(reinterpret_cast<uint4 *>(window + way)));
            const bool holds = index_entry_holds(entry, tag, id);
            found = holds ? found_word{entry.word, &window[way].word} : found;
            ends |= holds | (entry.table == end);
        }
    }
    return found;
}

// The id's word in the overlay, or 0. An image does not change while it is pinned. A block waits
// for its longest search, so each trip to memory brings several entries.
__device__ __forceinline__ uint32_t seek_overlaid(const table_extras &extras, uint64_t id)
{
    const uint32_t mask = (1U << extras.state.shift) - 1;
    const uint32_t home = gpu_overlay_home(extras.state, id);
    constexpr int ways = 4;
    for (uint32_t step = 0; step <= mask; step += ways) {
        uint32_t word = 0;
        bool ends = false;
#pragma unroll
        for (int way = 0; way < ways; way++) {
            const index_entry entry = entry_of(
                *reinterpret_cast<const uint4 *>(extras.overlay + ((home + step + way) & mask)));
            word |= entry.id == id ? entry.word : 0;
            ends |= entry.word == 0;
        }
        if (word || ends)
            return word;
    }
    return 0;
}

// An id's row number by a table's own index or deletions; UINT64_MAX if it has none.
__device__ __forceinline__ uint64_t seek_row(index_view index, uint32_t tag, uint32_t end,
                                             const uint32_t *deleted, uint64_t id)
{
    if (index.entries) {
        const uint32_t word = seek_key(index, tag, id, end).word;
        return word ? word & ~WORD_PRESENT : UINT64_MAX;
    }
    return deleted && __ldcg(deleted + id / 32) >> id % 32 & 1U ? UINT64_MAX : id;
}

// An id's line, or UINT64_MAX. A hit is noted for the policy, unless the line is being evicted.
__device__ __forceinline__ uint64_t seek_line(const table_view &table, uint64_t id)
{
    if (table.row_count == 0)
        return UINT64_MAX;
    const found_word found = table.slots ? found_word{__ldcg(table.slots + id), table.slots + id}
                                         : seek_key(table.index, table.tag, id, 0);
    const uint32_t line = found.word & WORD_LINE;
    if (!(found.word & WORD_PRESENT) || line >= table.row_count)
        return UINT64_MAX;
    if (!(found.word & WORD_TOUCHED)) {
        atomicCAS(found.place, found.word, found.word | WORD_TOUCHED);
        table.touched[line] = 1;
    }
    return line;
}

__device__ __forceinline__ found_row find_row(const table_view &table, const table_extras &extras,
                                              int64_t id)
{
    const uint64_t bounds = locate_bounds(&table, id);
    if (bounds != LOCATION_MISS)
        return {bounds, bounds == LOCATION_INVALID ? table.fallback : nullptr};
    const uint64_t stride = table.format.stride;
    // Most ids are not in the overlay, so a dense table's row sets out while that is searched.
    if (extras.overlay && !table.host_rows && !table.index.entries &&
        uint64_t(id) < table.row_count)
        for (uint32_t at = 0; at < min_u64(stride, 512); at += 128)
            prefetch_line(table.rows + id * stride + at);
    if (const uint32_t word = extras.overlay ? seek_overlaid(extras, id) : 0) {
        const uint32_t row = word & ~WORD_PRESENT;
        if (row < extras.overlay_row_room)
            return {LOCATION_ROW, extras.overlay_rows + row * stride};
        return {LOCATION_MISSING, table.fallback};
    }
    // The marks in a resident index are not kept in step with the keys, so it is read to the end.
    const uint64_t row = table.host_rows ? seek_line(table, id)
                                         : seek_row(table.index, table.tag, 0, table.deleted, id);
    if (row < table.row_count)
        return {LOCATION_ROW, table.rows + row * stride};
    if (table.host_rows) {
        const uint64_t host_row =
            seek_row(extras.host_index, extras.host_tag, INDEX_END, extras.host_deleted, id);
        if (host_row < table.host_row_count)
            return {LOCATION_HOST | LOCATION_FETCHED, table.host_rows + host_row * stride};
    }
    return {LOCATION_MISSING, table.fallback};
}
