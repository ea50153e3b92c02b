#include "daemon/store/pin.h"

#include <stdlib.h>
#include <string.h>

#define MAX_SAVED_BYTES (UINT64_C(64) << 20)

void pin_begin(struct pin *pin, struct table *table)
{
    if (!table->pins)
        pthread_rwlock_rdlock(&table->pinning);
    table_read_lock(table, TABLE_SLOW);
    *pin = (struct pin){.table = table,
                        .version = table->version,
                        .row_count = table->host.row_count,
                        .next = table->pins};
    table->pins = pin;
}

void pin_end(struct pin *pin)
{
    struct table *table = pin->table;
    struct pin **link = &table->pins;
    while (*link != pin)
        link = &(*link)->next;
    *link = pin->next;
    table_read_unlock(table, TABLE_SLOW);
    if (!table->pins)
        pthread_rwlock_unlock(&table->pinning);
    free(pin->skip);
    free(pin->saved);
    free(pin->saved_rows);
}

static bool start_skipping(struct pin *pin, const struct host_tier *host)
{
    const uint64_t words = bitmap_words(pin->row_count);
    pin->skip = calloc(words + 1, sizeof *pin->skip);
    if (pin->skip && host_tier_deleted(host))
        memcpy(pin->skip, host_tier_deleted(host), words * sizeof *pin->skip);
    return pin->skip != NULL;
}

static bool needs_saving(const struct pin *pin, uint64_t row)
{
    return row >= pin->cursor && row < pin->row_count && !bitmap_get(pin->skip, row);
}

static bool make_room(struct pin *pin, uint32_t stride, const uint64_t *rows, uint64_t count)
{
    uint64_t needed = pin->saved_count;
    for (uint64_t i = 0; i < count; i++)
        needed += needs_saving(pin, rows[i]);
    const uint64_t most = MAX_SAVED_BYTES / (stride + sizeof *pin->saved);
    if (needed <= pin->saved_capacity || needed > most)
        return needed <= most;
    const uint64_t capacity = min_u64(2 * needed, most);
    struct saved_row *saved = reallocarray(pin->saved, capacity, sizeof *saved);
    if (!saved)
        return false;
    pin->saved = saved;
    uint8_t *bytes = reallocarray(pin->saved_rows, capacity, stride);
    if (!bytes)
        return false;
    pin->saved_rows = bytes;
    pin->saved_capacity = capacity;
    return true;
}

static void save(struct pin *pin, const struct host_tier *host, uint64_t row)
{
    const uint32_t stride = host->format.stride;
    memcpy(pin->saved_rows + pin->saved_count * stride, host_tier_row(host, row), stride);
    pin->saved[pin->saved_count++] = (struct saved_row){
        .number = row,
        .id = host->sparse ? host_tier_ids(host)[row] : row,
        .tags = host_tier_tags(host) ? host_tier_tags(host)[row] : 0,
    };
    bitmap_put(pin->skip, row, true);
}

bool pins_save(struct table *table, const uint64_t *rows, uint64_t count)
{
    for (struct pin *pin = table->pins; pin; pin = pin->next) {
        if (!pin->skip && !start_skipping(pin, &table->host))
            return false;
        if (!make_room(pin, table->host.format.stride, rows, count))
            return false;
        for (uint64_t i = 0; i < count; i++)
            if (needs_saving(pin, rows[i]))
                save(pin, &table->host, rows[i]);
    }
    return true;
}
