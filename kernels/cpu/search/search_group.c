#include "kernels/cpu/search/search_group.h"

#include <stdlib.h>

#include "kernels/cpu/interface.h"

enum {
    FLOORS_A_FULL_VALUE = 16, /* so that few share a place */
    MOST_FLOORS = 1 << 16,
};

uint64_t grouping_floor_count(uint32_t k, uint32_t limit)
{
    uint64_t count = FLOORS_A_FULL_VALUE;
    while (count < MOST_FLOORS && count / FLOORS_A_FULL_VALUE < k / limit)
        count *= 2;
    return count;
}

static int compare_by_id(const void *left, const void *right, void *ids)
{
    const int64_t a = ((const int64_t *)ids)[rank_key_position(*(const uint64_t *)left)];
    const int64_t b = ((const int64_t *)ids)[rank_key_position(*(const uint64_t *)right)];
    return (a > b) - (a < b);
}

static void sort_keys(const struct collector *best)
{
    keys_sort(best->keys, best->count, best->spare);
    for (uint32_t first = 0, end = 1; best->ids && first < best->count; first = end++) {
        while (end < best->count && best->keys[end] >> 32 == best->keys[first] >> 32)
            end++;
        if (end - first > 1)
            qsort_r(best->keys + first, end - first, sizeof *best->keys, compare_by_id,
                    (void *)best->ids);
    }
}

static bool finds_room(struct grouping *grouping, uint64_t key)
{
    if (!value_is_present(grouping->column, rank_key_position(key)))
        return true;
    const int64_t value = value_key(grouping->column, rank_key_position(key));
    const uint64_t count = id_map_increment(&grouping->counts, (uint64_t)value);
    if (count == grouping->limit)
        atomic_store_explicit(grouping_floor(grouping, value), key, memory_order_relaxed);
    return count <= grouping->limit;
}

void grouping_trim(struct grouping *grouping, struct collector *best)
{
    sort_keys(best);
    id_map_clear(&grouping->counts);
    uint32_t kept = 0;
    for (uint32_t i = 0; i < best->count && kept < best->k; i++)
        if (finds_room(grouping, best->keys[i]))
            best->keys[kept++] = best->keys[i];
    best->count = kept;
    if (kept == best->k)
        best->floor = best->keys[kept - 1];
}

void grouping_add(struct grouping *grouping, struct collector *best, uint64_t key)
{
    if (rank_key_is_below(key, best->floor, best->ids))
        return;
    best->keys[best->count++] = key;
    if (best->count == collector_capacity(best->k))
        grouping_trim(grouping, best);
}
