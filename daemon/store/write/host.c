/* What a batch changes in the host tier. */
#include <string.h>

#include "daemon/store/attributes/intern.h"
#include "daemon/store/write/change.h"

#define FIND_PIECE_IDS 16384

static void find_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct write *write = context;
    const struct host_tier *host = &write->table->host;
    const uint64_t *ids = write->batch->ids;
    for (uint64_t i = begin; i < end; i++) {
        host_tier_prefetch(host, ids[min_u64(i + 16, end - 1)]);
        write->numbers[i] = host_tier_find(host, ids[i]);
    }
}

void write_find_rows(struct write *write)
{
    const struct write_batch *batch = write->batch;
    const struct host_tier *host = &write->table->host;
    uint64_t added = ROW_NONE;
    workers_run(write->store->backend->workers, batch->count, FIND_PIECE_IDS, find_task, write);
    for (uint64_t i = 0; i < batch->count; i++) {
        uint64_t row = write->numbers[i];
        const bool changes = batch->rows ? row == ROW_NONE : row != ROW_NONE;
        if (changes && batch->rows)
            row = added =
                host->sparse ? host_tier_next_row(host, write->change_count, added) : batch->ids[i];
        if (changes)
            write->changes[write->change_count++] = i;
        write->numbers[i] = row;
    }
}

enum status_code write_intern_attributes(const struct write *write, struct status *status)
{
    const struct write_batch *batch = write->batch;
    for (uint32_t i = 0; i < batch->attributes.count; i++)
        if (!attribute_is_number(batch->attributes.items[i].type))
            TRY(intern_values(write->table, &batch->attributes.items[i], batch->count,
                              write->codes + i * batch->count, status));
    return STATUS_OK;
}

/* Copies those of the batch's rows whose numbers are in [lowest, beyond). */
struct copying {
    const struct write *write;
    uint64_t lowest;
    uint64_t beyond;
};

static void copy_column(const struct copying *copying, enum column column, const void *from,
                        uint64_t begin, uint64_t end)
{
    const uint64_t *numbers = copying->write->numbers;
    const struct host_tier *host = &copying->write->table->host;
    const uint64_t width = host->widths[column];
    for (uint64_t i = begin; i < end; i++)
        if (numbers[i] >= copying->lowest && numbers[i] < copying->beyond)
            memcpy(host_tier_value(host, column, numbers[i]), (const uint8_t *)from + i * width,
                   width);
}

static void copy_attributes(const struct copying *copying, uint64_t begin, uint64_t end)
{
    const struct write_batch *batch = copying->write->batch;
    for (uint32_t i = 0; i < batch->attributes.count; i++) {
        const struct attribute_values *values = &batch->attributes.items[i];
        const bool is_number = attribute_is_number(values->type);
        copy_column(copying, column_of_values(values->number),
                    is_number ? values->data : copying->write->codes + i * batch->count, begin,
                    end);
        if (is_number)
            copy_column(copying, column_of_presence(values->number), values->present, begin, end);
    }
}

static void copy_task(void *context, uint64_t begin, uint64_t end, unsigned slot)
{
    (void)slot;
    const struct copying copying = *(struct copying *)context;
    const uint64_t *numbers = copying.write->numbers;
    const struct host_tier *host = &copying.write->table->host;
    struct write_batch batch = *copying.write->batch;
    if (!table_has_rows_at_hand(copying.write->table))
        batch.rows = NULL;
    for (uint64_t i = begin; i < end; i++) {
        if (numbers[i] < copying.lowest || numbers[i] >= copying.beyond)
            continue;
        if (batch.rows)
            __builtin_prefetch(host_tier_row(host, numbers[min_u64(i + 8, end - 1)]), 1);
            /* Unrolled, a column of fixed width is copied without a call. */
#pragma GCC unroll 8
        for (int column = 0; column < VALUE_COLUMNS; column++) {
            const uint8_t *from = values_of(&batch, column);
            const uint64_t width = column_width(host->format, column);
            if (from)
                memcpy(host_tier_value(host, column, numbers[i]), from + i * width, width);
        }
    }
    copy_attributes(&copying, begin, end);
}

static void copy_rows(const struct write *write, uint64_t lowest, uint64_t beyond)
{
    workers_run(write->store->backend->workers, write->batch->count,
                WRITE_PIECE_BYTES / write->table->host.format.stride, copy_task,
                &(struct copying){write, lowest, beyond});
}

void write_copy_ahead(struct write *write)
{
    const struct host_tier *host = &write->table->host;
    if (!host->sparse || !write->batch->rows || write->change_count <= host->deleted_count)
        return;
    write->copied_from = host->row_count;
    copy_rows(write, write->copied_from, ROW_NONE);
}

static void add_extent(struct attribute_extent *sum, const struct attribute_column *column,
                       struct row_selection rows, int sign)
{
    const struct attribute_extent extent = attribute_measure(column, rows);
    sum->members += (uint64_t)sign * extent.members;
    sum->bytes += (uint64_t)sign * extent.bytes;
}

void write_find_extents(const struct write *write)
{
    const struct write_batch *batch = write->batch;
    const struct host_tier *host = &write->table->host;
    const uint32_t count = batch->rows ? batch->attributes.count : host->schema->total;
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t number = batch->rows ? batch->attributes.items[i].number : i;
        struct attribute_column column = host_tier_attribute(host, number);
        add_extent(&write->extents[number], &column,
                   (struct row_selection){write->numbers, 0, batch->count}, -1);
        if (!batch->rows)
            continue;
        column.values = write->codes + i * batch->count;
        add_extent(&write->extents[number], &column, (struct row_selection){.count = batch->count},
                   1);
    }
}

void write_change_ids(const struct write *write, uint64_t begin, uint64_t end)
{
    const struct write_batch *batch = write->batch;
    struct host_tier *host = &write->table->host;
    for (uint64_t change = begin; change < end; change++) {
        const uint64_t i = write->changes[change];
        host_tier_prefetch(host, batch->ids[min_u64(i + 8, batch->count - 1)]);
        write->entries[change] = batch->rows
                                     ? host_tier_add(host, batch->ids[i], write->numbers[i])
                                     : host_tier_remove(host, batch->ids[i], write->numbers[i]);
    }
}

void write_change_values(const struct write *write)
{
    const struct write_batch *batch = write->batch;
    struct host_tier *host = &write->table->host;
    table_advance_position(write->table, batch->position);
    if (batch->tags && batch->count > 0)
        host->tagged = true;
    memcpy(host->extents, write->extents, host->schema->total * sizeof *host->extents);
    if (batch->rows)
        copy_rows(write, 0, write->copied_from);
}

void write_change_host(const struct write *write)
{
    write_change_ids(write, 0, write->change_count);
    write_change_values(write);
}
