/* When readers see a batch: which lock is held for which step, so that lookups wait least. */
#include <string.h>

#include "daemon/store/attach/share.h"
#include "daemon/store/device/mirror.h"
#include "daemon/store/device/placement.h"
#include "daemon/store/write/change.h"

#define STEP_IDS 128 /* for which lookups wait under an overlay: a few microseconds */

static bool is_small_update(const struct write *write)
{
    const struct write_batch *batch = write->batch;
    return batch->rows && table_has_rows_at_hand(write->table) &&
           batch->count * write->table->host.format.stride <= WRITE_PIECE_BYTES;
}

/* True if all that the GPU needs is the batch itself, and its lookups read no row of the host's. */
static bool only_overwrites(const struct write *write)
{
    const struct table *table = write->table;
    if (!is_small_update(write) || write->change_count > 0 ||
        (!table->cached && table->residencies->resident[COLUMN_ROWS].unbacked))
        return false;
    for (uint64_t i = 0; table->options.fallback_id.given && i < write->batch->count; i++)
        if (write->batch->ids[i] == table->options.fallback_id.value)
            return false;
    return true;
}

/* Lookups read no narrow copy, mirror or write time, so those change last, when lookups no
 * longer wait. */
static void let_searches_in(const struct write *write)
{
    if (write->batch->rows)
        search_copy_update(write->table, write->streams, write->numbers, write->batch->count,
                           table_has_rows_at_hand(write->table) ? NULL : write->batch->rows);
    if (write->batch->rows && (write->batch->attributes.count > 0 || write->change_count > 0))
        mirrors_note(write->table, write->numbers, write->batch->count);
    if (write->batch->rows && write->table->host.order.kept)
        write_order_renew(&write->table->host, write->numbers, write->batch->count,
                          write->batch->times.first);
    table_write_unlock_one(write->table, TABLE_SLOW);
}

/* The GPU's lookups wait only for its copy, and the CPU's only for the host's. Unlocks the table.
 */
static enum status_code overwrite(struct write *write, struct status *status)
{
    write_start_on_gpu(write);
    const enum status_code code = write_finish_on_gpu(write, status);
    table_host_lock(write->table);
    write->table->version++;
    table_write_unlock_one(write->table, TABLE_BRIEF);
    write_change_host(write);
    table_host_unlock(write->table);
    let_searches_in(write);
    return code;
}

/* All that needs no lock. The small parts of a large joint write are not brought near, since
 * together they could fill the GPU's scratch. */
static enum status_code get_ready(struct table_change *change, bool is_joint, struct status *status)
{
    struct table *table = change->table;
    struct write *first = &change->parts[0];
    memcpy(change->extents, table->host.extents,
           table->host.schema->total * sizeof *change->extents);
    for (struct write *write = first; write < first + change->part_count; write++) {
        write->copied_from = ROW_NONE;
        write_find_extents(write);
    }
    change->rows = (struct changed_rows){
        .table = table, .rows = first->numbers, .count = write_batch_ids(change->batch)};
    table->home->stage_write(first);
    if (is_small_update(first) && !is_overlaid(change) && !(change->is_large && is_joint))
        return write_bring_near(first, change->leases, status);
    write_copy_ahead(first);
    return STATUS_OK;
}

/* With the slow lock of every table. Hits do not read the whole of a held table, unless to find
 * string keys, and misses wait for the held table's slow lock. */
static void change_ids_ahead(struct table_change *change)
{
    struct table *table = change->table;
    if (!table->held || table->host.keyed)
        return;
    table_host_lock(table);
    for (int i = 0; i < change->part_count; i++)
        write_change_ids(&change->parts[i], 0, change->parts[i].change_count);
    table_host_unlock(table);
    change->has_changed_ids = true;
}

/* With the brief and the host lock. It gives up the second, and with an overlay the first too. */
static void show_version(struct table_change *change)
{
    if (is_overlaid(change))
        change->table->overlay = &change->overlay;
    for (int i = 0; i < change->part_count && !is_overlaid(change); i++)
        (change->has_changed_ids ? write_change_values : write_change_host)(&change->parts[i]);
    change->table->home->show_write(change->table);
    if (change->batch->expires)
        change->table->host.renumberings++;
    else
        change->table->version++;
    table_host_unlock(change->table);
    if (is_overlaid(change))
        table_write_unlock_one(change->table, TABLE_BRIEF);
}

/* An earlier failure stays. */
static void finish_on_gpu(const struct table_change *change, enum status_code *code,
                          struct status *status)
{
    for (int i = 0; i < change->part_count; i++) {
        struct status failure;
        if (write_finish_on_gpu(&change->parts[i], &failure) != STATUS_OK && *code == STATUS_OK)
            *code = (*status = failure).code;
    }
}

/* With the brief lock, which it gives up. */
static void finish(const struct table_change *change, enum status_code *code, struct status *status)
{
    placement_sync_fallback(change->table, change->parts[0].streams);
    if (!is_overlaid(change))
        finish_on_gpu(change, code, status);
    else if (*code == STATUS_OK && change->table->options.fallback_id.given)
        *code = streams_wait(change->parts[0].streams, status);
    table_show(change->table);
    table_write_unlock_one(change->table, TABLE_BRIEF);
}

