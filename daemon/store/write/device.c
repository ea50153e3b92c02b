/* What a batch changes in the devices' copies. Each has the same arrays, so the first stands for
 * all where that is asked. They are patched side by side, from the same pinned memory.
 * One on which the write is deferred is left alone. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/store/attach/gpu_share.h"
#include "daemon/store/device/cache_steps.h"
#include "daemon/store/device/placement.h"
#include "daemon/store/write/change.h"

/* A lookup gets its turn between two launches. Each takes 10 to 40 us, by where its rows lie. */
#define LAUNCH_BYTES (UINT64_C(1) << 20)
#define NEAR_LAUNCH_BYTES (UINT64_C(8) << 20)
#define LOCKED_ITEMS 16384 /* of an index or a bitmap, likewise */
#define PAUSE_US 50        /* between two such steps, for the lookups that have waited */

static uint64_t rows_a_launch(const struct write *write, uint32_t device)
{
    const bool is_near = write->gpu_rows[device] != write->batch->rows;
    return divide_up(is_near ? NEAR_LAUNCH_BYTES : LAUNCH_BYTES, write->table->host.format.stride);
}

/* Under an overlay, for a change that lookups would see. */
static void begin_exclusion(const struct write *write)
{
    if (write->table->overlay)
        table_write_lock_brief(write->table);
}

static void end_exclusion(const struct write *write)
{
    if (write->table->overlay)
        table_write_unlock_one(write->table, TABLE_BRIEF);
}

static void scatter(const struct write *write, int array, const uint64_t *places, const void *from,
                    uint64_t count, uint32_t stride)
{
    const struct table *table = write->table;
    for (struct residency *each = table->residencies; each < residencies_end(table); each++)
        if (!gpu_share_defers(each))
            gpu_array_scatter(each->device->backend, stream_for(write->streams, each),
                              &each->resident[array], places, from, count, stride);
}

/* For the arrays in which lookups find the other ids too. Under an overlay they wait for a step at
 * a time. */
static enum status_code scatter_exclusively(const struct write *write, int array,
                                            const uint64_t *places, const void *from,
                                            uint64_t count, uint32_t stride, struct status *status)
{
    if (!write->table->overlay) {
        scatter(write, array, places, from, count, stride);
        return STATUS_OK;
    }
    TRY(streams_wait(write->streams, status));
    for (uint64_t first = 0; first < count; first += LOCKED_ITEMS) {
        if (first > 0)
            usleep(PAUSE_US);
        begin_exclusion(write);
        scatter(write, array, places + first, (const uint8_t *)from + first * stride,
                min_u64(LOCKED_ITEMS, count - first), stride);
        const enum status_code code = streams_wait(write->streams, status);
        end_exclusion(write);
        TRY(code);
    }
    return STATUS_OK;
}

static void clear_resident(const struct write *write, uint64_t *rows)
{
    const struct table *table = write->table;
    uint64_t *zeros = memset(rows + write->change_count, 0, write->change_count * sizeof *zeros);
    for (uint64_t change = 0; change < write->change_count; change++)
        rows[change] = write->numbers[write->changes[change]];
    for (struct residency *each = table->residencies; each < residencies_end(table); each++)
        residency_clear_rows(each, stream_for(write->streams, each), rows, zeros,
                             write->change_count);
}

/* Copies the words of the deleted bitmap that hold the changed rows. */
static enum status_code patch_deleted(const struct write *write, uint64_t *places,
                                      struct status *status)
{
    const struct gpu_array *to = &write->table->residencies->resident[COLUMN_DELETED];
    const uint32_t *from = host_tier_deleted(&write->table->host);
    if (!to->data || !from)
        return STATUS_OK;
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
    return scatter_exclusively(write, COLUMN_DELETED, places, words, count, sizeof *words, status);
}

static enum status_code patch_index(const struct write *write, struct status *status)
{
    struct table *table = write->table;
    const struct host_index *index = &table->host.index;
    if (index->shuffle_count > 0) {
        gpu_shares_fold(table);
        begin_exclusion(write);
        placement_sync_index(table, write->streams);
        const enum status_code code = streams_wait(write->streams, status);
        end_exclusion(write);
        TRY(code);
    }
    for (uint64_t change = 0; change < write->change_count; change++)
        write->staged[change] = index->view.entries[write->entries[change]];
    return scatter_exclusively(write, RESIDENT_INDEX, write->entries, write->staged,
                               write->change_count, sizeof *write->staged, status);
}

void write_start_on_gpu(const struct write *write)
{
    const struct write_batch *batch = write->batch;
    const struct table *table = write->table;
    if (!batch->rows || !table->residencies->resident[COLUMN_ROWS].data)
        return;
    const uint32_t stride = table->host.format.stride;
    for (uint32_t i = 0; i < table->residency_count; i++) {
        const uint64_t most = rows_a_launch(write, i);
        if (gpu_share_defers(&table->residencies[i]))
            continue;
        for (uint64_t first = 0; first < batch->count; first += most)
            gpu_array_scatter(write->store->devices[i].backend, write->streams->on[i],
                              &table->residencies[i].resident[COLUMN_ROWS],
                              write->gpu_places[i] + first, write->gpu_rows[i] + first * stride,
                              min_u64(most, batch->count - first), stride);
    }
}

