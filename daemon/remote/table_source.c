#include "daemon/remote/table_source.h"

#include <stdlib.h>

static enum status_code describe(struct table_source *self, struct status *status)
{
    const struct host_tier *host = &self->table->host;
    TRY(table_check_alive(self->table, status));
    self->version = self->table->version;
    if (!table_copy_positions(self->table, NULL, &self->positions))
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot list its positions");
    self->source =
        (struct source){.rows = host->row_count - (host->sparse ? host->deleted_count : 0),
                        .dim = host->format.dim,
                        .row_type = host->format.type,
                        .has_ids = host->sparse,
                        .has_tags = host->tagged,
                        .positions = &self->positions,
                        .deleted = host->sparse ? 0 : host->deleted_count};
    if (host->deleted_count == 0)
        return STATUS_OK;
    self->listed =
        calloc((host->sparse ? self->source.rows : host->deleted_count) + 1, sizeof *self->listed);
    if (!self->listed)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot list its rows");
    for (uint64_t row = 0, count = 0; row < host->row_count; row++)
        if (bitmap_get(host_tier_deleted(host), row) != host->sparse)
            self->listed[count++] = row;
    return STATUS_OK;
}

enum status_code table_source_open(struct table_source *source, struct table *table,
                                   struct status *status)
{
    *source = (struct table_source){.table = table};
    table_read_lock(table, TABLE_SLOW);
    const enum status_code code = describe(source, status);
    table_read_unlock(table, TABLE_SLOW);
    return code;
}

void table_source_close(struct table_source *source)
{
    free(source->listed);
    positions_free(&source->positions);
}

static const struct host_tier *host_of(const struct source *source)
{
    return &((const struct table_source *)source)->table->host;
}

static enum status_code copy_items(const struct source *source, enum column column, uint64_t first,
                                   uint64_t count, void *items, struct status *status)
{
    const struct table_source *self = (const struct table_source *)source;
    const uint64_t *rows = source->has_ids ? self->listed : NULL;
    const size_t size = column_width(host_of(source)->format, column);
    table_read_lock(self->table, TABLE_SLOW);
    const bool same = !self->table->dropped && self->table->version == self->version;
    for (uint64_t i = 0; same && i < count; i++)
        memcpy((uint8_t *)items + i * size,
               host_tier_value(host_of(source), column, rows ? rows[first + i] : first + i), size);
    table_read_unlock(self->table, TABLE_SLOW);
    return same ? STATUS_OK
                : status_fail(status, STATUS_CONFLICT, "it changed while it was being published");
}

static enum status_code read_rows(const struct source *source, uint64_t first, uint64_t count,
                                  struct row_format format, void *rows, struct status *status)
{
    (void)format;
    return copy_items(source, COLUMN_ROWS, first, count, rows, status);
}

static enum status_code read_ids(const struct source *source, uint64_t first, uint64_t count,
                                 uint64_t *ids, struct status *status)
{
    return copy_items(source, COLUMN_IDS, first, count, ids, status);
}

static enum status_code read_tags(const struct source *source, uint64_t first, uint64_t count,
                                  uint64_t *tags, struct status *status)
{
    return copy_items(source, COLUMN_TAGS, first, count, tags, status);
}

static enum status_code read_deleted(const struct source *source, uint64_t first, uint64_t count,
                                     uint64_t *ids, struct status *status)
{
    (void)status;
    memcpy(ids, ((const struct table_source *)source)->listed + first, count * sizeof *ids);
    return STATUS_OK;
}

const struct publish_reader table_source_reader = {
    .rows = read_rows, .ids = read_ids, .tags = read_tags, .deleted = read_deleted};
