/* Building a table on disk: its file, and its held table, which starts empty. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/memory/host_memory.h"
#include "daemon/store/build.h"
#include "daemon/store/device/placement.h"
#include "daemon/store/disk/disk_backing.h"
#include "daemon/store/disk/disk_steps.h"

#define STEP_BYTES (UINT64_C(8) << 20)
#define PIECE_BYTES (UINT64_C(512) << 10)
#define SLOT_MAP_SHARE 16 /* of the free memory, which it may take */

struct filling {
    const struct table *table;
    const struct source *source; /* NULL for zeros */
    uint64_t first;              /* the row that the step starts with */
    uint8_t *records;
};

enum status_code disk_build_open(const struct building *building, uint64_t rows,
                                 struct status *status)
{
    int folder;
    TRY(disk_backing_folder(building->store, &folder, status));
    return disk_table_open(building->table, folder, rows, status);
}

/* Hashing an id takes a CPU nearly as long as copying its row, which a GPU does not notice. The map
 * may be no larger than the held rows. */
static enum status_code add_slot_map(struct table *held, struct backend *backend, uint64_t rows,
                                     struct status *status)
{
    const struct host_tier *whole = &held->whole->host;
    const uint64_t bytes = whole->capacity * sizeof(uint32_t);
    if (whole->sparse || !backend->shares_host_memory || bytes > rows * whole->format.stride ||
        bytes > host_memory_figures().available / SLOT_MAP_SHARE)
        return STATUS_OK;
    return pages_grow(&held->host.slots, backend, bytes, status);
}

/* It has its column of deletions from the start, so that a logged write needs no memory for it. */
static enum status_code make_held(struct store *store, const struct streams *streams,
                                  struct table *table, uint64_t rows, enum placement wanted,
                                  struct status *status)
{
    const struct table_options *options = &table->options;
    const struct host_shape shape = {
        .capacity = max_u64(rows, SPARSE_LEAST_CAPACITY),
        .has = {[COLUMN_ROWS] = true, [COLUMN_IDS] = true, [COLUMN_DELETED] = true}};
    struct table *held = table->held =
        table_new(store->devices, store->device_count, table->name, table->host.format, true);
    if (!held)
        return status_fail(status, STATUS_OUT_OF_MEMORY, "cannot allocate a table");
    held->whole = table;
    held->bounded_ids = table->host.sparse ? 0 : table->host.capacity;
    held->options = (struct table_options){.placement = options->placement,
                                           .policy = options->policy,
                                           .cache_rows = options->cache_rows,
                                           .fallback_id = options->fallback_id,
                                           .host_rows = options->host_rows};
    TRY(add_slot_map(held, store->backend, rows, status));
    TRY(placement_choose(held, shape, wanted, status));
    held->host.columns[COLUMN_ROWS].pinned = held->cached;
    TRY(host_tier_grow(&held->host, shape, store->backend, status));
    TRY(host_index_build(&held->host.index, &(struct host_index){0}, shape.capacity, store->backend,
                         status));
    return placement_upload(held, streams, status);
}

/* The whole counts as cached, so that searches find its columns on the host. But only its held
 * table has a place on the devices. */
enum status_code disk_build_place(const struct building *building, const struct streams *streams,
                                  struct host_shape shape, enum placement wanted,
                                  struct status *status)
{
    struct table *table = building->table;
    const uint64_t dense_ids = table->host.sparse ? 0 : shape.capacity;
    const uint64_t rows =
        min_u64(table->options.host_rows.value, table->host.sparse ? UINT64_MAX : dense_ids);
    table->host.capacity = shape.capacity;
    table->cached = true;
    TRY(make_held(building->store, streams, table, rows, wanted, status));
    return disk_backing_attach(building->store, table, dense_ids, rows, status);
}

/* The rows are read side by side, and then moved apart, the last first. */
static enum status_code fill_task(void *context, uint64_t begin, uint64_t end,
                                  struct status *status)
{
    const struct filling *filling = context;
    const struct row_format format = filling->table->host.format;
    const uint64_t record_bytes = row_file_record_bytes(format.stride);
    const uint64_t first = filling->first + begin;
    const uint64_t *ids = host_tier_ids(&filling->table->host);
    uint8_t *records = filling->records + begin * record_bytes;
    if (filling->source)
        TRY(source_read_rows(filling->source, first, end - begin, format, records, status));
    else
        memset(records, 0, (end - begin) * format.stride);
    for (uint64_t i = end - begin; i-- > 0;)
        row_file_seal(&filling->table->disk->file, ids ? ids[first + i] : first + i,
                      records + i * format.stride, records + i * record_bytes);
    return STATUS_OK;
}

static enum status_code fill_steps(struct building *building, struct filling *filling,
                                   uint64_t step, struct status *status)
{
    const struct host_tier *host = &building->table->host;
    struct row_file *file = &building->table->disk->file;
    for (uint64_t count; filling->first < host->row_count; filling->first += count) {
        if (building->store->closing)
            return status_fail(status, STATUS_UNAVAILABLE, "the daemon is stopping");
        count = min_u64(step, host->row_count - filling->first);
        TRY(workers_try(building->store->backend->workers, count, PIECE_BYTES / host->format.stride,
                        fill_task, filling, status));
        TRY(row_file_append(file, filling->records, count, status));
        if (filling->source)
            source_forget_rows(filling->source, filling->first + count);
        building->reservation.rows_done = filling->first + count;
    }
    return row_file_end_filling(file, status);
}

/* A little at a time: with the rows of the source, or with zeros if that is not open. A file that
 * has been stored is left as it is. */
enum status_code disk_build_fill(struct building *building, const struct source *source,
                                 struct status *status)
{
    const struct table *table = building->table;
    if (table->disk->file.kept)
        return STATUS_OK;
    const uint64_t record_bytes = row_file_record_bytes(table->host.format.stride);
    const uint64_t step = min_u64(STEP_BYTES / record_bytes, table->host.row_count + 1);
    struct filling filling = {.table = table,
                              .source = building->build->file ? source : NULL,
                              .records = malloc(step * record_bytes)};
    const enum status_code code = filling.records ? fill_steps(building, &filling, step, status)
                                                  : disk_fail(ENOMEM, "write its rows", status);
    free(filling.records);
    return code;
}
