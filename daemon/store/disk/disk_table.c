#include "daemon/store/disk/disk_table.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/memory/host_memory.h"
#include "daemon/store/backing/backing.h"
#include "daemon/store/disk/disk_steps.h"
#include "daemon/store/disk/row_flush.h"
#include "daemon/store/host/keys.h"

/* Above the first, dirty rows are written out, down to the second. */
#define MOST_DIRTY_BYTES (UINT64_C(4) << 20)
#define KEPT_DIRTY_BYTES (UINT64_C(3) << 20)
#define LEAST_FLUSHED_ROWS 2048
#define LEAST_PINNED_BYTES (UINT64_C(8) << 20) /* Readers may keep so many dirty in any case. */
#define READER_PAUSE_US 1000

enum status_code disk_table_open(struct table *table, int folder, uint64_t rows,
                                 struct status *status)
{
    const uint32_t stride = table->host.format.stride;
    struct optional *number = &table->options.row_file;
    struct disk_table *disk = table->disk = malloc(sizeof *disk);
    if (!disk)
        return disk_fail(ENOMEM, "open the file of its rows", status);
    *disk = (struct disk_table){
        .users = 1, .changing = PTHREAD_MUTEX_INITIALIZER, .flushing = PTHREAD_MUTEX_INITIALIZER};
    dirty_rows_init(&disk->dirty, stride);
    if (number->given)
        return row_file_open(&disk->file, folder, number->value, stride, rows, status);
    TRY(row_file_make(&disk->file, folder, stride, rows, status));
    *number = (struct optional){true, disk->file.number};
    return STATUS_OK;
}

static void stop_using(struct disk_table *disk)
{
    if (--disk->users > 0)
        return;
    dirty_rows_clear(&disk->dirty);
    row_file_close(&disk->file);
}

/* False if it has ended. */
static bool start_using(struct disk_table *disk)
{
    unsigned users = disk->users;
    while (users > 0 && !atomic_compare_exchange_weak(&disk->users, &users, users + 1))
        ;
    return users > 0;
}

/* The file is closed as soon as nobody reads it. */
static void close_home(const struct table *table)
{
    if (table->disk)
        stop_using(table->disk);
}

void disk_table_pin(const struct table *table, struct row_pin *pin, bool yields)
{
    table->disk->users++;
    dirty_rows_pin(&table->disk->dirty, pin, yields);
}

void disk_table_unpin(const struct table *table, struct row_pin *pin)
{
    dirty_rows_unpin(&table->disk->dirty, pin);
    stop_using(table->disk);
}

/* A key that has been deleted meanwhile leaves only its id. */
void disk_table_name_row(const struct table *table, const struct row_transfer *transfer,
                         struct status *status)
{
    if (!transfer->failed)
        return;
    const struct status cause = *status;
    const uint64_t id = transfer->failed->id;
    status_set(status, cause.code, "%s, in the row of id %" PRId64, cause.message, (int64_t)id);
    if (!table->host.keyed)
        return;
    table_read_lock(table->held->whole, TABLE_HOST);
    const struct slice key = table->dropped ? (struct slice){0} : keys_owner(&table->host, id);
    if (key.start)
        status_set(status, cause.code, "%s, in the row of key \"%.*s\"", cause.message,
                   (int)slice_length(key), key.start);
    table_read_unlock(table->held->whole, TABLE_HOST);
}

enum status_code disk_table_note_failure(const struct table *table, const struct status *status)
{
    table->held->backing->figures[REMOTE_FAILURES]++;
    if (log_allow(&table->disk->failure_limit))
        log_write(LOG_LEVEL_ERROR, "table \"%s\": %s", table->name, status->message);
    return status->code;
}

static enum status_code read_rows(const struct table *table, const struct row_pin *pin,
                                  struct row_place *places, uint64_t count, struct status *status)
{
    struct disk_table *disk = table->disk;
    struct row_transfer transfer = {.file = &disk->file,
                                    .places = places,
                                    .count = dirty_rows_read(&disk->dirty, pin, places, count)};
    row_places_sort(places, transfer.count);
    const enum status_code code = row_transfer_run(&transfer, status);
    disk_table_name_row(table, &transfer, status);
    if (pin->revoked)
        status_set(status, STATUS_OUT_OF_MEMORY,
                   "no memory for the rows that were written while it was read");
    else if (code != STATUS_OK)
        disk_table_note_failure(table, status);
    else
        return STATUS_OK;
    return backing_blame(table->name, status);
}

