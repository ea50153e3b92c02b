#include "daemon/store/device/residency.h"

#include "daemon/store/device/cache.h"
#include "daemon/store/device/device.h"

void *residency_original(const struct residency *residency, int array)
{
    const struct host_tier *host = &residency->table->host;
    return array == RESIDENT_INDEX ? host->index.pages.base : host->columns[array].base;
}

void *residency_array(const struct residency *residency, int array)
{
    void *original = residency_original(residency, array);
    const struct gpu_array *copy = &residency->resident[array];
    return !original || copy->unbacked ? original : copy->data;
}

void *residency_column(const struct residency *residency, enum column column)
{
    return residency->table->cached ? residency_original(residency, column)
                                    : residency_array(residency, column);
}

bool residency_needs_clearing(const struct residency *residency)
{
    for (int i = 0; i < VALUE_COLUMNS; i++)
        if (column_traits[i].cleared && residency->resident[i].data)
            return true;
    return false;
}

void residency_clear_rows(const struct residency *residency, struct stream *stream,
                          const uint64_t *rows, const uint64_t *zeros, uint64_t count)
{
    for (int i = 0; i < VALUE_COLUMNS; i++)
        if (column_traits[i].cleared && residency->resident[i].data)
            gpu_array_scatter(residency->device->backend, stream, &residency->resident[i], rows,
                              zeros, count, column_traits[i].width);
}

struct table_view residency_view(const struct residency *residency)
{
    const struct host_tier *host = &residency->table->host;
    struct table_view view = {
        .format = host->format,
        .id_count = table_id_count(residency->table),
        .fallback = residency->has_fallback_row ? residency->fallback.data : NULL,
    };
    if (residency->table->cached) {
        const struct lines_view lines = cache_lines(residency->cache);
        view.tag = residency->tag;
        view.rows = lines.rows;
        view.row_count = lines.count;
        view.touched = lines.touched;
        view.slots = residency->slots.data;
        view.index = residency->cache->index;
        view.host_rows = host->columns[COLUMN_ROWS].base;
        view.host_row_count = host->row_count;
        return view;
    }
    view.rows = residency_array(residency, COLUMN_ROWS);
    view.row_count = host->row_count;
    view.deleted = residency_array(residency, COLUMN_DELETED);
    view.tag = HOST_INDEX_TAG;
    view.slots = host_tier_slots(host); /* It has those only on the CPU backend. */
    view.index = host->index.view;
    view.index.entries = residency_array(residency, RESIDENT_INDEX);
    return view;
}

uint64_t residency_charge(const struct residency *residency)
{
    uint64_t charge = residency->overlay_charge;
    for (int i = 0; i < RESIDENT_ARRAYS; i++)
        charge += residency->resident[i].charge;
    return charge + residency->fallback.charge + residency->slots.charge +
           residency->page_tables.charge +
           (residency->cache && !residency->cache->shared ? cache_charge(residency->cache) : 0);
}
