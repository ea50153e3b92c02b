/* What a batch changes in a table on disk, beside its columns: its rows become dirty, and those of
 * its ids that the held table has are a second batch, which is shown together with it. */
#include <string.h>

#include "daemon/store/backing/backing.h"
#include "daemon/store/disk/disk_steps.h"
#include "daemon/store/write/change.h"

struct home_write {
    struct dirty_batch *dirty; /* NULL without rows, and once the table has it */
    struct write_batch held;
    uint64_t *ids; /* room for that batch */
    uint8_t *rows;
};

bool disk_write_may_wait(const struct table *table, uint64_t count, bool builds_on_rows)
{
    const struct host_tier *host = &table->host;
    const uint64_t ids = host->reserved_ids + count;
    return builds_on_rows || disk_table_is_nearly_full(table, ids) ||
           (host->sparse &&
            !row_file_has_room(&table->disk->file, host->row_count - host->deleted_count + ids));
}

enum status_code disk_write_grow(const struct table *table, uint64_t rows, struct status *status)
{
    return row_file_grow(&table->disk->file, rows, status);
}

static enum status_code keep_rows(const struct table *table, const struct write_batch *batch,
                                  struct home_write *write, struct status *status)
{
    struct dirty_rows *dirty = &table->disk->dirty;
    /* A start must not depend on a disk that can be written. */
    if (!batch->unserved)
        TRY(disk_table_make_room(table, 0, status));
    if (dirty_batch_make(dirty, batch->rows, batch->count, &write->dirty, status) == STATUS_OK)
        return STATUS_OK;
    if (!dirty_rows_revoke(dirty))
        return status->code;
    TRY(disk_table_make_room(table, 0, status));
    status->code = STATUS_OK;
    return dirty_batch_make(dirty, batch->rows, batch->count, &write->dirty, status);
}

enum status_code disk_write_reserve(const struct table *table, struct write_batch *batch,
                                    struct lease *lease, struct status *status)
{
    const uint64_t most = min_u64(write_batch_ids(batch), table->held->backing->host_cache.rows);
    const uint64_t row_bytes = batch->rows ? most * table->host.format.stride : 0;
    struct home_write *write =
        lease_take(lease, MEMORY_PINNED, sizeof *write + most * sizeof *write->ids, status);
    uint8_t *rows = write ? lease_take(lease, MEMORY_PINNED, row_bytes, status) : NULL;
    void *workspace =
        rows ? lease_take(lease, MEMORY_PINNED, write_workspace_bytes(most, 0), status) : NULL;
    if (!workspace)
        return status->code;
    *write = (struct home_write){
        .held.workspace = workspace, .ids = (uint64_t *)(write + 1), .rows = rows};
    if (batch->rows && batch->count > 0)
        TRY(keep_rows(table, batch, write, status));
    batch->home_write = write;
    return STATUS_OK;
}

void disk_write_cancel(const struct table *table, const struct write_batch *batch)
{
    if (batch->home_write->dirty)
        dirty_batch_cancel(&table->disk->dirty, batch->home_write->dirty);
    batch->home_write->dirty = NULL;
}

/* Lists those of the ids that the held table has, and copies their rows if any are given. */
static uint64_t pick_held(const struct table *held, const uint64_t *ids, const uint8_t *rows,
                          uint64_t count, uint64_t *picked, uint8_t *picked_rows)
{
    const uint64_t stride = held->host.format.stride;
    uint64_t found = 0;
    backing_forget(held->backing, ids, count);
    for (uint64_t i = 0; i < count; i++) {
        host_tier_prefetch(&held->host, ids[min_u64(i + 16, count - 1)]);
        if (host_tier_find(&held->host, ids[i]) == ROW_NONE)
            continue;
        if (rows)
            memcpy(picked_rows + found * stride, rows + i * stride, stride);
        picked[found++] = ids[i];
    }
    return found;
}

/* No row is admitted to the held table until the end. */
const struct write_batch *disk_write_begin(const struct table *table,
                                           const struct write_batch *batch)
{
    struct home_write *write = batch->home_write;
    struct write_batch *held = &write->held;
    if (table->in_joint_write && !batch->expires)
        table->held->backing->joint_version = table->version + 1;
    pthread_mutex_lock(&table->disk->changing);
    held->ids = write->ids;
    held->rows = batch->rows ? write->rows : NULL;
    held->count =
        pick_held(table->held, batch->ids, batch->rows, batch->count, write->ids, write->rows);
    held->deleted = write->ids + held->count;
    held->deleted_count = pick_held(table->held, batch->deleted, NULL, batch->deleted_count,
                                    write->ids + held->count, NULL);
    return held;
}

void disk_write_stage(const struct write *write)
{
    struct home_write *own = write->batch->home_write;
    if (own->dirty)
        dirty_batch_add(&write->table->disk->dirty, own->dirty, write->numbers, write->batch->ids);
    own->dirty = NULL;
}

void disk_write_show(const struct table *table)
{
    dirty_rows_advance(&table->disk->dirty);
}

void disk_write_end(const struct table *table, const struct write_batch *batch)
{
    pthread_mutex_unlock(&table->disk->changing);
    disk_write_cancel(table, batch);
}

/* The write stands whatever becomes of its rows' way to the file. The next one tries again. One
 * without rows may be on a lane that must not wait for the disk. */
void disk_write_settle(const struct table *table, const struct write_batch *batch)
{
    if (batch->rows && batch->count > 0)
        disk_table_make_room(table, batch->count, &(struct status){0});
}
