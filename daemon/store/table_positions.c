#include "daemon/store/table_positions.h"

#include "daemon/store/table.h"

static pthread_mutex_t *lock(const struct table *table)
{
    pthread_mutex_t *mutex = (pthread_mutex_t *)&table->positions.mutex;
    pthread_mutex_lock(mutex);
    return mutex;
}

struct optional table_position(const struct table *table, const char *source)
{
    if (!source)
        return (struct optional){0};
    pthread_mutex_t *mutex = lock(table);
    const struct optional position = positions_find(&table->positions.list, source);
    pthread_mutex_unlock(mutex);
    return position;
}

bool table_has_had(const struct table *table, struct source_position batch)
{
    const struct optional last = table_position(table, batch.source);
    return last.given && batch.position <= last.value;
}

bool table_copy_positions(const struct table *table, struct arena *arena, struct positions *copy)
{
    pthread_mutex_t *mutex = lock(table);
    const bool copied = positions_copy(&table->positions.list, arena, copy);
    pthread_mutex_unlock(mutex);
    return copied;
}

uint64_t table_positions_most_bytes(const struct table *table)
{
    pthread_mutex_t *mutex = lock(table);
    const uint64_t bytes = positions_most_bytes(&table->positions.list);
    pthread_mutex_unlock(mutex);
    return bytes;
}

enum status_code table_reserve_position(struct table *table, const char *source,
                                        struct status *status)
{
    if (!source)
        return STATUS_OK;
    pthread_mutex_t *mutex = lock(table);
    const enum status_code code = positions_reserve(&table->positions.list, source, status);
    pthread_mutex_unlock(mutex);
    return code;
}

void table_advance_position(struct table *table, struct source_position to)
{
    if (!to.source)
        return;
    pthread_mutex_t *mutex = lock(table);
    positions_advance(&table->positions.list, to);
    pthread_mutex_unlock(mutex);
}

enum status_code table_start_positions(struct table *table, const struct positions *positions,
                                       struct status *status)
{
    positions_free(&table->positions.list);
    if (positions && !positions_copy(positions, NULL, &table->positions.list))
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate its positions");
    return STATUS_OK;
}
