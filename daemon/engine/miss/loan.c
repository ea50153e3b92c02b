#include "daemon/engine/miss/loan.h"

#include "daemon/remote/link.h"
#include "kernels/cpu/lookup/probe.h"

#define FORESIGHT 16

void loans_take(struct loans *loans, struct table *table, const uint64_t *ids, uint32_t count,
                uint64_t *locations)
{
    uint32_t words[PROBE_MOST_KEYS];
    if (table->dropped || table->successor)
        return;
    const uint64_t first = loans->count;
    uint64_t end = first;
    probe_keys(table->host.index.view, HOST_INDEX_TAG, ids, count, words);
    for (uint32_t i = 0; i < count; i++) {
        const bool local = (words[i] != 0) & (locations[i] == LOCATION_MISS);
        const uint64_t row = words[i] & ~WORD_PRESENT;
        locations[i] = local ? LOCATION_ROW | row : locations[i];
        loans->list[end] = (struct loan){ids[i], row};
        end += local;
    }
    for (uint64_t i = first; i < end; i++) {
        __builtin_prefetch(
            &table->link->bound.heat[loans->list[min_u64(i + FORESIGHT, end - 1)].row]);
        bound_warm(&table->link->bound, loans->list[i].row);
    }
    if (first == 0)
        loans->version = table->version;
    loans->count = end;
}

bool loans_hold(const struct loans *loans, const struct table *table)
{
    if (loans->count == 0)
        return true;
    if (table->dropped || table->successor)
        return false;
    if (table->version == loans->version)
        return true;
    const uint64_t *ids = host_tier_ids(&table->host);
    const uint32_t *deleted = host_tier_deleted(&table->host);
    bool held = true;
    for (const struct loan *loan = loans->list; loan < loans->list + loans->count; loan++)
        held &= (ids[loan->row] == loan->id) & !(deleted && bitmap_get(deleted, loan->row));
    return held;
}
