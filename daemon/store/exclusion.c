#include "daemon/store/exclusion.h"

#include "daemon/store/read_view.h"

#define SURELY_SAVED_BYTES (UINT64_C(32) << 20) /* half of what a view may save */

void exclude_all_readers(struct table *table)
{
    pthread_rwlock_wrlock(&table->view_lock);
    table_write_lock(table);
    pthread_rwlock_unlock(&table->view_lock);
}

void exclude_readers_of(struct table *table, const uint64_t *rows, uint64_t count)
{
    table_write_lock(table);
    if (!read_views_save(table, rows, count)) {
        table_write_unlock(table);
        exclude_all_readers(table);
    }
    table->host.saved_rows = 0;
    for (const struct read_view *view = table->read_views; view; view = view->next)
        table->host.saved_rows = max_u64(table->host.saved_rows, view->saved_count);
}

bool exclusion_meets_views(const struct table *table)
{
    pthread_rwlock_t *view_lock = (pthread_rwlock_t *)&table->view_lock;
    if (pthread_rwlock_trywrlock(view_lock) != 0)
        return true;
    pthread_rwlock_unlock(view_lock);
    return false;
}

bool exclusion_may_overfill_views(const struct table *table, uint64_t count)
{
    const uint64_t row_bytes = table->host.format.stride + sizeof(struct saved_row);
    return (table->host.saved_rows + count) * row_bytes > SURELY_SAVED_BYTES &&
           exclusion_meets_views(table);
}
