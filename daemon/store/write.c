#include "daemon/store/write.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/memory/host_memory.h"
#include "daemon/store/attach/share.h"
#include "daemon/store/attributes/intern.h"
#include "daemon/store/compact.h"
#include "daemon/store/device/cache_steps.h"
#include "daemon/store/device/placement.h"
#include "daemon/store/overlay.h"
#include "daemon/store/read_view.h"

#define PIECE_BYTES (UINT64_C(512) << 10)
#define QUICK_ROWS 16384 /* that a table can index or compact in about a millisecond */
#define QUICK_BYTES (UINT64_C(16) << 20)
#define OVERLAY_BYTES (UINT64_C(1) << 20) /* Lookups do not wait for a write of more. */
#define OVERLAY_BYTES_AN_ID 64            /* Changing the index takes as long as copying these. */
#define STEP_IDS 128                      /* for which they do wait: a few microseconds */

/* Either rows or deletions. */
struct write {
    struct store *store;
    struct stream *stream;
    struct table *table;
    const struct write_batch *batch;
    uint64_t *numbers; /* each id's row; ROW_NONE for a deleted id that had none */
    /* Positions in the batch of the ids whose rows come or go, and the index entry of each. */
    uint64_t *changes;
    uint64_t *entries;
    uint64_t change_count;
    uint32_t *codes; /* `count` for each of the batch's attributes; numbers leave theirs unused */
    struct attribute_extent *extents; /* that the table will have */
    /* Where a resident table's small arrays are patched from: three parts of `count` items. */
    struct index_entry *staged;
    /* Where the GPU reads the rows, and their ids or, for a resident table, their numbers. */
    const uint8_t *gpu_rows;
    const uint64_t *gpu_places;
    uint64_t pending_additions;
    uint64_t copied_from; /* rows with this number or a higher one have been copied ahead */
};

/* One table's batch, as it is applied. Its `deleted` are a second part, whose arrays follow the
 * first's. Rows are added before those go, so none takes the number of another. */
struct change {
    struct table *table;
    const struct write_batch *batch;
    struct write parts[2];
    int part_count;
    struct write_batch deletions;
    struct attribute_extent extents[SCHEMA_MOST];
    struct changed_rows rows;
    struct table_overlay overlay;
    struct lease *lease;
};

/* What the batch stores in a column, or NULL. Its ids are stored only as rows are added. */
static const uint8_t *values_of(const struct write_batch *batch, enum column column)
{
    return column == COLUMN_IDS ? NULL : batch->columns[column];
}

static void find_rows(struct write *write)
{
    const struct write_batch *batch = write->batch;
    const struct host_tier *host = &write->table->host;
    uint64_t added = ROW_NONE;
    for (uint64_t i = 0; i < batch->count; i++) {
        host_tier_prefetch(host, batch->ids[min_u64(i + 16, batch->count - 1)]);
        uint64_t row = host_tier_find(host, batch->ids[i]);
        const bool changes = batch->rows ? row == ROW_NONE : row != ROW_NONE;
        if (changes && batch->rows)
            row = added =
                host->sparse ? host_tier_next_row(host, write->change_count, added) : batch->ids[i];
        if (changes)
            write->changes[write->change_count++] = i;
        write->numbers[i] = row;
    }
}

static struct reshaping reshaping_for(const struct write *write)
{
    return (struct reshaping){write->store, write->stream, write->table, write->batch->unserved};
}

static enum status_code make_room(const struct write *write, struct status *status)
{
    const struct write_batch *batch = write->batch;
    const struct host_tier *host = &write->table->host;
    const uint64_t changes = write->pending_additions + write->change_count;
    const bool adds = host->sparse && batch->rows && changes > 0;
    const uint64_t rows = adds ? host->row_count - host->deleted_count + changes : 0;
    if (rows > SPARSE_MAX_ROWS)
        return status_fail(status, STATUS_TOO_LARGE,
                           "a sparse table holds at most %" PRIu64 " rows", SPARSE_MAX_ROWS);
    struct host_shape shape = host_tier_shape(host);
    for (int column = 0; column < VALUE_COLUMNS; column++)
        shape.has[column] |= values_of(batch, column) != NULL;
    shape.has[COLUMN_DELETED] |= !batch->rows && changes > 0;
    if (rows <= shape.capacity && rows <= shape.keys && host_tier_has_shape(host, shape))
        return STATUS_OK;
    const struct reshaping reshaping = reshaping_for(write);
    return reshape_grow(&reshaping, shape, rows, status);
}

