/* How a table's writer gets the write lock past the searches that have pinned it; see pin.h. */
#ifndef HOTROW_STORE_EXCLUSION_H
#define HOTROW_STORE_EXCLUSION_H

#include "daemon/store/pin.h"

/* Waits for the pins to end. */
static inline void exclude_all_readers(struct table *table)
{
    pthread_rwlock_wrlock(&table->pinning);
    table_write_lock(table);
    pthread_rwlock_unlock(&table->pinning);
}

/* For a change to these rows. It waits for the pins only if they cannot save them. */
static inline void exclude_readers_of(struct table *table, const uint64_t *rows, uint64_t count)
{
    table_write_lock(table);
    if (pins_save(table, rows, count))
        return;
    table_write_unlock(table);
    exclude_all_readers(table);
}

#endif
