#include "daemon/engine/cache/warm.h"

#include "daemon/engine/cache/pipeline.h"

/* A batch keeps PCIe, and perhaps the caches, from lookups for some microseconds at a time. */
#define BATCH_IDS 1024
#define BATCH_BYTES (256 << 10)

static enum status_code fetch(struct lane *lane, struct table *table, const uint64_t *ids,
                              uint32_t count, struct status *status)
{
    struct lease lease = {.scratch = lane->scratch};
    const struct residency *residency = residency_on(table, lane->device);
    struct feature feature = {.table = table, .gather.ids = {ids, count, sizeof *ids}};
    struct pipeline pipeline = {.lane = lane,
                                .keep = &lease,
                                .prefetch = true,
                                .is_unasked = true,
                                .alone = table->version == 0 && !residency->cache->shared};
    caches_enter(&lane->device->caches);
    feature.gather.table = residency_view(residency);
    const enum status_code code = pipeline_run(&pipeline, &(struct feature *){&feature}, 1, status);
    caches_leave(&lane->device->caches);
    line_locks_end(lane, &pipeline.line_locks);
    lease_end(&lease);
    return code;
}

/* Takes a batch from the front of the list. Needs the slow lock. */
static uint32_t take_batch(const struct host_tier *host, struct hot_ids *hot, uint64_t *batch)
{
    const uint64_t taken =
        min_u64(hot->count, min_u64(BATCH_IDS, divide_up(BATCH_BYTES, host->format.stride)));
    uint32_t count = 0;
    for (uint64_t i = 0; i < taken; i++)
        if (host_tier_find(host, hot->ids[i]) != ROW_NONE)
            batch[count++] = hot->ids[i];
    *hot = (struct hot_ids){hot->ids + taken, hot->count - taken};
    return count;
}

static enum status_code fetch_all(struct lane *lane, struct table *table, struct hot_ids hot,
                                  struct status *status)
{
    hot.count = min_u64(hot.count, residency_on(table, lane->device)->cache_rows);
    if (hot.count == 0)
        return STATUS_OK;
    struct lease lease = {.scratch = lane->scratch};
    uint64_t *batch = lease_take(&lease, MEMORY_PINNED, BATCH_IDS * sizeof *batch, status);
    if (!batch)
        return status->code;
    enum status_code code = STATUS_OK;
    while (code == STATUS_OK && hot.count > 0 && !lane->store->closing) {
        table_read_lock(table, TABLE_SLOW);
        if (table->dropped)
            hot.count = 0;
        const uint32_t count = take_batch(&table->host, &hot, batch);
        if (count > 0)
            code = fetch(lane, table, batch, count, status);
        table_read_unlock(table, TABLE_SLOW);
    }
    lease_end(&lease);
    return code;
}

static void log_failure(const struct table *table, const struct status *status)
{
    log_write(LOG_LEVEL_WARNING, "table \"%s\": cannot warm its cache: %s", table->name,
              status->message);
}

void warm_cache(struct lane *lane, const struct residency *residency, struct hot_ids hot)
{
    struct status status;
    lane_turn_to(lane, residency->device->number);
    if (fetch_all(lane, residency->table, hot, &status) != STATUS_OK)
        log_failure(residency->table, &status);
    lane_turn_to(lane, 0);
}

struct hot_ids warm_list(struct lane *lane, struct table *old, const struct residency *residency)
{
    struct hot_ids hot;
    struct status status;
    if (hot_list(residency_on(table_for_lookups(old), residency->device),
                 stream_for(&lane->streams, residency), residency->cache_rows, &hot,
                 &status) != STATUS_OK)
        log_failure(residency->table, &status);
    return hot;
}