/* A step lasts as long as it had to wait, so that lookups without pause cannot slow the write by
 * more than half. */
static void change_ids_in_steps(const struct write *write)
{
    struct table *table = write->table;
    for (uint64_t done = 0; done < write->change_count;) {
        for (uint64_t i = done; i < min_u64(done + STEP_IDS, write->change_count); i++)
            host_tier_prefetch(&table->host, write->batch->ids[write->changes[i]]);
        const uint64_t asked_ns = clock_ns();
        table_write_lock_brief(table);
        table_host_lock(table);
        const uint64_t until_ns = 2 * clock_ns() - asked_ns;
        do {
            const uint64_t end = min_u64(done + STEP_IDS, write->change_count);
            write_change_ids(write, done, end);
            done = end;
        } while (done < write->change_count && clock_ns() < until_ns);
        table_host_unlock(table);
        table_write_unlock_one(table, TABLE_BRIEF);
    }
}

static void change_under_overlay(struct table_change *change, enum status_code *code,
                                 struct status *status)
{
    struct table *table = change->table;
    write_start_on_gpu(&change->parts[0]);
    for (int i = 0; i < change->part_count; i++) {
        write_change_values(&change->parts[i]);
        change_ids_in_steps(&change->parts[i]);
    }
    finish_on_gpu(change, code, status);
    table_write_lock_brief(table);
    table_host_lock(table);
    table->overlay = NULL;
    table_host_unlock(table);
    finish(change, code, status);
}

void write_end_in_home(struct table_change *change)
{
    if (!change->has_ended)
        change->table->home->end_write(change->table, change->batch);
    change->has_ended = true;
}

/* Its overlay is shown first, and its rows are copied last. A held table goes with its whole. */
static bool goes_apart(const struct table_change *change)
{
    return is_overlaid(change) && !change->table->whole;
}

static void conclude(struct table_change *change, enum status_code *code, struct status *status)
{
    if (is_overlaid(change))
        change_under_overlay(change, code, status);
    let_searches_in(&change->parts[0]);
    write_end_in_home(change);
}

/* With the slow and the brief lock of every table, which it gives up. */
static enum status_code change_tables(struct table_change *changes, const struct table_change *end,
                                      struct status *status)
{
    enum status_code code = STATUS_OK;
    for (struct table_change *change = changes; change < end; change++)
        if (!is_overlaid(change))
            write_start_on_gpu(&change->parts[0]);
    for (struct table_change *change = changes; change < end; change++)
        table_host_lock(change->table);
    for (struct table_change *change = changes; change < end; change++)
        if (goes_apart(change))
            show_version(change);
    /* Backwards, so that a held table's lookups find the whole's new version. */
    for (struct table_change *change = changes + (end - changes); change-- > changes;)
        if (!goes_apart(change))
            show_version(change);
    for (struct table_change *change = changes; change < end; change++)
        if (!is_overlaid(change))
            finish(change, &code, status);
    for (struct table_change *change = changes; change < end; change++)
        if (!goes_apart(change))
            conclude(change, &code, status);
    for (struct table_change *change = changes; change < end; change++)
        if (goes_apart(change))
            conclude(change, &code, status);
    return code;
}

static enum status_code lock_and_change(struct table_change *changes,
                                        const struct table_change *end, struct status *status)
{
    for (struct table_change *change = changes; change < end; change++) {
        TRY(get_ready(change, changes + 1 < end, status));
        change->rows.next = change + 1 < end ? &change[1].rows : NULL;
    }
    const bool overwrites = changes + 1 == end && changes->part_count == 1 &&
                            !is_overlaid(changes) && only_overwrites(changes->parts);
    exclude_slow_readers_of(&changes->rows);
    for (struct table_change *change = changes; change < end; change++)
        change_ids_ahead(change);
    for (struct table_change *change = changes; change < end; change++)
        table_write_lock_brief(change->table);
    return overwrites ? overwrite(changes->parts, status) : change_tables(changes, end, status);
}

static void show_to_attached(const struct table_change *changes, const struct table_change *end)
{
    const bool joint = changes + 1 < end;
    for (const struct table_change *change = changes; joint && change < end; change++)
        share_mark_switching(change->table, true);
    for (const struct table_change *change = changes; change < end; change++)
        share_show_overlay(change->table);
    for (const struct table_change *change = changes; joint && change < end; change++)
        share_mark_switching(change->table, false);
    for (const struct table_change *change = changes; change < end; change++)
        share_begin_write(change->table);
}

enum status_code write_show(struct table_change *changes, const struct table_change *end,
                            struct status *status)
{
    show_to_attached(changes, end);
    const enum status_code code = lock_and_change(changes, end, status);
    for (struct table_change *change = changes; change < end; change++)
        share_end_write(change->table);
    return code;
}
