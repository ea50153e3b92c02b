#include "daemon/store/exclusion.h"

#include "daemon/store/pin.h"

#define SURELY_SAVED_BYTES (UINT64_C(32) << 20) /* half of what a pin may save */

void exclude_all_readers(struct table *table)
{
    pthread_rwlock_wrlock(&table->pinning);
    table_write_lock(table);
    pthread_rwlock_unlock(&table->pinning);
}

void exclude_readers_of(struct table *table, const uint64_t *rows, uint64_t count)
{
    table_write_lock(table);
    if (!pins_save(table, rows, count)) {
        table_write_unlock(table);
        exclude_all_readers(table);
    }
    table->host.saved_rows = 0;
    for (const struct pin *pin = table->pins; pin; pin = pin->next)
        table->host.saved_rows = max_u64(table->host.saved_rows, pin->saved_count);
}

bool exclusion_meets_pins(const struct table *table)
{
    pthread_rwlock_t *pinning = (pthread_rwlock_t *)&table->pinning;
    if (pthread_rwlock_trywrlock(pinning) != 0)
        return true;
    pthread_rwlock_unlock(pinning);
    return false;
}

bool exclusion_may_overfill_pins(const struct table *table, uint64_t count)
{
    const uint64_t row_bytes = table->host.format.stride + sizeof(struct saved_row);
    return (table->host.saved_rows + count) * row_bytes > SURELY_SAVED_BYTES &&
           exclusion_meets_pins(table);
}
