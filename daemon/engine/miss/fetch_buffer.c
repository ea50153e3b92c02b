/* Listing a deferred request's ids in its fetch buffers. */
#include "daemon/engine/miss/deferred.h"
#include "kernels/cpu/interface.h"
#include "kernels/locate.h"

#define BLOCK_IDS PROBE_MOST_KEYS
#define PREFETCH_DISTANCE 16

struct fetch_buffer *fetch_buffer_find(const struct deferred *deferred, const struct table *table)
{
    struct fetch_buffer *buffer = deferred->buffers;
    while (buffer && buffer->table != table)
        buffer = buffer->next;
    return buffer;
}

struct fetch_buffer *fetch_buffer_open(struct deferred *deferred, struct table *table,
                                       uint64_t most_ids)
{
    struct staging *staging = &deferred->staging;
    struct status *status = &staging->request->status;
    struct fetch_buffer *buffer = staging_host_alloc(staging, 1, sizeof *buffer);
    if (!buffer)
        return NULL;
    buffer->table = table_retain(table);
    struct fetch_buffer **place = &deferred->buffers;
    while (*place && (uintptr_t)(*place)->table < (uintptr_t)table)
        place = &(*place)->next;
    buffer->next = *place;
    *place = buffer;
    return row_set_open(&buffer->set, most_ids, 0, &staging->lease, status) == STATUS_OK ? buffer
                                                                                         : NULL;
}

/* Turns each LOCATION_MISS whose id is local into its row's location. Needs a lock. */
static void row_refs_take(struct row_refs *row_refs, struct table *table, const uint64_t *ids,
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

enum status_code fetch_buffer_add(struct deferred *deferred, struct fetch_buffer *buffer,
                                  const struct tensor *ids, uint64_t *locations)
{
    const uint64_t id_count = table_id_count(buffer->table);
    struct tensor readable;
    uint64_t block[BLOCK_IDS];
    uint64_t unused[BLOCK_IDS];
    TRY(staging_to_host(&deferred->staging, ids, &readable));
    for (uint64_t first = 0; first < ids->shape[0]; first += BLOCK_IDS) {
        const uint32_t count = (uint32_t)min_u64(BLOCK_IDS, ids->shape[0] - first);
        uint64_t *located = locations ? locations + first : unused;
        tensor_read_integers(&readable, first, count, (int64_t *)block);
        for (uint32_t i = 0; i < count; i++)
            located[i] = locate_bounds_of(id_count, (int64_t)block[i]);
        if (buffer->row_refs.list)
            row_refs_take(&buffer->row_refs, buffer->table, block, count, located);
        /* The map gets its size from the first block's share of ids that need it. */
        uint64_t needed = 0;
        for (uint32_t i = 0; i < count; i++)
            needed += located[i] == LOCATION_MISS;
        if (first == 0)
            needed = min_u64(needed * ids->shape[0] / max_u64(count, 1), 1 << 20);
        TRY(id_map_reserve(&buffer->places, needed, &deferred->staging.request->status));
        for (uint32_t i = 0; i < count; i++)
            if (located[i] == LOCATION_MISS)
                located[i] =
                    LOCATION_HOST | row_set_add_once(&buffer->set, &buffer->places, block[i]);
    }
    return STATUS_OK;
}

enum status_code fetch_buffer_mark_local(struct deferred *deferred, struct fetch_buffer *buffer)
{
    const struct missing local = buffer->miss->local;
    if (local.count == 0)
        return STATUS_OK;
    buffer->were_local = staging_host_alloc(&deferred->staging, buffer->set.count, sizeof(bool));
    for (uint64_t i = 0; buffer->were_local && i < local.count; i++)
        buffer->were_local[local.places[i]] = true;
    return deferred->staging.request->status.code;
}

static bool is_of(const struct feature *feature, const struct table *table)
{
    return feature->reads_through && feature->table == table;
}

static enum status_code add_features(struct deferred *deferred, struct fetch_buffer *buffer,
                                     const struct feature_list *list)
{
    const bool locates = !deferred->kind->only_admits;
    for (struct feature *feature = list->features; feature < list->features + list->count;
         feature++) {
        if (!is_of(feature, buffer->table))
            continue;
        const uint64_t bytes = feature->given_ids.shape[0] * sizeof(uint64_t);
        uint64_t *locations =
            locates ? staging_take(&deferred->staging, MEMORY_PINNED, bytes) : NULL;
        if (locates && !locations)
            return STATUS_OUT_OF_MEMORY;
        TRY(fetch_buffer_add(deferred, buffer, &feature->given_ids, locations));
        feature->gather.locations = locations;
    }
    return STATUS_OK;
}

static uint64_t most_ids_of(const struct feature_list *list, const struct table *table)
{
    uint64_t most_ids = 1;
    for (uint32_t i = 0; i < list->count; i++)
        if (is_of(&list->features[i], table))
            most_ids += list->features[i].given_ids.shape[0];
    return most_ids;
}

/* A lookup of more ids than the table holds would evict the rows that it refers to. A table on disk
 * promises one version, so its rows are always copied. */
static bool may_refer(const struct feature_list *list, const struct table *table)
{
    return !table->whole && most_ids_of(list, table) <= table->backing->host_cache.rows;
}

/* With `refers` it needs a lock. */
static enum status_code list_table(struct deferred *deferred, const struct feature_list *list,
                                   struct table *table, bool refers)
{
    const uint64_t most_ids = most_ids_of(list, table);
    struct fetch_buffer *buffer = fetch_buffer_open(deferred, table, most_ids);
    if (!buffer)
        return STATUS_OUT_OF_MEMORY;
    if (table->options.fallback_id.given) {
        TRY(id_map_reserve(&buffer->places, 1, &deferred->staging.request->status));
        row_set_add_once(&buffer->set, &buffer->places, table->options.fallback_id.value);
    }
    if (refers) {
        buffer->row_refs.list =
            staging_take(&deferred->staging, MEMORY_PINNED, most_ids * sizeof(struct row_ref));
        if (!buffer->row_refs.list)
            return STATUS_OUT_OF_MEMORY;
    }
    return add_features(deferred, buffer, list);
}

enum status_code fetch_buffer_read_features(struct deferred *deferred,
                                            const struct feature_list *list, struct table *table,
                                            bool refers)
{
    for (uint32_t i = 0; i < list->count; i++)
        if (is_of(&list->features[i], table))
            feature_find_keys(deferred->staging.lane, &list->features[i], TABLE_SLOW);
    TRY(list_table(deferred, list, table, refers && may_refer(list, table)));
    return deferred_read(deferred, fetch_buffer_find(deferred, table));
}

/* No write may come between a key and its row, since its id may then be another key's. Nor may one
 * make an id a row reference in one feature and a copy in another. */
static enum status_code read_under_one_lock(struct deferred *deferred,
                                            const struct feature_list *list, struct table *table,
                                            bool refers)
{
    table_read_lock(table, TABLE_SLOW);
    const enum status_code code = fetch_buffer_read_features(deferred, list, table, refers);
    table_read_unlock(table, TABLE_SLOW);
    return code;
}

enum status_code fetch_buffers_list_features(struct deferred *deferred,
                                             const struct feature_list *list, bool refers)
{
    for (uint32_t i = 0; i < list->count; i++) {
        struct table *table = list->features[i].table;
        if (!list->features[i].reads_through || fetch_buffer_find(deferred, table))
            continue;
        TRY(table_whole(table)->host.keyed || (refers && may_refer(list, table))
                ? read_under_one_lock(deferred, list, table, refers)
                : list_table(deferred, list, table, false));
    }
    return STATUS_OK;
}
