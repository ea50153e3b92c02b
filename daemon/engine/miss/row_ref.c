#include "daemon/engine/miss/row_ref.h"

#include "kernels/cpu/interface.h"

#define PREFETCH_DISTANCE 16

void row_refs_take(struct row_refs *row_refs, struct table *table, const uint64_t *ids,
                   uint32_t count, uint64_t *locations)
{
    uint32_t words[PROBE_MOST_KEYS];
    if (table->dropped || table->successor)
        return;
    const uint64_t first = row_refs->count;
    uint64_t end = first;
    probe_keys(table->host.index.view, HOST_INDEX_TAG, ids, count, words);
    for (uint32_t i = 0; i < count; i++) {
        const bool local = (words[i] != 0) & (locations[i] == LOCATION_MISS);
        const uint64_t row = words[i] & ~WORD_PRESENT;
        locations[i] = local ? LOCATION_ROW | row : locations[i];
        row_refs->list[end] = (struct row_ref){ids[i], row};
        end += local;
    }
    struct host_cache *host_cache = &table->backing->host_cache;
    for (uint64_t i = first; i < end; i++) {
        const uint64_t later = row_refs->list[min_u64(i + PREFETCH_DISTANCE, end - 1)].row;
        __builtin_prefetch(&host_cache->heat[later]);
        host_cache_warm(host_cache, row_refs->list[i].row);
    }
    if (first == 0)
        row_refs->version = table->version;
    row_refs->count = end;
}

bool row_refs_are_valid(const struct row_refs *row_refs, const struct table *table)
{
    if (row_refs->count == 0)
        return true;
    if (table->dropped || table->successor)
        return false;
    if (table->version == row_refs->version)
        return true;
    const uint64_t *ids = host_tier_ids(&table->host);
    const uint32_t *deleted = host_tier_deleted(&table->host);
    bool held = true;
    for (const struct row_ref *row_ref = row_refs->list; row_ref < row_refs->list + row_refs->count;
         row_ref++)
        held &=
            (ids[row_ref->row] == row_ref->id) & !(deleted && bitmap_get(deleted, row_ref->row));
    return held;
}
