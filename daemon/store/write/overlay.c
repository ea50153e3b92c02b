#include "daemon/store/write/overlay.h"

#include "common/base/memory/host_memory.h"
#include "common/base/secret.h"
#include "kernels/attached.h"
#include "kernels/cpu/interface.h"
#include "kernels/locate.h"

#define PREFETCH_DISTANCE 16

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

/* String keys are found through the attributes, which change without those locks. */
static bool can_have_one(const struct table *table)
{
    return !table->cached && !table->disk && !table->host.keyed && !table->backing;
}

void overlay_open(struct table_overlay *overlay, const struct table *table,
                  const struct write_batch *batch)
{
    const uint64_t keys = max_u64(write_batch_ids(batch), SPARSE_LEAST_CAPACITY);
    struct status ignored;
    *overlay = (struct table_overlay){0};
    if (batch->unserved || !can_have_one(table))
        return;
    const bool had_reserve = host_memory_use_reserve(false);
    const bool made = host_memory_check(host_index_bytes(keys), &ignored) == STATUS_OK &&
                      host_index_build(&overlay->index, &(struct host_index){0}, keys,
                                       table->residencies->device->backend, &ignored) == STATUS_OK;
    host_memory_use_reserve(had_reserve);
    if (!made)
        return;
    overlay_fill_index(&overlay->index, batch);
    overlay->batch = batch;
}

void overlay_close(struct table_overlay *overlay, const struct table *table)
{
    pages_free(&overlay->index.pages, table->residencies->device->backend);
    overlay->batch = NULL;
}

void overlay_aim(const struct table *table, struct integers ids, struct gather_feature *feature,
                 uint64_t *locations)
{
    static const _Atomic uint64_t no_moves;
    const struct write_batch *batch = table->overlay->batch;
    const struct overlay overlay = {table->overlay->index.view, &no_moves};
    struct table_view *view = &feature->table;
    struct table_view host = table_host_view(table);
    view->host_rows = batch->rows;
    view->host_row_count = host.host_row_count = batch->rows ? batch->count : 0;
    view->fallback = NULL;
    if (table->options.fallback_id.given) {
        uint64_t location;
        const struct integers id = {&table->options.fallback_id.value, 1, sizeof(uint64_t)};
        overlay_locate(&host, &overlay, id, &location);
        view->fallback = locate_row(view, location);
    }
    overlay_locate(&host, &overlay, ids, locations);
    feature->locations = locations;
}
