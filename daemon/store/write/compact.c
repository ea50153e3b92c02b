#include "daemon/store/write/compact.h"

#include "common/base/memory/host_memory.h"
#include "daemon/store/device/mirror.h"
#include "daemon/store/read_view.h"

enum {
    /* Lookups wait for a step: about a millisecond. */
    STEP_ROWS = 4096,
    STEP_BYTES = 2 << 20,
    LEAST_GAIN_BYTES = 256 << 10,
    PREFETCH_DISTANCE = 8,
};

/* One step's moves, where the GPU can read them. */
struct moves {
    struct index_entry entries[STEP_ROWS];
    uint64_t positions[STEP_ROWS]; /* of those entries */
    uint64_t from[STEP_ROWS];      /* falling */
    uint64_t to[STEP_ROWS];        /* rising */
    uint64_t zeros[STEP_ROWS];
};

struct compaction {
    const struct streams *streams;
    struct table *table;
    struct moves *moves;
    uint64_t count;
    uint64_t gap; /* no row below it is deleted */
    uint64_t end; /* every row from it on is */
};

/* A bounded table is about to fill its gaps, and keeps notes by row number. A table on disk has its
 * rows there by number. */
static bool has_many_gaps(const struct table *table, uint64_t deletions)
{
    const struct host_tier *host = &table->host;
    const uint64_t gaps = host->deleted_count + deletions;
    const uint64_t row_bytes =
        host->format.stride + sizeof(uint64_t) + 2 * sizeof(struct index_entry);
    return host->sparse && !table->options.host_rows.given && gaps > host->row_count / 2 &&
           gaps * row_bytes >= LEAST_GAIN_BYTES;
}

bool compact_is_due(const struct table *table, uint64_t deletions)
{
    return table->host.oversized || has_many_gaps(table, deletions);
}

/* False once there is nothing left to move. */
static bool plan_step(struct compaction *self)
{
    const struct host_tier *host = &self->table->host;
    const uint32_t *deleted = host_tier_deleted(host);
    const uint64_t kept = host->row_count - host->deleted_count;
    const uint64_t most = min_u64(STEP_ROWS, divide_up(STEP_BYTES, host->format.stride));
    for (self->count = 0; self->count < most && self->gap < kept; self->gap++) {
        if (!bitmap_get(deleted, self->gap))
            continue;
        while (bitmap_get(deleted, --self->end))
            ;
        self->moves->from[self->count] = self->end;
        self->moves->to[self->count] = self->gap;
        self->moves->zeros[self->count++] = 0;
    }
    return self->count > 0;
}

static void move_on_host(const struct compaction *self)
{
    struct host_tier *host = &self->table->host;
    struct moves *moves = self->moves;
    table_host_lock(self->table);
    for (uint64_t i = 0; i < self->count; i++) {
        const uint64_t later = moves->from[min_u64(i + PREFETCH_DISTANCE, self->count - 1)];
        host_tier_prefetch(host, host_tier_ids(host)[later]);
        moves->positions[i] = host_tier_move(host, moves->from[i], moves->to[i]);
        moves->entries[i] = host->index.view.entries[moves->positions[i]];
    }
    host->renumberings++;
    table_host_unlock(self->table);
}

static void move_values(const struct compaction *self, const struct residency *residency,
                        enum column column)
{
    const struct gpu_array *array = &residency->resident[column];
    const uint32_t stride = column_width(self->table->host.format, column);
    const struct row_copy copy = {.to = array->data,
                                  .to_rows = self->moves->to,
                                  .to_count = array->bytes / stride,
                                  .from = array->data,
                                  .from_rows = self->moves->from,
                                  .from_count = array->bytes / stride,
                                  .count = self->count,
                                  .stride = stride};
    residency->device->backend->ops->copy_rows(stream_for(self->streams, residency), &copy);
}

