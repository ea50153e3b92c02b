/* A hash map from an id to a number, which is not 0.
 * One thread may change it while no other reads it. Zero is an empty one. */
#ifndef HOTROW_BASE_ID_MAP_H
#define HOTROW_BASE_ID_MAP_H

#include "common/base/portable.h"
#include "common/base/status.h"

struct id_map_entry {
    uint64_t id;
    uint64_t value; /* 0 in a free entry */
};

struct id_map {
    struct id_map_entry *entries;
    uint64_t mask;
    uint64_t count;
    uint64_t seed;
};

/* A seed that no client knows. Any thread. */
uint64_t id_map_secret(void);

/* Makes room for this many more ids. */
enum status_code id_map_reserve(struct id_map *map, uint64_t more, struct status *status);
void id_map_free(struct id_map *map);
/* Keeps the room. */
void id_map_clear(struct id_map *map);

/* A map that is never reserved or freed: the entries that it needs for this many ids, and one in
 * the caller's memory for that many entries. Clear it before its first use. */
uint64_t id_map_size_for(uint64_t ids);
struct id_map id_map_over(void *entries, uint64_t size);

static inline uint64_t id_map_home(const struct id_map *map, uint64_t id)
{
    return mix_u64(id ^ map->seed) & map->mask;
}

static inline void id_map_prefetch(const struct id_map *map, uint64_t id)
{
    if (map->entries)
        __builtin_prefetch(&map->entries[id_map_home(map, id)], 1);
}

/* The entry that has the id, or the free one where it belongs. The map must have had room made. */
static inline struct id_map_entry *id_map_seek(const struct id_map *map, uint64_t id)
{
    uint64_t at = id_map_home(map, id);
    while (map->entries[at].value != 0 && map->entries[at].id != id)
        at = (at + 1) & map->mask;
    return &map->entries[at];
}

/* 0 if the id is not there. */
static inline uint64_t id_map_get(const struct id_map *map, uint64_t id)
{
    return map->count > 0 ? id_map_seek(map, id)->value : 0;
}

/* Returns the id's value, which is `value` if it had none. There must be room. */
static inline uint64_t id_map_add(struct id_map *map, uint64_t id, uint64_t value)
{
    struct id_map_entry *entry = id_map_seek(map, id);
    if (entry->value == 0) {
        *entry = (struct id_map_entry){id, value};
        map->count++;
    }
    return entry->value;
}

/* Adds 1 to the id's value, or makes that 1, and returns it. There must be room. */
static inline uint64_t id_map_increment(struct id_map *map, uint64_t id)
{
    struct id_map_entry *entry = id_map_seek(map, id);
    map->count += entry->value == 0;
    entry->id = id;
    return ++entry->value;
}

/* The id need not be there. */
void id_map_remove(struct id_map *map, uint64_t id);

#endif
