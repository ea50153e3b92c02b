/* Collecting a query's best rows, with at most `limit` of each value of an attribute.
 *
 * It fills a collector (select_collector.h), but trims it in a way of its own: the keys are sorted,
 * and taken from the best down while their value has room. The last row that fits a value becomes
 * that value's floor, so even a list that never fills turns most rows away at a glance. */
#ifndef HOTROW_KERNELS_CPU_SEARCH_SEARCH_GROUP_H
#define HOTROW_KERNELS_CPU_SEARCH_SEARCH_GROUP_H

#include <stdatomic.h>

#include "common/base/id_map.h"
#include "kernels/cpu/select/select_collector.h"
#include "kernels/values.h"

struct grouping {
    const struct value_column *column; /* NULL for a query without groups */
    uint32_t limit;
    struct id_map counts; /* by value, during a trim */
    /* Rank keys, or 0, by a hash of the value. A key names its row, and that the value. */
    _Atomic uint64_t *floors;
    uint64_t floor_count; /* a power of 2 */
};

uint64_t grouping_floor_count(uint32_t k, uint32_t limit);

static inline _Atomic uint64_t *grouping_floor(const struct grouping *grouping, int64_t value)
{
    return &grouping->floors[mix_u64((uint64_t)value ^ grouping->counts.seed) &
                             (grouping->floor_count - 1)];
}

/* True if `limit` better rows of its value are known. Any thread, beside one that adds. */
static inline bool grouping_turns_away(const struct grouping *grouping, uint64_t key,
                                       const int64_t *ids)
{
    const int64_t value = value_key(grouping->column, rank_key_position(key));
    const uint64_t floor =
        atomic_load_explicit(grouping_floor(grouping, value), memory_order_relaxed);
    return floor != 0 && value_key(grouping->column, rank_key_position(floor)) == value &&
           rank_key_is_below(key, floor, ids) &&
           value_is_present(grouping->column, rank_key_position(key));
}

/* One thread at a time. The collector needs its `spare`. A trim leaves its keys best first. */
void grouping_add(struct grouping *grouping, struct collector *best, uint64_t key);
void grouping_trim(struct grouping *grouping, struct collector *best);

#endif