static bool take_workspace(struct write *write, struct lease *lease, struct status *status)
{
    const uint64_t count = write_batch_ids(write->batch);
    const uint64_t bytes = count * (3 * sizeof *write->staged + 3 * sizeof(uint64_t) +
                                    write->batch->attributes.count * sizeof *write->codes);
    write->staged = write->batch->workspace;
    if (!write->staged)
        write->staged = lease_take(lease, MEMORY_PINNED, bytes, status);
    if (!write->staged)
        return false;
    write->numbers = (uint64_t *)(write->staged + 3 * count);
    write->changes = write->numbers + count;
    write->entries = write->changes + count;
    write->codes = (uint32_t *)(write->entries + count);
    return true;
}

static enum status_code intern_attributes(const struct write *write, struct status *status)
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
    const struct write_batch batch = *copying.write->batch;
    for (uint64_t i = begin; i < end; i++) {
        if (numbers[i] < copying.lowest || numbers[i] >= copying.beyond)
            continue;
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
    workers_run(write->store->device.backend->workers, write->batch->count,
                PIECE_BYTES / write->table->host.format.stride, copy_task,
                &(struct copying){write, lowest, beyond});
}

/* No reader looks beyond the table's end, so the rows that go there need no lock. */
static void copy_ahead(struct write *write)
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

/* Before any row is copied. Those that are to be added have no values yet. */
static void find_extents(const struct write *write)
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

static void change_ids(const struct write *write, uint64_t begin, uint64_t end)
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

static void change_values(const struct write *write)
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

static void change_host(const struct write *write)
{
    change_ids(write, 0, write->change_count);
    change_values(write);
}

static void scatter(const struct write *write, const struct gpu_array *to, const uint64_t *places,
                    const void *from, uint64_t count, uint32_t stride)
{
    gpu_array_scatter(write->store->device.backend, write->stream, to, places, from, count, stride);
}

static void clear_resident(const struct write *write, uint64_t *rows)
{
    uint64_t *zeros = memset(rows + write->change_count, 0, write->change_count * sizeof *zeros);
    for (uint64_t change = 0; change < write->change_count; change++)
        rows[change] = write->numbers[write->changes[change]];
    residency_clear_rows(&write->table->residency, write->stream, rows, zeros, write->change_count);
}

/* Copies the words of the deleted bitmap that hold the changed rows. */
static void patch_deleted(const struct write *write, uint64_t *places)
{
    const struct gpu_array *to = &write->table->residency.resident[COLUMN_DELETED];
    const uint32_t *from = host_tier_deleted(&write->table->host);
    if (!to->data || !from)
        return;
    uint32_t *words = (uint32_t *)(places + write->change_count);
    /* Without this list a word may be copied twice, which does no harm. */
    uint32_t *seen = calloc(bitmap_words(to->bytes / sizeof *words), sizeof *seen);
    uint64_t count = 0;
    for (uint64_t change = 0; change < write->change_count; change++) {
        const uint64_t place = write->numbers[write->changes[change]] / 32;
        if (seen && bitmap_get(seen, place))
            continue;
        if (seen)
            bitmap_put(seen, place, true);
        words[count] = from[place];
        places[count++] = place;
    }
    free(seen);
    scatter(write, to, places, words, count, sizeof *words);
}

/* The GPU does this while the host changes its own rows. */
static void start_resident_rows(const struct write *write)
{
    const struct write_batch *batch = write->batch;
    const struct table *table = write->table;
    if (batch->rows && table->residency.resident[COLUMN_ROWS].data)
        scatter(write, &table->residency.resident[COLUMN_ROWS], write->gpu_places, write->gpu_rows,
                batch->count, table->host.format.stride);
}

