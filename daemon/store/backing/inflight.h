/* In-flight fetches: how a backing merges its misses. For its thread.
 *
 * Ids that nobody is fetching yet leave together as one fetch, and each gets an entry in it. A miss
 * of an id that is in flight already becomes a waiter of that fetch. A write of the id takes it out
 * of `in_flight`, so later misses fetch it again, and the older row is not admitted. */
#ifndef HOTROW_STORE_BACKING_INFLIGHT_H
#define HOTROW_STORE_BACKING_INFLIGHT_H

#include "daemon/store/backing/backing.h"

struct inflight_fetch {
    struct table *table; /* a reference */
    struct row_set set;  /* for the backing to fill in; the rows go to inflight_row() */

    struct lease lease;
    struct backing_miss *owner; /* whose `missing` gives the place of each entry */
    bool urgent;                /* a prefetch waits for the admission, or the table has room */
    bool *keeps;                /* for each entry, whether its row is to be admitted */
    struct waiter *waiters;
    uint64_t waiter_count;
    uint64_t waiter_capacity;
    /* Each points to the fetch, and `in_flight` has its address; or is NULL, for an id that is
     * fetched for the owner alone. */
    struct inflight_fetch **entries;
};

/* A row goes straight to the owner's set, if that takes rows. */
static inline uint8_t *inflight_row(const struct inflight_fetch *fetch, uint64_t entry)
{
    const struct backing_miss *owner = fetch->owner;
    return owner->set->stride > 0 ? row_set_row(owner->set, owner->missing.places[entry])
                                  : row_set_row(&fetch->set, entry);
}

/* Begins a wait, and takes the rows that were admitted since the probe. False if none is missing
 * now. `answered` is called once this wait, and those for its rows, have ended. */
bool inflight_begin_wait(struct backing_miss *miss, void (*answered)(struct backing_miss *miss));
/* The same for a miss that must have the rows of the version that it probed. An id that has been
 * written since then is fetched for it alone, and not admitted. */
void inflight_begin_pinned_wait(struct backing_miss *miss,
                                void (*answered)(struct backing_miss *miss),
                                bool (*is_outdated)(const struct backing_miss *miss,
                                                    uint32_t place));
void inflight_end_wait(struct backing_miss *miss);

/* Has the miss wait for its rows. Returns a fetch of those that are not in flight yet, at the start
 * of `size` zeroed bytes; NULL if there are none. A failure is written to the miss. */
struct inflight_fetch *inflight_join(struct backing_miss *miss, size_t size);
/* Enters a new fetch in `in_flight`. The backing may send it first, but must do this before it
 * finishes the fetch, or takes another miss or a write. */
void inflight_enter(struct inflight_fetch *fetch);
/* Hands out the rows, admits those whose stamps are at most `latest`, and frees the fetch. Misses
 * of ids that are still unknown get the `failure`. */
void inflight_finish(struct inflight_fetch *fetch, const struct status *failure, uint64_t latest);

#endif