static void upload_deleted(const struct compaction *self, const struct residency *residency,
                           uint64_t first, uint64_t last)
{
    uint32_t *copy = residency->resident[COLUMN_DELETED].data;
    if (copy)
        residency->device->backend->ops->copy(stream_for(self->streams, residency),
                                              copy + first / 32,
                                              host_tier_deleted(&self->table->host) + first / 32,
                                              (last / 32 + 1 - first / 32) * sizeof *copy);
}

static void move_on_gpu(const struct compaction *self, const struct residency *residency)
{
    struct stream *stream = stream_for(self->streams, residency);
    const struct moves *moves = self->moves;
    if (!residency->resident[COLUMN_ROWS].data)
        return;
    for (int column = 0; column < VALUE_COLUMNS; column++)
        if (residency->resident[column].data)
            move_values(self, residency, column);
    residency_clear_rows(residency, stream, moves->from, moves->zeros, self->count);
    gpu_array_scatter(residency->device->backend, stream, &residency->resident[RESIDENT_INDEX],
                      moves->positions, moves->entries, self->count, sizeof *moves->entries);
    upload_deleted(self, residency, moves->to[0], moves->to[self->count - 1]);
    upload_deleted(self, residency, moves->from[self->count - 1], moves->from[0]);
}

static enum status_code step(const struct compaction *self, struct status *status)
{
    const struct table *table = self->table;
    exclude_readers_of(self->table, self->moves->from, self->count);
    move_on_host(self);
    for (struct residency *each = table->residencies; each < residencies_end(table); each++)
        move_on_gpu(self, each);
    search_copy_update(self->table, self->streams, self->moves->to, self->count, NULL);
    mirrors_note(self->table, self->moves->to, self->count);
    const enum status_code code = streams_wait(self->streams, status);
    table_write_unlock(self->table);
    return code;
}

static enum status_code drop_gaps(const struct compaction *self, struct status *status)
{
    struct table *table = self->table;
    const uint64_t before = table->host.row_count;
    exclude_all_readers(table);
    table_host_lock(table);
    host_tier_truncate(&table->host);
    table_host_unlock(table);
    search_copy_truncate(table);
    for (struct residency *each = table->residencies; each < residencies_end(table); each++)
        upload_deleted(self, each, table->host.row_count, before - 1);
    const enum status_code code = streams_wait(self->streams, status);
    table_write_unlock(table);
    table->host.oversized = true;
    return code;
}

static enum status_code close_gaps(const struct reshaping *reshaping, struct lease *lease,
                                   struct status *status)
{
    struct compaction self = {.streams = reshaping->streams,
                              .table = reshaping->table,
                              .end = reshaping->table->host.row_count};
    self.moves = lease_take(lease, MEMORY_PINNED, sizeof *self.moves, status);
    if (!self.moves)
        return status->code;
    while (plan_step(&self))
        TRY(step(&self, status));
    return drop_gaps(&self, status);
}

static enum status_code compact(const struct reshaping *reshaping, struct status *status)
{
    struct lease lease = {.scratch = reshaping->store->scratch};
    const enum status_code code =
        has_many_gaps(reshaping->table, 0) ? close_gaps(reshaping, &lease, status) : STATUS_OK;
    lease_end(&lease);
    TRY(code);
    TRY(reshape_shrink(reshaping, true, status));
    reshaping->table->host.oversized = false;
    return STATUS_OK;
}

enum status_code compact_if_due(const struct reshaping *reshaping, struct status *status)
{
    if (!compact_is_due(reshaping->table, 0))
        return STATUS_OK;
    struct status failure;
    const bool used_reserve = host_memory_use_reserve(true);
    const enum status_code code = compact(reshaping, &failure);
    host_memory_use_reserve(used_reserve);
    if (code == STATUS_OK ||
        (code == STATUS_OUT_OF_MEMORY && reshaping->table->host.index.view.entries))
        return STATUS_OK;
    *status = failure;
    return code;
}
