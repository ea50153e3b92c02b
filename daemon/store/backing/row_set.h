/* Rows on their way between a backing and a table: distinct ids, each with what is known of it.
 * The arrays lie in pinned memory, from a lease. One thread at a time. */
#ifndef HOTROW_STORE_BACKING_ROW_SET_H
#define HOTROW_STORE_BACKING_ROW_SET_H

#include <string.h>

#include "common/base/id_map.h"
#include "daemon/store/write/write.h"

enum row_state {
    ROW_UNKNOWN,
    ROW_PRESENT,
    ROW_ABSENT,
    ROW_UNWRITTEN, /* for the backing's own use, while it reads */
};

struct row_set {
    uint64_t count;
    uint32_t stride; /* 0 for a set without rows */
    uint64_t *ids;
    uint64_t *tags;
    uint64_t *stamps; /* of each one's latest write, in the backing's order */
    uint8_t *states;
    uint8_t *rows;
};

/* Some places of a set. The thread that has the list may work on those while another has the rest.
 */
struct missing {
    uint32_t *places;
    uint64_t count;
};

/* Empty, with room for `capacity` ids. */
enum status_code row_set_open(struct row_set *set, uint64_t capacity, uint32_t stride,
                              struct lease *lease, struct status *status);

static inline uint8_t *row_set_row(const struct row_set *set, uint64_t place)
{
    return set->rows + place * set->stride;
}

/* Adds an unknown id, and returns its place. */
static inline uint64_t row_set_add(struct row_set *set, uint64_t id)
{
    set->ids[set->count] = id;
    set->states[set->count] = ROW_UNKNOWN;
    return set->count++;
}

/* The same unless it is in `places`, a map with room that has each place plus 1. */
static inline uint64_t row_set_add_once(struct row_set *set, struct id_map *places, uint64_t id)
{
    const uint64_t place = id_map_add(places, id, set->count + 1) - 1;
    return place == set->count ? row_set_add(set, id) : place;
}

/* `row` is NULL for an absent one, whose place then holds zeros. */
static inline void row_set_put(struct row_set *set, uint64_t place, const void *row, uint64_t tags)
{
    set->states[place] = row ? ROW_PRESENT : ROW_ABSENT;
    set->tags[place] = tags;
    if (row)
        memmove(row_set_row(set, place), row, set->stride);
    else
        memset(row_set_row(set, place), 0, set->stride);
}

/* Keeps the ids that `keeps` picks, in their order. */
void row_set_filter(struct row_set *set,
                    bool (*keeps)(void *context, const struct row_set *set, uint64_t place),
                    void *context);

/* Opens a set without rows, of the ids that are absent. */
enum status_code row_set_list_absent(const struct row_set *set, struct lease *lease,
                                     struct row_set *absent, struct status *status);

/* As a write: of its rows if it has any, and else a deletion. */
static inline struct write_batch row_set_batch(const struct row_set *set, bool with_tags)
{
    return (struct write_batch){.ids = set->ids,
                                .count = set->count,
                                .rows = set->stride ? set->rows : NULL,
                                .tags = with_tags ? set->tags : NULL};
}

#endif
