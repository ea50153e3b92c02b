#include "daemon/engine/cache/hold.h"

#include <stdlib.h>

void hold_release(struct lane *lane, const struct hold *hold)
{
    for (uint32_t i = 0; i < hold->part_count; i++) {
        const struct hold_part *part = &hold->parts[i];
        const struct cache *cache = part->member->cache;
        if (!cache || cache->epoch != part->epoch)
            continue;
        const struct unlock_job job = {cache_lines(cache), part->keys, part->locations};
        lane->ops->cache->unlock(lane->stream, &job);
    }
}

void hold_settle(struct lane *lane, struct hold *hold)
{
    for (uint32_t i = 0; hold->part_count > 0 && i < hold->table_count; i++)
        table_count(hold->tables[i], COUNTER_LOCKED, lane->tallies[i].locked);
    free(hold->tables);
    free(hold->parts);
    *hold = (struct hold){0};
}

void hold_end(struct lane *lane, struct hold *hold)
{
    struct status status;
    if (hold->part_count == 0) {
        hold_settle(lane, hold);
        return;
    }
    caches_enter(&lane->store->caches);
    hold_release(lane, hold);
    if (lane->ops->collect(lane->stream, lane->tallies, hold->table_count, &status) != STATUS_OK)
        log_write(LOG_LEVEL_ERROR, "cannot unlock cache lines: %s", status.message);
    hold_settle(lane, hold);
    caches_leave(&lane->store->caches);
}