static void change_resident(const struct write *write)
{
    const struct write_batch *batch = write->batch;
    struct table *table = write->table;
    const struct host_tier *host = &table->host;
    if (table->residency.resident[COLUMN_ROWS].unbacked)
        return;
    for (int column = COLUMN_ROWS + 1; column < VALUE_COLUMNS; column++)
        if (column_traits[column].resident && values_of(batch, column))
            scatter(write, &table->residency.resident[column], write->numbers,
                    values_of(batch, column), batch->count, column_width(host->format, column));
    if (!batch->rows && residency_needs_clearing(&table->residency))
        clear_resident(write, (uint64_t *)(write->staged + batch->count));
    patch_deleted(write, (uint64_t *)(write->staged + 2 * batch->count));
    if (!host->sparse)
        return;
    placement_sync_index(&table->residency, write->stream);
    for (uint64_t change = 0; change < write->change_count; change++)
        write->staged[change] = host->index.view.entries[write->entries[change]];
    scatter(write, &table->residency.resident[RESIDENT_INDEX], write->entries, write->staged,
            write->change_count, sizeof *write->staged);
}

/* It ends with a wait, even for an empty batch: the fallback row may be on its way. */
static enum status_code finish_on_gpu(const struct write *write, struct status *status)
{
    if (!write->table->residency.cached)
        change_resident(write);
    else if (write->batch->count > 0)
        return cache_patch(&write->store->device.caches, write->stream, &write->table->residency,
                           write->gpu_places, write->gpu_rows, write->batch->count, status);
    return write->store->device.backend->ops->wait(write->stream, status);
}

static bool is_small_update(const struct write *write)
{
    const struct write_batch *batch = write->batch;
    return batch->rows && batch->count * write->table->host.format.stride <= PIECE_BYTES;
}

/* True if all that the GPU needs is the batch itself, and its lookups read no row of the host's. */
static bool only_overwrites(const struct write *write)
{
    const struct table *table = write->table;
    if (!is_small_update(write) || write->change_count > 0 ||
        (!table->residency.cached && table->residency.resident[COLUMN_ROWS].unbacked))
        return false;
    for (uint64_t i = 0; table->options.fallback_id.given && i < write->batch->count; i++)
        if (write->batch->ids[i] == table->options.fallback_id.value)
            return false;
    return true;
}

/* Lookups read neither the narrow copy nor the write times, so those change last, when lookups no
 * longer wait. */
static void let_searches_in(const struct write *write)
{
    if (write->batch->rows)
        search_copy_update(write->table, write->stream, write->numbers, write->batch->count);
    if (write->batch->rows && write->table->host.order.kept)
        write_order_renew(&write->table->host, write->numbers, write->batch->count,
                          write->batch->times.first);
    table_write_unlock_one(write->table, TABLE_SLOW);
}

/* The GPU's lookups wait only for its copy, and the CPU's only for the host's. Unlocks the table.
 */
static enum status_code overwrite(struct write *write, struct status *status)
{
    start_resident_rows(write);
    const enum status_code code = finish_on_gpu(write, status);
    table_host_lock(write->table);
    write->table->version++;
    table_write_unlock_one(write->table, TABLE_BRIEF);
    change_host(write);
    table_host_unlock(write->table);
    let_searches_in(write);
    return code;
}

static const void *bring_to_gpu(const struct write *write, const void *items, uint32_t stride,
                                struct lease *lease)
{
    const uint64_t count = write->batch->count;
    struct status ignored;
    const struct gpu_array to = {.data = lease_take(lease, MEMORY_DEVICE, count * stride, &ignored),
                                 .bytes = count * stride};
    if (!to.data)
        return items;
    scatter(write, &to, NULL, items, count, stride);
    return to.data;
}

/* A prefetch instruction may be dropped; a load is not. */
static void touch(const volatile uint8_t *row, uint32_t stride)
{
    for (uint32_t at = 0; at < stride; at += 64)
        (void)row[at];
    (void)row[stride - 1];
}

/* Does what it can before lookups have to wait: brings the batch onto the GPU, and the rows into
 * this core's cache. That also takes the first launch after a sleep, which is ten times slower. */
static enum status_code bring_near(struct write *write, struct lease *lease, struct status *status)
{
    const struct write_batch *batch = write->batch;
    const struct host_tier *host = &write->table->host;
    const uint32_t stride = host->format.stride;
    const bool on_gpu = !write->store->device.backend->shares_host_memory;
    if (on_gpu)
        write->gpu_rows = bring_to_gpu(write, write->gpu_rows, stride, lease);
    for (uint64_t i = 0; i < batch->count; i++) {
        touch(batch->rows + i * stride, stride);
        touch(host_tier_row(host, write->numbers[i]), stride);
    }
    if (on_gpu)
        write->gpu_places = bring_to_gpu(write, write->gpu_places, sizeof(uint64_t), lease);
    return write->store->device.backend->ops->wait(write->stream, status);
}

