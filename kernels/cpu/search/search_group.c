#include "kernels/cpu/search/search_group.h"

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

/* How many keys have the upper half of the first. */
static uint32_t run_length(const uint64_t *keys, const uint64_t *end)
{
    uint32_t length = 1;
    while (keys + length < end && keys[length] >> 32 == keys[0] >> 32)
        length++;
    return length;
}

/* Sorts a run by 32 bits of its ids, which take the place of each key's upper half. */
static void sort_by_id_bits(const struct collector *best, uint64_t *run, uint32_t length,
                            unsigned shift)
{
    for (uint32_t i = 0; i < length; i++)
        run[i] = rank_key_of_id(best->ids, run[i]) >> shift << 32 | (uint32_t)run[i];
    keys_sort(run, length, best->spare);
}

/* Not by qsort(), which allocates: see struct search_job's `narrow`. */
static void sort_ties(const struct collector *best, uint64_t *ties, uint32_t count)
{
    const uint64_t score = ties[0] >> 32 << 32;
    sort_by_id_bits(best, ties, count, 32);
    for (uint32_t first = 0, length; first < count; first += length) {
        length = run_length(ties + first, ties + count);
        sort_by_id_bits(best, ties + first, length, 0);
    }
    for (uint32_t i = 0; i < count; i++)
        ties[i] = score | (uint32_t)ties[i];
}

static void sort_keys(const struct collector *best)
{
    keys_sort(best->keys, best->count, best->spare);
    for (uint32_t first = 0, length; best->ids && first < best->count; first += length) {
        length = run_length(best->keys + first, best->keys + best->count);
        if (length > 1)
            sort_ties(best, best->keys + first, length);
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
