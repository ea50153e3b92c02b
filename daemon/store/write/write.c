#include "daemon/store/write/write.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/memory/host_memory.h"
#include "daemon/store/attach/gpu_share.h"
#include "daemon/store/attach/share.h"
#include "daemon/store/attributes/intern.h"
#include "daemon/store/read_view.h"
#include "daemon/store/write/change.h"
#include "daemon/store/write/compact.h"

#define OVERLAY_BYTES (UINT64_C(1) << 20) /* Lookups do not wait for a write of more. */
#define OVERLAY_BYTES_AN_ID 64            /* Changing the index takes as long as copying these. */
#define QUICK_ROWS 16384 /* that a table can index or compact in about a millisecond */
#define QUICK_BYTES (UINT64_C(16) << 20)

static struct reshaping reshaping_for(const struct write *write)
{
    return (struct reshaping){write->store, write->streams, write->table, write->batch->unserved};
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
    TRY(write->table->home->grow(write->table, rows, status));
    struct host_shape shape = host_tier_shape(host);
    for (int column = COLUMN_ROWS + 1; column < VALUE_COLUMNS; column++)
        shape.has[column] |= values_of(batch, column) != NULL;
    shape.has[COLUMN_DELETED] |= !batch->rows && changes > 0;
    if (rows <= shape.capacity && rows <= shape.keys && host_tier_has_shape(host, shape))
        return STATUS_OK;
    const struct reshaping reshaping = reshaping_for(write);
    return reshape_grow(&reshaping, shape, rows, status);
}

uint64_t write_workspace_bytes(uint64_t ids, uint32_t attributes)
{
    return ids *
           (3 * sizeof(struct index_entry) + 3 * sizeof(uint64_t) + attributes * sizeof(uint32_t));
}

/* An attached client can choose ids for which the index has no place. Another seed gives them one.
 */
static enum status_code make_places(const struct write *write, struct status *status)
{
    const struct host_index *index = &write->table->host.index;
    const struct reshaping reshaping = reshaping_for(write);
    if (!write->table->host.sparse || !index->seed_is_known || !write->batch->rows)
        return STATUS_OK;
    for (bool takes = write->change_count == 0; !takes;) {
        TRY(host_index_takes(index, write->batch->ids, write->changes, write->change_count, &takes,
                             status));
        if (!takes)
            TRY(reshape_reseed(&reshaping, status));
    }
    return STATUS_OK;
}

