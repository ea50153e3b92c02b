/* A remote operation's fetch buffers: listing the ids, and having the rows filled in. */
#include "daemon/engine/miss/deferred.h"
#include "kernels/cpu/lookup/probe.h"

#define BLOCK_IDS PROBE_MOST_KEYS

void fetch_buffers_discard(struct deferred *deferred)
{
    for (struct fetch_buffer *buffer = deferred->buffers; buffer; buffer = buffer->next) {
        id_map_free(&buffer->places);
        table_release(buffer->stand_in);
        table_release(buffer->table);
    }
    deferred->buffers = NULL;
    lease_end(&deferred->staging.lease);
}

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
            needed = min_u64(needed * ids->shape[0] / count, 1 << 20);
        TRY(id_map_reserve(&buffer->places, needed, &deferred->staging.request->status));
        for (uint32_t i = 0; i < count; i++)
            if (located[i] == LOCATION_MISS)
                located[i] =
                    LOCATION_HOST | row_set_add_once(&buffer->set, &buffer->places, block[i]);
    }
    return STATUS_OK;
}

static bool is_of(const struct feature *feature, const struct table *table)
{
    return feature->reads_through && feature->table == table;
}

static enum status_code add_features(struct deferred *deferred, struct fetch_buffer *buffer,
                                     const struct feature_list *list, bool locates)
{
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

/* A lookup of more ids than the table holds would evict the rows that it refers to. One lock covers
 * all its features, so that an id is not a row reference in one and a copy in another. */
static enum status_code list_table(struct deferred *deferred, const struct feature_list *list,
                                   struct table *table, bool locates)
{
    uint64_t most_ids = 1;
    for (uint32_t i = 0; i < list->count; i++)
        if (is_of(&list->features[i], table))
            most_ids += list->features[i].given_ids.shape[0];
    struct fetch_buffer *buffer = fetch_buffer_open(deferred, table, most_ids);
    if (!buffer)
        return STATUS_OUT_OF_MEMORY;
    TRY(id_map_reserve(&buffer->places, 1, &deferred->staging.request->status));
    if (table->options.fallback_id.given)
        row_set_add_once(&buffer->set, &buffer->places, table->options.fallback_id.value);
    if (!deferred->borrows || most_ids > table->replica->host_cache.rows)
        return add_features(deferred, buffer, list, locates);
    buffer->row_refs.list =
        staging_take(&deferred->staging, MEMORY_PINNED, most_ids * sizeof(struct row_ref));
    if (!buffer->row_refs.list)
        return STATUS_OUT_OF_MEMORY;
    table_read_lock(table, TABLE_SLOW);
    const enum status_code code = add_features(deferred, buffer, list, locates);
    table_read_unlock(table, TABLE_SLOW);
    return code;
}

enum status_code fetch_buffers_list_features(struct deferred *deferred,
                                             const struct feature_list *list, bool locates)
{
    for (uint32_t i = 0; i < list->count; i++)
        if (list->features[i].reads_through &&
            !fetch_buffer_find(deferred, list->features[i].table))
            TRY(list_table(deferred, list, list->features[i].table, locates));
    return STATUS_OK;
}

static enum status_code make_room_for_rows(struct deferred *deferred, struct fetch_buffer *buffer)
{
    const struct row_set listed = buffer->set;
    TRY(row_set_open(&buffer->set, listed.count, buffer->table->host.format.stride,
                     &deferred->staging.lease, &deferred->staging.request->status));
    for (uint64_t i = 0; i < listed.count; i++)
        row_set_add(&buffer->set, listed.ids[i]);
    return STATUS_OK;
}

static void end_miss(struct deferred *deferred)
{
    if (--deferred->pending_misses == 0)
        deferred_continue(deferred, deferred->step);
}

static void on_fetched(struct remote_miss *miss)
{
    end_miss(miss->context);
}

/* The local rows are copied while the others are on their way. */
static void fill(struct deferred *deferred, struct fetch_buffer *buffer, uint32_t *places)
{
    struct remote_miss *miss = &buffer->miss;
    const uint64_t count = buffer->set.count;
    struct missing local = {.places = places + count};
    for (uint64_t i = 0; i < count; i++)
        places[i] = (uint32_t)i;
    miss->missing = (struct missing){places, count};
    replica_probe(buffer->table->replica, &buffer->set, &miss->missing, &local);
    miss->spare = local.places + local.count;
    if (miss->missing.count > 0) {
        deferred->pending_misses++;
        remote_miss_post(deferred->remote, miss);
    }
    replica_copy(buffer->table->replica, &buffer->set, local);
}

/* The slow lock keeps a writer waiting where it holds up no lookup. */
static void fetch(struct deferred *deferred, struct fetch_buffer *buffer)
{
    struct table *table = buffer->table;
    struct remote_miss *miss = &buffer->miss;
    uint32_t *places =
        staging_take(&deferred->staging, MEMORY_PINNED, 2 * buffer->set.count * sizeof *places);
    if (!places)
        return;
    table_read_lock(table, TABLE_SLOW);
    *miss = (struct remote_miss){.table = table,
                                 .set = &buffer->set,
                                 .version = table->version,
                                 .done = on_fetched,
                                 .context = deferred};
    if (table->successor)
        miss->status.code = STATUS_CONFLICT;
    else if (table->dropped)
        status_set(&miss->status, STATUS_NOT_FOUND, "it has been dropped");
    else
        fill(deferred, buffer, places);
    table_read_unlock(table, TABLE_SLOW);
}

void fetch_buffers_fetch(struct deferred *deferred, bool with_rows,
                         void (*step)(struct deferred *deferred))
{
    const struct status *status = &deferred->staging.request->status;
    deferred->step = step;
    deferred->pending_misses = 1;
    for (struct fetch_buffer *buffer = deferred->buffers; buffer && status->code == STATUS_OK;
         buffer = buffer->next) {
        id_map_free(&buffer->places);
        if (!with_rows || make_room_for_rows(deferred, buffer) == STATUS_OK)
            fetch(deferred, buffer);
    }
    if (--deferred->pending_misses == 0)
        step(deferred);
}

bool fetch_buffers_are_outdated(struct deferred *deferred)
{
    struct status *status = &deferred->staging.request->status;
    bool outdated = false;
    for (struct fetch_buffer *buffer = deferred->buffers; buffer && status->code == STATUS_OK;
         buffer = buffer->next) {
        if (buffer->miss.status.code == STATUS_CONFLICT) {
            outdated = true;
        } else if (buffer->miss.status.code != STATUS_OK) {
            *status = buffer->miss.status;
            remote_blame(buffer->table->name, status);
        }
    }
    if (!outdated || status->code != STATUS_OK)
        return false;
    fetch_buffers_discard(deferred);
    return true;
}
