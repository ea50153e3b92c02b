#include "daemon/store/read_view.h"

#include <stdlib.h>
#include <string.h>

#define MAX_SAVED_BYTES (UINT64_C(64) << 20)

void read_view_begin(struct read_view *view, struct table *table)
{
    if (!table->read_views)
        pthread_rwlock_rdlock(&table->view_lock);
    table_read_lock(table, TABLE_SLOW);
    *view = (struct read_view){.table = table,
                               .version = table->version,
                               .row_count = table->host.row_count,
                               .next = table->read_views};
    table->read_views = view;
}

void read_view_end(struct read_view *view)
{
    struct table *table = view->table;
    struct read_view **link = &table->read_views;
    while (*link != view)
        link = &(*link)->next;
    *link = view->next;
    table_read_unlock(table, TABLE_SLOW);
    if (!table->read_views)
        pthread_rwlock_unlock(&table->view_lock);
    free(view->skip);
    free(view->saved);
    free(view->saved_rows);
}

static bool start_skipping(struct read_view *view, const struct host_tier *host)
{
    const uint64_t words = bitmap_words(view->row_count);
    view->skip = calloc(words + 1, sizeof *view->skip);
    if (view->skip && host_tier_deleted(host))
        memcpy(view->skip, host_tier_deleted(host), words * sizeof *view->skip);
    return view->skip != NULL;
}

static bool needs_saving(const struct read_view *view, uint64_t row)
{
    return row >= view->cursor && row < view->row_count && !bitmap_get(view->skip, row);
}

static bool make_room(struct read_view *view, uint32_t stride, const uint64_t *rows, uint64_t count)
{
    uint64_t needed = view->saved_count;
    for (uint64_t i = 0; i < count; i++)
        needed += needs_saving(view, rows[i]);
    const uint64_t most = MAX_SAVED_BYTES / (stride + sizeof *view->saved);
    if (needed <= view->saved_capacity || needed > most)
        return needed <= most;
    const uint64_t capacity = min_u64(2 * needed, most);
    struct saved_row *saved = reallocarray(view->saved, capacity, sizeof *saved);
    if (!saved)
        return false;
    view->saved = saved;
    uint8_t *bytes = reallocarray(view->saved_rows, capacity, stride);
    if (!bytes)
        return false;
    view->saved_rows = bytes;
    view->saved_capacity = capacity;
    return true;
}

static void save(struct read_view *view, const struct host_tier *host, uint64_t row)
{
    const uint32_t stride = host->format.stride;
    memcpy(view->saved_rows + view->saved_count * stride, host_tier_row(host, row), stride);
    view->saved[view->saved_count++] = (struct saved_row){
        .number = row,
        .id = host->sparse ? host_tier_ids(host)[row] : row,
        .tags = host_tier_tags(host) ? host_tier_tags(host)[row] : 0,
    };
    bitmap_put(view->skip, row, true);
}

bool read_views_save(struct table *table, const uint64_t *rows, uint64_t count)
{
    for (struct read_view *view = table->read_views; view; view = view->next) {
        if (!view->skip && !start_skipping(view, &table->host))
            return false;
        if (!make_room(view, table->host.format.stride, rows, count))
            return false;
        for (uint64_t i = 0; i < count; i++)
            if (needs_saving(view, rows[i]))
                save(view, &table->host, rows[i]);
    }
    return true;
}
