#include "common/base/id_map.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/secret.h"

static uint64_t secret;

static void choose_secret(void)
{
    secret = mix_u64(secret_seed());
}

uint64_t id_map_secret(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose_secret);
    return secret;
}

uint64_t id_map_size_for(uint64_t ids)
{
    uint64_t size = 16;
    while (size < 2 * ids)
        size *= 2;
    return size;
}

struct id_map id_map_over(void *entries, uint64_t size)
{
    return (struct id_map){entries, size - 1, 0, id_map_secret()};
}

enum status_code id_map_reserve(struct id_map *map, uint64_t more, struct status *status)
{
    const uint64_t old_size = map->entries ? map->mask + 1 : 0;
    const uint64_t size = id_map_size_for(map->count + more);
    if (size <= old_size)
        return STATUS_OK;
    struct id_map grown = id_map_over(calloc(size, sizeof *grown.entries), size);
    if (!grown.entries)
        return status_fail(status, STATUS_OUT_OF_MEMORY,
                           "cannot allocate a list of %" PRIu64 " ids", map->count + more);
    for (uint64_t at = 0; at < old_size; at++)
        if (map->entries[at].value != 0)
            id_map_add(&grown, map->entries[at].id, map->entries[at].value);
    free(map->entries);
    *map = grown;
    return STATUS_OK;
}

void id_map_free(struct id_map *map)
{
    free(map->entries);
    *map = (struct id_map){0};
}

void id_map_clear(struct id_map *map)
{
    if (map->entries)
        memset(map->entries, 0, (map->mask + 1) * sizeof *map->entries);
    map->count = 0;
}

/* Later entries move up into the hole, unless that would put them before their home. */
void id_map_remove(struct id_map *map, uint64_t id)
{
    if (map->count == 0)
        return;
    struct id_map_entry *entries = map->entries;
    uint64_t hole = (uint64_t)(id_map_seek(map, id) - entries);
    if (entries[hole].value == 0)
        return;
    for (uint64_t at = (hole + 1) & map->mask; entries[at].value != 0; at = (at + 1) & map->mask) {
        if (((at - id_map_home(map, entries[at].id)) & map->mask) >= ((at - hole) & map->mask)) {
            entries[hole] = entries[at];
            hole = at;
        }
    }
    entries[hole].value = 0;
    map->count--;
}
