#include "daemon/engine/cache/line_locks.h"

#include <stdlib.h>

void line_locks_release(struct lane *lane, const struct line_locks *line_locks)
{
    for (uint32_t i = 0; i < line_locks->part_count; i++) {
        const struct line_locks_part *part = &line_locks->parts[i];
        const struct cache *cache = residency_on(part->member, lane->device)->cache;
        if (!cache || cache->epoch != part->epoch)
            continue;
        const struct unlock_job job = {cache_lines(cache), part->keys, part->locations};
        lane->ops->cache->unlock(lane->stream, &job);
    }
}

void line_locks_settle(struct lane *lane, struct line_locks *line_locks)
{
    for (uint32_t i = 0; line_locks->part_count > 0 && i < line_locks->table_count; i++)
        table_count(line_locks->tables[i], COUNTER_LOCKED, lane->counter_sets[i].locked);
    free(line_locks->tables);
    free(line_locks->parts);
    *line_locks = (struct line_locks){0};
}

void line_locks_end(struct lane *lane, struct line_locks *line_locks)
{
    struct status status;
    if (line_locks->part_count == 0) {
        line_locks_settle(lane, line_locks);
        return;
    }
    caches_enter(&lane->device->caches);
    line_locks_release(lane, line_locks);
    if (lane->ops->collect(lane->stream, lane->counter_sets, line_locks->table_count, &status) !=
        STATUS_OK)
        log_write(LOG_LEVEL_ERROR, "cannot unlock cache lines: %s", status.message);
    line_locks_settle(lane, line_locks);
    caches_leave(&lane->device->caches);
}