static enum status_code change_resident(const struct write *write, struct status *status)
{
    const struct write_batch *batch = write->batch;
    struct table *table = write->table;
    const struct host_tier *host = &table->host;
    if (table->residencies->resident[COLUMN_ROWS].unbacked)
        return STATUS_OK;
    for (int column = COLUMN_ROWS + 1; column < VALUE_COLUMNS; column++)
        if (column_traits[column].resident && values_of(batch, column))
            scatter(write, column, write->numbers, values_of(batch, column), batch->count,
                    column_width(host->format, column));
    if (!batch->rows && residency_needs_clearing(table->residencies))
        clear_resident(write, (uint64_t *)(write->staged + batch->count));
    TRY(patch_deleted(write, (uint64_t *)(write->staged + 2 * batch->count), status));
    return host->sparse ? patch_index(write, status) : STATUS_OK;
}

/* The version rises even if one device fails, so the others are still patched. */
static enum status_code patch_caches(const struct write *write, struct status *status)
{
    enum status_code code = STATUS_OK;
    for (uint32_t i = 0; i < write->table->residency_count; i++) {
        const struct residency *residency = &write->table->residencies[i];
        struct status failure;
        if (!gpu_share_defers(residency) &&
            cache_patch(&write->store->devices[i].caches, write->streams->on[i], residency,
                        write->gpu_places[i], write->gpu_rows[i], write->batch->count,
                        rows_a_launch(write, i), &failure) != STATUS_OK &&
            code == STATUS_OK)
            code = (*status = failure).code;
    }
    return code;
}

/* A resident table's new entries have been staged. */
static void defer(const struct write *write)
{
    const struct table *table = write->table;
    const struct deferral deferral = {table->cached ? write->batch->ids : write->numbers,
                                      write->entries, write->staged,
                                      table->cached ? 0 : write->change_count};
    for (struct residency *each = table->residencies; each < residencies_end(table); each++)
        if (gpu_share_defers(each)) {
            begin_exclusion(write);
            gpu_share_defer(each, &deferral);
            end_exclusion(write);
        }
    /* A narrow copy is about to be made from these rows. */
    for (struct residency *each = table->residencies; each < residencies_end(table); each++)
        if (each->search_copy.bits != 0)
            gpu_shares_fold(table);
}

enum status_code write_finish_on_gpu(const struct write *write, struct status *status)
{
    enum status_code code = STATUS_OK;
    if (!write->table->cached)
        code = change_resident(write, status);
    else if (write->table->residencies->cache) /* One that has a held table has none. */
        code = patch_caches(write, status);
    const enum status_code waited = streams_wait(write->streams, status);
    defer(write);
    return waited != STATUS_OK ? waited : code;
}

static const void *bring_to_gpu(const struct write *write, uint32_t device, const void *items,
                                uint32_t stride, struct lease *lease)
{
    const uint64_t count = write->batch->count;
    struct status ignored;
    if (gpu_share_defers(&write->table->residencies[device]))
        return items;
    const struct gpu_array to = {.data = lease_take(lease, MEMORY_DEVICE, count * stride, &ignored),
                                 .bytes = count * stride};
    if (!to.data)
        return items;
    gpu_array_scatter(write->store->devices[device].backend, write->streams->on[device], &to, NULL,
                      items, count, stride);
    return to.data;
}

/* A prefetch instruction may be dropped; a load is not. */
static void touch(const volatile uint8_t *row, uint32_t stride)
{
    for (uint32_t at = 0; at < stride; at += 64)
        (void)row[at];
    (void)row[stride - 1];
}

enum status_code write_bring_near(struct write *write, struct lease *leases, struct status *status)
{
    const struct write_batch *batch = write->batch;
    const struct host_tier *host = &write->table->host;
    const uint32_t stride = host->format.stride;
    const uint32_t gpus =
        write->store->backend->shares_host_memory ? 0 : write->store->device_count;
    for (uint32_t i = 0; i < gpus; i++)
        write->gpu_rows[i] = bring_to_gpu(write, i, write->gpu_rows[i], stride, &leases[i]);
    for (uint64_t i = 0; i < batch->count; i++) {
        touch(batch->rows + i * stride, stride);
        touch(host_tier_row(host, write->numbers[i]), stride);
    }
    for (uint32_t i = 0; i < gpus; i++)
        write->gpu_places[i] =
            bring_to_gpu(write, i, write->gpu_places[i], sizeof(uint64_t), &leases[i]);
    return streams_wait(write->streams, status);
}

/* The table then gets its rows from the overlay's copy. */
enum status_code write_bring_overlay_near(struct table_change *change, struct status *status)
{
    struct write *write = &change->parts[0];
    struct table_overlay *overlay = &change->overlay;
    const uint64_t *host_places = write->gpu_places[0];
    const uint64_t bytes = write->batch->count * sizeof *host_places;
    void *places[DEVICE_LIMIT] = {0};
    TRY(overlay_upload(overlay, change->table, write->streams, change->leases, status));
    for (uint32_t i = 0; i < change->table->residency_count; i++) {
        if (!overlay->rows[i])
            continue;
        write->gpu_rows[i] = overlay->rows[i];
        if ((places[i] = lease_take_if_spare(&change->leases[i], bytes)))
            write->gpu_places[i] = places[i];
    }
    return streams_upload(write->streams, places, host_places, bytes, status);
}