/* All that needs no lock. The small parts of a large joint write are not brought near, since
 * together they could fill the GPU's scratch. */
static enum status_code get_ready(struct change *change, bool is_large, bool is_joint,
                                  struct status *status)
{
    struct table *table = change->table;
    struct write *first = &change->parts[0];
    memcpy(change->extents, table->host.extents,
           table->host.schema->total * sizeof *change->extents);
    for (struct write *write = first; write < first + change->part_count; write++) {
        write->gpu_rows = write->batch->rows;
        write->gpu_places = table->residency.cached ? write->batch->ids : write->numbers;
        write->copied_from = ROW_NONE;
        find_extents(write);
    }
    change->rows = (struct changed_rows){
        .table = table, .rows = first->numbers, .count = write_batch_ids(change->batch)};
    if (is_large)
        overlay_open(&change->overlay, table, change->batch);
    if (is_small_update(first) && !(is_large && is_joint))
        return bring_near(first, change->lease, status);
    copy_ahead(first);
    return STATUS_OK;
}

static bool is_overlaid(const struct change *change)
{
    return change->overlay.batch != NULL;
}

/* With the brief and the host lock. */
static void show_version(struct change *change)
{
    if (is_overlaid(change))
        change->table->overlay = &change->overlay;
    for (int i = 0; i < change->part_count && !is_overlaid(change); i++)
        change_host(&change->parts[i]);
    if (change->batch->expires)
        change->table->host.renumberings++;
    else
        change->table->version++;
}

/* With the brief lock, which it gives up. An earlier failure stays. */
static void finish(const struct change *change, enum status_code *code, struct status *status)
{
    placement_sync_fallback(&change->table->residency, change->parts[0].stream);
    for (int i = 0; i < change->part_count; i++) {
        struct status failure;
        if (finish_on_gpu(&change->parts[i], &failure) != STATUS_OK && *code == STATUS_OK)
            *code = (*status = failure).code;
    }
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
            change_ids(write, done, end);
            done = end;
        } while (done < write->change_count && clock_ns() < until_ns);
        table_host_unlock(table);
        table_write_unlock_one(table, TABLE_BRIEF);
    }
}

static void change_under_overlay(struct change *change, enum status_code *code,
                                 struct status *status)
{
    struct table *table = change->table;
    for (int i = 0; i < change->part_count; i++) {
        change_values(&change->parts[i]);
        change_ids_in_steps(&change->parts[i]);
    }
    table_write_lock_brief(table);
    table_host_lock(table);
    table->overlay = NULL;
    table_host_unlock(table);
    finish(change, code, status);
}

/* With the slow and the brief lock of every table, which it gives up. */
static enum status_code change_tables(struct change *changes, const struct change *end,
                                      struct status *status)
{
    enum status_code code = STATUS_OK;
    for (struct change *change = changes; change < end; change++)
        start_resident_rows(&change->parts[0]);
    for (struct change *change = changes; change < end; change++)
        table_host_lock(change->table);
    for (struct change *change = changes; change < end; change++) {
        show_version(change);
        table_host_unlock(change->table);
        if (is_overlaid(change))
            table_write_unlock_one(change->table, TABLE_BRIEF);
    }
    for (struct change *change = changes; change < end; change++)
        if (!is_overlaid(change))
            finish(change, &code, status);
    for (struct change *change = changes; change < end; change++) {
        if (is_overlaid(change))
            change_under_overlay(change, &code, status);
        let_searches_in(&change->parts[0]);
    }
    return code;
}

static bool are_large(const struct change *changes, const struct change *end)
{
    uint64_t bytes = 0;
    for (const struct change *change = changes; change < end; change++)
        bytes +=
            write_batch_ids(change->batch) * OVERLAY_BYTES_AN_ID +
            (change->batch->rows ? change->batch->count : 0) * change->table->host.format.stride;
    return bytes > OVERLAY_BYTES;
}

