#include "daemon/store/write/overlay.h"

#include "common/base/memory/host_memory.h"
#include "common/base/secret.h"
#include "kernels/attached.h"
#include "kernels/locate.h"

#define PREFETCH_DISTANCE 16
#define VIEW_BYTES 256 /* before the entries, which stay aligned */

_Static_assert(OVERLAY_TAG == HOST_INDEX_TAG, "its index is filled as a table's is");

static bool enter(struct host_index *index, const uint64_t *ids, uint64_t count, bool deleted)
{
    for (uint64_t i = 0; i < count; i++) {
        const uint64_t later = ids[min_u64(i + PREFETCH_DISTANCE, count - 1)];
        __builtin_prefetch(&index->view.entries[index_home(index->view, HOST_INDEX_TAG, later)], 1);
        if (host_index_try_insert(index, ids[i], deleted ? OVERLAY_DELETED : i) == INDEX_NO_PLACE)
            return false;
    }
    return true;
}

void overlay_fill_index(struct host_index *index, const struct write_batch *batch)
{
    index->passed = NULL;
    while (!enter(index, batch->ids, batch->count, !batch->rows) ||
           !enter(index, batch->deleted, batch->deleted_count, true)) {
        index->view.seed = secret_seed();
        host_index_clear(index);
    }
}

/* The string keys of its rows, or NULL. */
static const struct attribute_values *keys_of(const struct table *table,
                                              const struct write_batch *batch)
{
    for (uint32_t i = 0; table->host.keyed && i < batch->attributes.count; i++)
        if (batch->attributes.items[i].number == keys_attribute(&table->host))
            return &batch->attributes.items[i];
    return NULL;
}

/* A held table's misses wait for its slow lock, and so never meet its overlay. */
static bool can_have_one(const struct table *table, const struct write_batch *batch)
{
    return table_for_lookups(table) == table && (!table->backing || table->whole) &&
           (!table->host.keyed || !batch->rows || keys_of(table, batch));
}

static uint64_t entry_bytes(struct index_view index)
{
    return index_size(index.buckets) * sizeof *index.entries;
}

static void *take_on_host(struct lease *lease, uint64_t bytes)
{
    struct status ignored;
    const bool had_reserve = host_memory_use_reserve(false);
    void *memory = host_memory_check(bytes, &ignored) == STATUS_OK
                       ? lease_take(lease, MEMORY_PINNED, bytes, &ignored)
                       : NULL;
    host_memory_use_reserve(had_reserve);
    return memory;
}

void overlay_open(struct table_overlay *overlay, const struct table *table,
                  const struct write_batch *batch, struct lease *leases)
{
    *overlay = (struct table_overlay){.fallback = LOCATION_MISS};
    if (batch->unserved || !can_have_one(table, batch))
        return;
    struct host_index index = {
        .view = {NULL, host_index_buckets(write_batch_ids(batch)), secret_seed()}};
    const uint64_t bytes = VIEW_BYTES + entry_bytes(index.view);
    struct overlay_view *view = take_on_host(leases, bytes);
    if (!view)
        return;
    index.view.entries = (struct index_entry *)((uint8_t *)view + VIEW_BYTES);
    host_index_clear(&index);
    overlay_fill_index(&index, batch);
    *view = (struct overlay_view){index.view, batch->rows, batch->rows ? batch->count : 0};
    overlay->batch = batch;
    overlay->on_host = view;
    overlay->keys = (struct overlaid_keys){view, keys_of(table, batch)};
    if (table->options.fallback_id.given)
        overlay->fallback = locate_in_overlay(view, table->options.fallback_id.value);
    for (uint32_t i = 0; i < table->residency_count; i++)
        if ((overlay->views[i] = lease_take_if_spare(&leases[i], bytes)))
            overlay->entries[i] = (uint8_t *)overlay->views[i] + VIEW_BYTES;
}

enum status_code overlay_upload(struct table_overlay *overlay, const struct table *table,
                                const struct streams *streams, struct lease *leases,
                                struct status *status)
{
    const struct overlay_view *host = overlay->on_host;
    const uint64_t row_bytes = host->row_count * table->host.format.stride;
    struct overlay_view views[DEVICE_LIMIT];
    for (uint32_t i = 0; i < table->residency_count; i++) {
        if (!overlay->views[i])
            continue;
        overlay->rows[i] = row_bytes > 0 ? lease_take_if_spare(&leases[i], row_bytes) : NULL;
        views[i] = *host;
        views[i].index.entries = overlay->entries[i];
        views[i].rows = overlay->rows[i] ? overlay->rows[i] : host->rows;
        streams->devices[i].backend->ops->copy(streams->on[i], overlay->views[i], &views[i],
                                               sizeof views[i]);
    }
    TRY(streams_upload(streams, overlay->entries, host->index.entries, entry_bytes(host->index),
                       status));
    return streams_upload(streams, overlay->rows, host->rows, row_bytes, status);
}

void overlay_cover(const struct table_overlay *overlay, const struct device *device,
                   struct table_view *view)
{
    const struct overlay_view *copy = device ? overlay->views[device->number] : NULL;
    const uint8_t *rows = device ? overlay->rows[device->number] : NULL;
    view->overlay = copy ? copy : overlay->on_host;
    if (overlay->fallback == LOCATION_MISSING)
        view->fallback = NULL;
    else if (overlay->fallback != LOCATION_MISS)
        view->fallback = (rows ? rows : overlay->on_host->rows) +
                         (overlay->fallback & LOCATION_NUMBER) * view->format.stride;
}