/* The caller's pin has kept them dirty. */
static void read_newer(const struct table *table, struct row_place *places, uint64_t count)
{
    struct dirty_rows *dirty = &table->disk->dirty;
    dirty_rows_read(dirty, &(struct row_pin){.epoch = dirty->epoch}, places, count);
}

bool disk_table_is_nearly_full(const struct table *table, uint64_t count)
{
    const struct dirty_rows *dirty = &table->disk->dirty;
    return dirty->bytes + dirty_rows_cost(dirty, count) > MOST_DIRTY_BYTES;
}

/* A few stuck rows take little room. */
static enum status_code flush_for_room(const struct table *table, struct flush *flush,
                                       struct status *status)
{
    struct status failure;
    if (row_flush(table, flush, &failure) == STATUS_OK || flush->went_on)
        return STATUS_OK;
    *status = failure;
    return failure.code;
}

/* Pins are revoked only before a write, so that one write alone never ends a search. */
enum status_code disk_table_make_room(const struct table *table, uint64_t added,
                                      struct status *status)
{
    struct dirty_rows *dirty = &table->disk->dirty;
    struct flush flush = {.limits = {.epoch = UINT64_MAX,
                                     .bytes = KEPT_DIRTY_BYTES,
                                     .rows = 2 * added + LEAST_FLUSHED_ROWS}};
    if (table->disk->defers || !disk_table_is_nearly_full(table, 0))
        return STATUS_OK;
    TRY(flush_for_room(table, &flush, status));
    const bool is_pinned = added == 0 && flush.limits.rows > 0 && dirty->bytes > LEAST_PINNED_BYTES;
    if (is_pinned && dirty->bytes > host_memory_figures().available / 2 && dirty_rows_revoke(dirty))
        return flush_for_room(table, &flush, status);
    return STATUS_OK;
}

static void defer(const struct table *table, bool defers)
{
    table->disk->defers = defers;
}

static enum status_code sync_file(const struct table *table, const _Atomic bool *closing,
                                  struct status *status)
{
    struct dirty_rows *dirty = &table->disk->dirty;
    for (const uint64_t epoch = dirty->epoch;; usleep(READER_PAUSE_US)) {
        TRY(row_flush(table, &(struct flush){.limits = {.epoch = epoch, .rows = UINT64_MAX}},
                      status));
        if (dirty_rows_are_flushed(dirty, epoch)) /* It may have grown without a flush. */
            return disk_sync(table->disk->file.descriptor, status);
        if (*closing)
            return status_fail(status, STATUS_UNAVAILABLE, "the daemon is stopping");
    }
}

static enum status_code sync_rows(const struct table *table, const _Atomic bool *closing,
                                  struct status *status)
{
    if (!start_using(table->disk))
        return table_not_found(table->name, status);
    const enum status_code code = sync_file(table, closing, status);
    stop_using(table->disk);
    return code;
}

static enum status_code keep_file(const struct table *table, struct status *status)
{
    return row_file_keep(&table->disk->file, status);
}

static void unkeep_file(const struct table *table)
{
    row_file_unkeep(&table->disk->file);
}

static struct home_bytes measure(const struct table *table)
{
    return (struct home_bytes){.host = table->held->stats.host_bytes + table->disk->dirty.bytes,
                               .disk = table->disk->file.bytes};
}

static const struct row_reading_ops reading = {
    .pin = disk_table_pin,
    .unpin = disk_table_unpin,
    .read = read_rows,
    .read_newer = read_newer,
};

static const struct row_storing_ops storing = {
    .keep = keep_file,
    .unkeep = unkeep_file,
    .defer = defer,
    .sync = sync_rows,
};

const struct row_home disk_home = {
    .reading = &reading,
    .storing = &storing,
    .open = disk_build_open,
    .place = disk_build_place,
    .fill = disk_build_fill,
    .write_may_wait = disk_write_may_wait,
    .grow = disk_write_grow,
    .reserve_write = disk_write_reserve,
    .cancel_write = disk_write_cancel,
    .begin_write = disk_write_begin,
    .stage_write = disk_write_stage,
    .show_write = disk_write_show,
    .end_write = disk_write_end,
    .settle_write = disk_write_settle,
    .measure = measure,
    .close = close_home,
};
