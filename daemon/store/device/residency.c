#include "daemon/store/device/residency.h"

#include "daemon/store/device/cache.h"

static void *copy_of(const struct gpu_array *copy, const struct pages *original)
{
    if (!original->base)
        return NULL;
    return copy->unbacked ? original->base : copy->data;
}

const uint32_t *residency_deleted(const struct residency *residency)
{
    return copy_of(&residency->resident.deleted, &residency->table->host.deleted);
}

const uint64_t *residency_tags(const struct residency *residency)
{
    return copy_of(&residency->resident.tags, &residency->table->host.tags);
}

struct table_view residency_view(const struct residency *residency)
{
    const struct host_tier *host = &residency->table->host;
    struct table_view view = {
        .format = host->format,
        .id_count = table_id_count(residency->table),
        .fallback = residency->has_fallback_row ? residency->fallback.data : NULL,
    };
    if (residency->cached) {
        const struct lines_view lines = cache_lines(residency->cache);
        view.tag = residency->tag;
        view.rows = lines.rows;
        view.row_count = lines.count;
        view.touched = lines.touched;
        view.slots = residency->slots.data;
        view.index = cache_index(residency->cache);
        view.host_rows = host->rows.base;
        view.host_row_count = host->row_count;
        return view;
    }
    view.rows = copy_of(&residency->resident.rows, &host->rows);
    view.row_count = host->row_count;
    view.deleted = residency_deleted(residency);
    view.tag = HOST_INDEX_TAG;
    view.index = host->index.view;
    view.index.entries = copy_of(&residency->resident.index, &host->index.pages);
    return view;
}

uint64_t residency_charge(const struct residency *residency)
{
    return residency->resident.rows.charge + residency->resident.deleted.charge +
           residency->resident.tags.charge + residency->resident.index.charge +
           residency->fallback.charge + residency->slots.charge + residency->page_tables.charge +
           (residency->cache && !residency->cache->shared ? cache_charge(residency->cache) : 0);
}
