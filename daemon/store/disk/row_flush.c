#include "daemon/store/disk/row_flush.h"

#include <errno.h>
#include <stdlib.h>

#include "common/base/memory/host_memory.h"
#include "daemon/store/disk/row_repair.h"

enum {
    STEP_ROWS = 8192,
    MOST_STUCK_ROWS = 1024, /* Both are less than any flush that makes room takes. */
    MOST_STUCK_BYTES = 768 << 10,
};

struct flush_step {
    struct dirty_oldest rows;
    uint64_t failed; /* of those, whose places then come first */
    bool has_ended;  /* The others are in the file, and those are stuck. */
};

static enum status_code write_step(const struct table *table, struct dirty_limits limits,
                                   struct flush_step *step, struct status *status)
{
    struct disk_table *disk = table->disk;
    struct dirty_oldest *rows = &step->rows;
    limits.rows = min_u64(limits.rows, STEP_ROWS);
    dirty_rows_list_oldest(&disk->dirty, limits, rows);
    row_places_sort(rows->places, rows->count);
    struct row_transfer transfer = {
        .file = &disk->file, .places = rows->places, .count = rows->count, .writes = true};
    const enum status_code code = row_transfer_run(&transfer, status);
    disk_table_name_row(table, &transfer, status);
    step->failed = row_places_keep_failed(rows->places, rows->count);
    return code;
}

static bool may_stick(const struct dirty_rows *dirty, uint64_t count)
{
    return count > 0 && count <= MOST_STUCK_ROWS &&
           dirty_rows_cost(dirty, count) <= MOST_STUCK_BYTES;
}

static enum status_code take_step(const struct table *table, struct flush *flush,
                                  struct flush_step *step, struct status *status)
{
    struct disk_table *disk = table->disk;
    struct status failure;
    step->has_ended = false;
    enum status_code code = write_step(table, flush->limits, step, &failure);
    if (code != STATUS_OK && row_repair(table, step->rows.places, step->failed))
        code = write_step(table, flush->limits, step, &failure);
    if (code != STATUS_OK)
        *status = failure;
    if (code != STATUS_OK && !may_stick(&disk->dirty, step->failed))
        return code;
    if (step->rows.count > step->failed && disk_sync(disk->file.descriptor, status) != STATUS_OK)
        return status_prefix(status, "the file of its rows: ");
    step->has_ended = dirty_rows_forget_oldest(&disk->dirty, &step->rows, step->failed);
    if (step->has_ended)
        flush->limits.rows -= step->rows.passed - step->failed;
    return code;
}

/* It frees memory, so it may use the reserve. */
enum status_code row_flush(const struct table *table, struct flush *flush, struct status *status)
{
    struct disk_table *disk = table->disk;
    flush->went_on = false;
    if (disk->dirty.bytes <= flush->limits.bytes)
        return STATUS_OK;
    const bool had_reserve = host_memory_use_reserve(true);
    struct row_place *places = malloc(STEP_ROWS * sizeof *places);
    struct flush_step step = {.rows.places = places};
    enum status_code code =
        places ? STATUS_OK : disk_fail(ENOMEM, "write its rows to the disk", status);
    for (bool goes_on = places != NULL; goes_on;) {
        pthread_mutex_lock(&disk->flushing);
        const enum status_code stepped = take_step(table, flush, &step, status);
        pthread_mutex_unlock(&disk->flushing);
        if (stepped != STATUS_OK) {
            code = stepped;
            flush->went_on = step.has_ended;
        }
        goes_on = step.has_ended && step.rows.passed > step.failed;
    }
    free(places);
    host_memory_use_reserve(had_reserve);
    return code == STATUS_OK ? code : disk_table_note_failure(table, status);
}