static bool take_workspace(struct write *write, struct lease *lease, struct status *status)
{
    const uint64_t count = write_batch_ids(write->batch);
    const uint64_t bytes = write_workspace_bytes(count, write->batch->attributes.count);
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

static void begin_change(struct table_change *change, struct write write, struct lease *leases)
{
    *change = (struct table_change){
        .table = write.table, .batch = write.batch, .part_count = 1, .leases = leases};
    write.extents = change->extents;
    change->parts[0] = write;
}

/* Once the first part has its workspace. */
static void add_deletions(struct table_change *change)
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

static enum status_code prepare_parts(struct table_change *change, struct status *status)
{
    struct write *first = &change->parts[0];
    if (!take_workspace(first, change->leases, status))
        return STATUS_OUT_OF_MEMORY;
    TRY(table_reserve_position(change->table, change->batch->position.source, status));
    if (change->batch->deleted_count > 0)
        add_deletions(change);
    for (struct write *write = first; write < first + change->part_count; write++) {
        write_find_rows(write);
        TRY(make_room(write, status));
        TRY(make_places(write, status));
    }
    TRY(share_reserve(change->table, change->batch, status));
    return change->batch->workspace ? STATUS_OK : write_intern_attributes(first, status);
}

/* A deletion is how memory is freed, so it must work when there is little. */
static enum status_code prepare(struct table_change *change, struct status *status)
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

enum status_code write_reserve(struct store *store, const struct streams *streams,
                               struct table *table, struct write_batch *batch,
                               uint64_t pending_additions, struct lease *lease,
                               struct status *status)
{
    struct table_change change;
    begin_change(&change,
                 (struct write){.store = store,
                                .streams = streams,
                                .table = table,
                                .batch = batch,
                                .pending_additions = pending_additions},
                 lease);
    if (prepare(&change, status) != STATUS_OK ||
        table->home->reserve_write(table, batch, lease, status) != STATUS_OK)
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
    if (batch->workspace)
        table->home->cancel_write(table, batch);
    if (end_reservation(table, batch))
        intern_sweep_if_due(table, false);
}

static enum status_code end_change(const struct table_change *change, enum status_code code,
                                   struct status *status)
{
    struct table *table = change->table;
    const struct reshaping reshaping = reshaping_for(&change->parts[0]);
    if (!end_reservation(table, change->batch) || code != STATUS_OK)
        return code;
    intern_sweep_if_due(table, compact_is_due(table, 0));
    if (compact_is_due(table, 0))
        gpu_shares_fold(table);
    return compact_if_due(&reshaping, status);
}

/* True if a GPU needs nothing but the rows, and the entries of those that are added at the end. */
static bool is_deferrable(const struct table_change *change)
{
    const struct host_tier *host = &change->table->host;
    const struct write_batch *batch = change->batch;
    if (!batch->rows || change->part_count > 1)
        return false;
    return change->table->cached || (!batch->tags && (change->parts[0].change_count == 0 ||
                                                      (host->sparse && host->deleted_count == 0)));
}

static bool are_large(const struct write *writes, size_t count)
{
    uint64_t bytes = 0;
    for (const struct write *write = writes; write < writes + count; write++)
        bytes += write_batch_ids(write->batch) * OVERLAY_BYTES_AN_ID +
                 (write->batch->rows ? write->batch->count : 0) * write->table->host.format.stride;
    return bytes > OVERLAY_BYTES;
}

static void aim_devices(struct write *write)
{
    for (uint32_t device = 0; device < write->table->residency_count; device++) {
        write->gpu_rows[device] = write->batch->rows;
        write->gpu_places[device] = write->table->cached ? write->batch->ids : write->numbers;
    }
}

static enum status_code begin_overlays(struct table_change *change, bool is_joint,
                                       struct status *status)
{
    struct table *table = change->table;
    TRY(prepare(change, status));
    for (int i = 0; i < change->part_count; i++)
        aim_devices(&change->parts[i]);
    if (change->is_large && (is_joint || !table->whole)) /* Alone, a held table only admits rows. */
        overlay_open(&change->overlay, table, change->batch, change->leases);
    return STATUS_OK;
}

static enum status_code fill_overlays(struct table_change *change, struct status *status)
{
    TRY(gpu_shares_fill(change->table, change->parts[0].streams, change->batch,
                        is_deferrable(change), status));
    if (is_overlaid(change))
        TRY(write_bring_overlay_near(change, status));
    share_fill_overlay(change->table, change->batch);
    return STATUS_OK;
}

/* Whether it is that of a held table, or of its whole. */
static bool is_held(const struct table_change *change)
{
    return change->table->held || change->table->whole;
}

/* Gets the memory and the overlays of the changes that are held, or of the others. */
static enum status_code stage(struct table_change *changes, size_t count, bool held,
                              struct status *status)
{
    for (struct table_change *change = changes; change < changes + count; change++)
        if (is_held(change) == held)
            TRY(begin_overlays(change, count > 1, status));
    for (struct table_change *change = changes; change < changes + count; change++)
        if (is_held(change) == held)
            TRY(fill_overlays(change, status));
    return STATUS_OK;
}

/* Puts them in the order in which their tables are locked, and returns how many they are. The
 * wholes of held tables come last: a miss locks what its lookup reads, and then such a whole. */
static size_t list_changes(const struct write *writes, size_t count, struct lease *leases,
                           struct table_change *changes)
{
    const bool large = are_large(writes, count);
    size_t used = count;
    for (size_t i = 0; i < count; i++) {
        struct write first = writes[i];
        first.table = table_for_lookups(writes[i].table);
        begin_change(&changes[i], first, leases);
        changes[i].is_large = large;
        if (writes[i].table->held) {
            begin_change(&changes[used], writes[i], leases);
            changes[used++].is_large = large;
        }
    }
    return used;
}

/* The writes are sorted by compare_tables(), and `changes` has room for two of each. A home may
 * keep misses waiting from the moment that its write begins, so the other tables are staged before.
 */
static enum status_code apply_reserved(const struct write *writes, size_t count,
                                       struct table_change *changes, struct status *status)
{
    struct store *store = writes->store;
    struct lease leases[DEVICE_LIMIT];
    for (uint32_t i = 0; i < store->device_count; i++)
        leases[i] = (struct lease){.scratch = &store->devices[i].scratch};
    const size_t used = list_changes(writes, count, leases, changes);
    enum status_code code = stage(changes, used, false, status);
    for (size_t i = 0; i < count; i++) {
        const struct write_batch *held =
            writes[i].table->home->begin_write(writes[i].table, writes[i].batch);
        if (held)
            changes[i].batch = changes[i].parts[0].batch = held;
    }
    if (code == STATUS_OK)
        code = stage(changes, used, true, status);
    if (code == STATUS_OK)
        code = write_show(changes, changes + used, status);
    for (uint32_t i = 0; i < store->device_count; i++)
        lease_end(&leases[i]);
    for (size_t i = 0; i < used; i++)
        code = end_change(&changes[i], code, status);
    for (size_t i = 0; i < used; i++)
        write_end_in_home(&changes[i]);
    for (const struct write *write = writes; write < writes + count; write++)
        write->table->home->settle_write(write->table, write->batch);
    return code;
}

enum status_code write_apply(struct store *store, const struct streams *streams,
                             struct table *table, const struct write_batch *batch,
                             struct status *status)
{
    struct lease lease = {.scratch = store->scratch};
    struct write_batch own = *batch;
    struct table_change changes[2];
    enum status_code code =
        own.workspace ? STATUS_OK : table->home->reserve_write(table, &own, &lease, status);
    if (code == STATUS_OK)
        code = apply_reserved(
            &(struct write){.store = store, .streams = streams, .table = table, .batch = &own}, 1,
            changes, status);
    lease_end(&lease);
    return code == STATUS_OK ? code : name_table(table, status);
}

uint64_t write_joint_bytes(size_t count)
{
    return count * (2 * sizeof(struct table_change) + sizeof(struct write));
}

/* The order in which a lookup locks them. */
static int compare_tables(const void *left, const void *right)
{
    const uintptr_t a = (uintptr_t)table_for_lookups(((const struct write *)left)->table);
    const uintptr_t b = (uintptr_t)table_for_lookups(((const struct write *)right)->table);
    return (a > b) - (a < b);
}

enum status_code write_apply_jointly(struct store *store, const struct streams *streams,
                                     const struct pending_write *writes, size_t count, void *room,
                                     struct status *status)
{
    if (count == 1)
        return write_apply(store, streams, writes->table, &writes->batch, status);
    struct table_change *changes = room;
    struct write *sorted = (struct write *)(changes + 2 * count);
    for (size_t i = 0; i < count; i++)
        sorted[i] = (struct write){.store = store,
                                   .streams = streams,
                                   .table = writes[i].table,
                                   .batch = &writes[i].batch};
    qsort(sorted, count, sizeof *sorted, compare_tables);
    return count == 0 ? STATUS_OK : apply_reserved(sorted, count, changes, status);
}

/* Growing may resize a large cache, or move the table there, which waits for its read views. */
static bool grows_slowly(const struct table *table)
{
    const struct host_tier *host = &table->host;
    if (host->capacity > QUICK_ROWS || host->capacity * host->format.stride > QUICK_BYTES)
        return true;
    if (table->cached)
        return table->residencies->cache && table->residencies->cache->shared &&
               table->residencies->cache_rows > QUICK_ROWS;
    return table->may_be_cached && read_view_any_search(table);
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

enum status_code write_trim(struct store *store, const struct streams *streams, struct table *table,
                            struct status *status)
{
    const struct reshaping reshaping = {store, streams, table, .unserved = true};
    if (table->host.sparse && reshape_shrink(&reshaping, false, status) != STATUS_OK)
        return name_table(table, status);
    return STATUS_OK;
}
