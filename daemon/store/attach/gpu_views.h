/* All the views on one GPU, and what its caches and its other readers owe them. gpu_share.c tells
 * the whole sequence. Whatever waits for clients does so as attachments.h says. */
#ifndef HOTROW_STORE_ATTACH_GPU_VIEWS_H
#define HOTROW_STORE_ATTACH_GPU_VIEWS_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "kernels/backend.h"

struct cache;
struct device;
struct store;
struct table;

struct gpu_views {
    struct store *store; /* which sets this itself */
    struct device *device;
    pthread_rwlock_t lock; /* guards `all`. Changing it needs the attachments' `lists` too. */
    LIST_HEAD(, gpu_view) all;
    _Atomic uint64_t count;
    _Atomic bool some_left;
    _Atomic uint64_t cache_epoch;    /* changes under the budget's mutex */
    _Atomic uint64_t followed_epoch; /* the last that all shares are known to have */
    uint64_t next_round_ns;          /* of admissions; the views lane's own */

    pthread_mutex_t
        folding; /* guards the rest. Changing the list needs the attachments' `mutex`. */
    LIST_HEAD(, gpu_share) shares;
    struct stream *stream;
    uint64_t unfolded_ns; /* since when some write has been deferred, or 0 */
};

void gpu_views_init(struct gpu_views *views, struct device *device);
/* Once its views and its tables have gone. */
void gpu_views_close(struct gpu_views *views);

/* ---- For those who change a cache. They may hold any lock but the attachments' `lists`. ---- */

/* With the caches' `layout`. If this is true, lines that have been freed may be filled only after
 * gpu_views_await(), which returns once the gathers that are under way have ended. */
bool gpu_views_read(const struct gpu_views *views, const struct cache *cache);
void gpu_views_await(struct gpu_views *views);
/* With the budget's mutex, before a cache is resized or freed. Views then do without the shared
 * caches until they have been told of them again. */
void gpu_views_withdraw(struct gpu_views *views, struct cache *cache);

/* ---- For those who use the GPU's copies of a table. ---- */

/* Folds every deferred write on this GPU. The caller holds none of the caches' locks. */
void gpu_views_fold(struct gpu_views *views);

/* ---- For the one thread that looks after this GPU's views, and holds no lock. ---- */

/* Does what is due. Returns when to call it next, or 0 if only once a view has opened. */
uint64_t gpu_views_tend(struct gpu_views *views);

/* Ids that views have missed in a table's cache, with repeats. They may be anything. */
struct missed_ids {
    struct table *table; /* a reference */
    uint64_t *ids;
    uint32_t count;
};

struct missed {
    uint64_t *ids;
    uint32_t id_room;
    uint32_t id_count;
    struct missed_ids *lists;
    uint32_t list_room;
    uint32_t list_count;
};

bool gpu_views_have_missed(struct gpu_views *views);
/* Empties their rings into `missed`, as far as that has room. */
void gpu_views_take_misses(struct gpu_views *views, struct missed *missed);

#endif