static enum status_code lock_and_change(struct change *changes, const struct change *end,
                                        struct status *status)
{
    const bool large = are_large(changes, end);
    for (struct change *change = changes; change < end; change++) {
        TRY(get_ready(change, large, changes + 1 < end, status));
        change->rows.next = change + 1 < end ? &change[1].rows : NULL;
    }
    const bool overwrites = changes + 1 == end && changes->part_count == 1 &&
                            !is_overlaid(changes) && only_overwrites(changes->parts);
    exclude_slow_readers_of(&changes->rows);
    for (struct change *change = changes; change < end; change++)
        table_write_lock_brief(change->table);
    return overwrites ? overwrite(changes->parts, status) : change_tables(changes, end, status);
}

static void show_to_attached(const struct change *changes, const struct change *end)
{
    const bool joint = changes + 1 < end;
    for (const struct change *change = changes; change < end; change++)
        share_fill_overlay(change->table, change->batch);
    for (const struct change *change = changes; joint && change < end; change++)
        share_mark_switching(change->table, true);
    for (const struct change *change = changes; change < end; change++)
        share_show_overlay(change->table);
    for (const struct change *change = changes; joint && change < end; change++)
        share_mark_switching(change->table, false);
    for (const struct change *change = changes; change < end; change++)
        share_begin_write(change->table);
}

static void begin_change(struct change *change, struct write write, struct lease *lease)
{
    *change = (struct change){
        .table = write.table, .batch = write.batch, .part_count = 1, .lease = lease};
    write.extents = change->extents;
    change->parts[0] = write;
}

/* Once the first part has its workspace. */
static void add_deletions(struct change *change)
{
    const struct write_batch *batch = change->batch;
    struct write *write = &change->parts[change->part_count++];
    change->deletions = (struct write_batch){
        .ids = batch->deleted, .count = batch->deleted_count, .unserved = batch->unserved};
    *write = change->parts[0];
    write->batch = &change->deletions;
    write->staged += 3 * batch->count;
    write->numbers += batch->count;
    write->changes += batch->count;
    write->entries += batch->count;
}

static enum status_code prepare_parts(struct change *change, struct status *status)
{
    struct write *first = &change->parts[0];
    if (!take_workspace(first, change->lease, status))
        return STATUS_OUT_OF_MEMORY;
    TRY(table_reserve_position(change->table, change->batch->position.source, status));
    if (change->batch->deleted_count > 0)
        add_deletions(change);
    for (struct write *write = first; write < first + change->part_count; write++) {
        find_rows(write);
        TRY(make_room(write, status));
    }
    TRY(share_reserve(change->table, change->batch, status));
    return change->batch->workspace ? STATUS_OK : intern_attributes(first, status);
}

/* A deletion is how memory is freed, so it must work when there is little. */
static enum status_code prepare(struct change *change, struct status *status)
{
    const bool deletes = !change->batch->rows;
    const bool used_reserve = deletes && host_memory_use_reserve(true);
    const enum status_code code = prepare_parts(change, status);
    if (deletes)
        host_memory_use_reserve(used_reserve);
    return code;
}

static enum status_code name_table(const struct table *table, struct status *status)
{
    return status_prefix(status, "table \"%s\": ", table->name);
}

uint64_t write_batch_bytes(const struct table *table, const struct write_batch *batch)
{
    uint64_t bytes = batch->deleted_count * sizeof *batch->deleted;
    for (int column = 0; column < VALUE_COLUMNS; column++)
        bytes += batch->columns[column] ? batch->count * table->host.widths[column] : 0;
    for (uint32_t i = 0; i < batch->attributes.count; i++)
        bytes += attribute_values_bytes(&batch->attributes.items[i], batch->count);
    return bytes;
}

enum status_code write_reserve(struct store *store, struct stream *stream, struct table *table,
                               struct write_batch *batch, uint64_t pending_additions,
                               struct lease *lease, struct status *status)
{
    struct change change;
    begin_change(&change,
                 (struct write){.store = store,
                                .stream = stream,
                                .table = table,
                                .batch = batch,
                                .pending_additions = pending_additions},
                 lease);
    if (prepare(&change, status) != STATUS_OK)
        return name_table(table, status);
    table->host.reserved_ids += write_batch_ids(batch);
    table->host.last_reserved = batch->workspace = change.parts[0].staged;
    batch->additions = batch->rows ? change.parts[0].change_count : 0;
    return STATUS_OK;
}

/* True if no later batch is reserved. Shrinking would take back its room, and sweeping its codes.
 */
