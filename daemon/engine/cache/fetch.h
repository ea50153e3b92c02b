/* Reaching the host tier for a batch of misses: finding their rows, and bringing those into the
 * lines reserved for them. For lanes, with the misses' tables locked. */
#ifndef HOTROW_ENGINE_CACHE_FETCH_H
#define HOTROW_ENGINE_CACHE_FETCH_H

#include "daemon/engine/lane.h"

struct fetch {
    struct cache *cache;
    struct table *const *tables; /* that the misses' table numbers stand for */
    const struct miss *misses;   /* like the arrays below, where the host reaches them */
    uint32_t count;
    uint64_t *rows;            /* out: each miss's row number, or ROW_NONE; or NULL, see below */
    _Atomic uint32_t *missing; /* counts, for each table, the misses that have no row */
    /* Called once by fetch_fill(), if given, before it queues anything and after it has set the
     * workers going. */
    enum status_code (*before_fill)(void *context, struct status *status);
    void *context;
};

/* While this many keys are being probed: has the workers ready for their misses. */
void fetch_expect(struct lane *lane, uint32_t keys);

/* For misses of tables [first, end). Where each id of those is its row's number, it sets `rows` to
 * NULL. */
void fetch_find(struct lane *lane, struct fetch *fetch, uint32_t first, uint32_t end);

/* True if kernels had better read so many rows by themselves, which takes no fetch_fill(). */
bool fetch_is_direct(const struct lane *lane, uint32_t misses);

/* Queues the filling of the job's lines. Staging comes from `lease`; without it the fill is only
 * slower. Fails if the stream does. */
enum status_code fetch_fill(struct lane *lane, const struct fetch *fetch,
                            const struct admit_job *job, struct lease *lease,
                            struct status *status);

#endif
