#include "daemon/store/disk/row_repair.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "daemon/store/host/keys.h"

enum {
    MOST_NAMED_BLOCKS = 4, /* Each may cost a read that times out. */
    NAMES_BYTES = 640,
};

/* The rows for which a block is still needed. */
struct needed_rows {
    uint64_t count;
    uint64_t named;
    size_t length;
    char names[NAMES_BYTES];
};

static void add_needed(struct needed_rows *needed, const struct host_tier *host, uint64_t number)
{
    if (needed->count++ > needed->named)
        return;
    char *end = needed->names + needed->length;
    const size_t room = sizeof needed->names - needed->length;
    const char *comma = needed->named > 0 ? ", " : "";
    int length;
    if (host->keyed) {
        const struct attribute_column keys = host_tier_attribute(host, keys_attribute(host));
        const struct slice key = key_at(&keys, number);
        length = snprintf(end, room, "%s\"%.*s\"", comma, (int)slice_length(key), key.start);
    } else {
        length = snprintf(end, room, "%s%" PRId64, comma,
                          (int64_t)(host->sparse ? host_tier_ids(host)[number] : number));
    }
    if ((size_t)length < room) {
        needed->length += (size_t)length;
        needed->named++;
    }
}

/* False if it cannot tell: the table has gone, or an older reader may see rows that it has not. */
static bool find_needed(const struct table *table, uint64_t block, struct needed_rows *needed)
{
    struct dirty_rows *dirty = &table->disk->dirty;
    const struct host_tier *host = &table->host;
    const uint64_t record_bytes = row_file_record_bytes(host->format.stride);
    const uint64_t epoch = dirty->epoch;
    if (table->dropped || dirty_rows_oldest_epoch(dirty) != epoch)
        return false;
    const uint32_t *deleted = host_tier_deleted(host);
    const uint64_t end =
        min_u64(divide_up((block + 1) * ROW_FILE_BLOCK, record_bytes), host->row_count);
    needed->count = needed->named = needed->length = 0;
    for (uint64_t number = block * ROW_FILE_BLOCK / record_bytes; number < end; number++)
        if (!(deleted && bitmap_get(deleted, number)) && !dirty_rows_has(dirty, epoch, number))
            add_needed(needed, host, number);
    return true;
}

/* What it finds stays true, since no row stops being dirty while the caller holds `flushing`. */
static bool lock_and_find_needed(const struct table *table, uint64_t block,
                                 struct needed_rows *needed)
{
    struct table *locked = table->held->whole;
    table_read_lock(locked, TABLE_SLOW);
    const bool is_known = find_needed(table, block, needed);
    table_read_unlock(locked, TABLE_SLOW);
    return is_known;
}

static bool is_readable(const struct row_file *file, uint64_t block)
{
    _Alignas(ROW_FILE_BLOCK) uint8_t data[ROW_FILE_BLOCK];
    return row_block_transfer(file, block, data, false) == 0;
}

static bool clear(const struct row_file *file, uint64_t block)
{
    _Alignas(ROW_FILE_BLOCK) uint8_t zeros[ROW_FILE_BLOCK] = {0};
    return row_block_transfer(file, block, zeros, true) == 0;
}

static void name_needed(const struct table *table, uint64_t block, const struct needed_rows *needed)
{
    log_write(LOG_LEVEL_ERROR,
              "table \"%s\": block %" PRIu64 " of its file cannot be read, so no checkpoint ends. "
              "If that lasts, set or delete the rows that are only there (%" PRIu64 "): %.*s%s",
              table->name, block, needed->count, (int)needed->length, needed->names,
              needed->named < needed->count ? " and more, which a snapshot names" : "");
}

struct repair {
    const struct table *table;
    uint64_t cleared;
    uint64_t named;
};

/* False if there is no use in going on. */
static bool repair_block(struct repair *repair, uint64_t block)
{
    struct disk_table *disk = repair->table->disk;
    struct needed_rows needed;
    if (!lock_and_find_needed(repair->table, block, &needed))
        return false;
    if ((needed.count > 0 && repair->named == MOST_NAMED_BLOCKS) || is_readable(&disk->file, block))
        return true;
    if (needed.count == 0) {
        const bool is_cleared = clear(&disk->file, block);
        repair->cleared += is_cleared;
        return is_cleared;
    }
    if (repair->named++ > 0 || log_allow(&disk->repair_limit))
        name_needed(repair->table, block, &needed);
    else
        repair->named = MOST_NAMED_BLOCKS;
    return true;
}

bool row_repair(const struct table *table, const struct row_place *places, uint64_t count)
{
    const struct row_file *file = &table->disk->file;
    struct repair repair = {.table = table};
    uint64_t block = 0;
    bool goes_on = true;
    for (const struct row_place *place = places; place < places + count; place++) {
        block = max_u64(block, row_file_first_block(file, place->number));
        while (goes_on && block < row_file_end_block(file, place->number))
            goes_on = repair_block(&repair, block++);
    }
    if (repair.cleared > 0)
        log_write(LOG_LEVEL_WARNING,
                  "table \"%s\": unreadable blocks of its file have been written anew (%" PRIu64
                  ")",
                  table->name, repair.cleared);
    return repair.cleared > 0;
}