static bool end_reservation(struct table *table, const struct write_batch *batch)
{
    const bool is_last = !batch->workspace || batch->workspace == table->host.last_reserved;
    if (is_last) {
        table->host.reserved_ids = 0;
        share_trim(table);
    }
    return is_last;
}

void write_cancel(struct table *table, const struct write_batch *batch)
{
    if (end_reservation(table, batch))
        intern_sweep_if_due(table, false);
}

static enum status_code end_change(const struct change *change, enum status_code code,
                                   struct status *status)
{
    struct table *table = change->table;
    const struct reshaping reshaping = reshaping_for(&change->parts[0]);
    if (!end_reservation(table, change->batch) || code != STATUS_OK)
        return code;
    intern_sweep_if_due(table, compact_is_due(table, 0));
    return compact_if_due(&reshaping, status);
}

/* They are in the order of their tables' addresses, and share a lease. */
static enum status_code apply_changes(struct change *changes, size_t count, struct status *status)
{
    const struct change *end = changes + count;
    enum status_code code = STATUS_OK;
    for (struct change *change = changes; change < end && code == STATUS_OK; change++)
        code = prepare(change, status);
    if (code == STATUS_OK) {
        show_to_attached(changes, end);
        code = lock_and_change(changes, end, status);
        for (struct change *change = changes; change < end; change++) {
            share_end_write(change->table);
            overlay_close(&change->overlay, change->table);
        }
    }
    lease_end(changes->lease);
    for (const struct change *change = changes; change < end; change++)
        code = end_change(change, code, status);
    return code == STATUS_OK || count > 1 ? code : name_table(changes->table, status);
}

enum status_code write_apply(struct store *store, struct stream *stream, struct table *table,
                             const struct write_batch *batch, struct status *status)
{
    struct lease lease = {.scratch = &store->device.scratch};
    struct change change;
    begin_change(&change,
                 (struct write){.store = store, .stream = stream, .table = table, .batch = batch},
                 &lease);
    return apply_changes(&change, 1, status);
}

uint64_t write_joint_bytes(size_t count)
{
    return count * (sizeof(struct change) + sizeof(struct write));
}

static int compare_tables(const void *left, const void *right)
{
    const uintptr_t a = (uintptr_t)((const struct write *)left)->table;
    const uintptr_t b = (uintptr_t)((const struct write *)right)->table;
    return (a > b) - (a < b);
}

enum status_code write_apply_jointly(struct store *store, struct stream *stream,
                                     const struct pending_write *writes, size_t count, void *room,
                                     struct status *status)
{
    struct lease lease = {.scratch = &store->device.scratch};
    struct change *changes = room;
    struct write *sorted = (struct write *)(changes + count);
    for (size_t i = 0; i < count; i++)
        sorted[i] = (struct write){
            .store = store, .stream = stream, .table = writes[i].table, .batch = &writes[i].batch};
    qsort(sorted, count, sizeof *sorted, compare_tables);
    for (size_t i = 0; i < count; i++)
        begin_change(&changes[i], sorted[i], &lease);
    return count == 0 ? STATUS_OK : apply_changes(changes, count, status);
}

/* Growing may resize a large cache, or move the table there, which waits for its read views. */
static bool grows_slowly(const struct table *table)
{
    const struct host_tier *host = &table->host;
    if (host->capacity > QUICK_ROWS || host->capacity * host->format.stride > QUICK_BYTES)
        return true;
    if (table->residency.cached)
        return table->residency.cache->shared && table->residency.cache_rows > QUICK_ROWS;
    return table->residency.may_be_cached && read_view_any_search(table);
}

bool write_may_take_long(const struct table *table, uint64_t count, bool deletes)
{
    const struct host_tier *host = &table->host;
    const uint64_t ids = host->reserved_ids + count;
    if (host->sweep_is_due || compact_is_due(table, deletes ? ids : 0) ||
        read_view_may_overfill(table, ids))
        return true;
    const uint64_t rows = host->row_count - host->deleted_count + ids;
    return host->sparse && !deletes && rows > min_u64(host->capacity, host->index.capacity) &&
           grows_slowly(table);
}

enum status_code write_trim(struct store *store, struct stream *stream, struct table *table,
                            struct status *status)
{
    const struct reshaping reshaping = {store, stream, table, .unserved = true};
    if (table->host.sparse && reshape_shrink(&reshaping, false, status) != STATUS_OK)
        return name_table(table, status);
    return STATUS_OK;
}
