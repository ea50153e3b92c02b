#include "daemon/engine/cache/line_locks.h"

#include <stdlib.h>

#define JOBS_AT_ONCE 32

void line_locks_release(struct lane *lane, const struct line_locks *line_locks)
{
    struct unlock_job jobs[JOBS_AT_ONCE];
    for (uint32_t i = 0; i < line_locks->part_count;) {
        uint32_t count = 0;
        for (; i < line_locks->part_count && count < JOBS_AT_ONCE; i++) {
            const struct line_locks_part *part = &line_locks->parts[i];
            const struct cache *cache = residency_on(part->member, lane->device)->cache;
            if (cache && cache->epoch == part->epoch)
                jobs[count++] =
                    (struct unlock_job){cache_lines(cache), part->keys, part->locations};
        }
        lane->ops->cache->unlock(lane->stream, jobs, count);
    }
}

uint64_t line_locks_count(const struct lane *lane, const struct line_locks *line_locks)
{
    uint64_t conflicts = 0;
    for (uint32_t i = 0; line_locks->part_count > 0 && i < line_locks->table_count; i++) {
        const struct kernel_counters *counters = &lane->counter_sets[i];
        table_count(line_locks->tables[i], COUNTER_LOCKED, counters->locked);
        table_count(line_locks->tables[i], COUNTER_EVICTIONS, counters->evictions);
        table_count(line_locks->tables[i], COUNTER_CONFLICTS, counters->conflicts);
        conflicts += counters->conflicts;
    }
    return conflicts;
}

void line_locks_settle(struct lane *lane, struct line_locks *line_locks)
{
    line_locks_count(lane, line_locks);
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
