/* All caches, and how the shared ones divide what the budget leaves.
 *
 * Tables with the same row width and policy share a cache, so no row is padded. The shared caches
 * take whatever is not otherwise in use, each in proportion to its tables, and give it back when a
 * table needs it.
 *
 * Whoever uses a cache is between caches_enter() and caches_leave(), which keeps sizes fixed, and
 * has its turn at `probing` while the stages that kernels/cache.h names are on a stream. Locks are
 * taken in the order: tables, the budget's mutex, `layout`, `probing`. */
#ifndef HOTROW_STORE_DEVICE_CACHES_H
#define HOTROW_STORE_DEVICE_CACHES_H

#include "daemon/store/device/cache.h"
#include "daemon/store/device/spare.h"

struct caches {
    struct budget *budget;
    struct scratch *scratch;
    struct gpu_views *views;
    pthread_rwlock_t layout;
    pthread_mutex_t probing;
    pthread_mutex_t next_to_probe;
    struct cache *shared;
    LIST_HEAD(, spare) spares;
    uint64_t sharing_tables;
    bool replanned; /* some cache's `planned` has changed since the last rebalancing */
    bool closed;    /* no cache will be used again, so tables leave without clearing up */
    struct log_limit log_limit;
    uint64_t slot_map_bytes;
    uint32_t last_tag;
};

void caches_init(struct caches *caches, struct budget *budget, struct scratch *scratch);
void caches_enter(struct caches *caches);
void caches_leave(struct caches *caches);
/* Returns once all who had entered have left. */
void caches_await_users(struct caches *caches);
/* A thread that is waiting goes before one that has just had its turn. */
void caches_begin_probing(struct caches *caches);
void caches_end_probing(struct caches *caches);

/* The rest need the budget's mutex. */

/* The room that could be made, leaving the shared caches `kept` bytes if they can use as many. */
uint64_t caches_room(const struct caches *caches, uint64_t kept);
/* The same without taking back any spare array. */
uint64_t caches_own_room(const struct caches *caches, uint64_t kept);
/* Whether the shared caches could keep as much, were `bytes` more in use. */
bool caches_could_keep(const struct caches *caches, uint64_t kept, uint64_t bytes);
/* Makes room that caches_own_room() has promised. */
void caches_shrink(struct caches *caches, uint64_t bytes);
/* Takes back spare arrays and shrinks the shared caches until the budget has room, or fails
 * `out_of_memory`. */
enum status_code caches_make_room(struct caches *caches, uint64_t bytes, struct status *status);
/* Notes a cached table's new capacity. */
void caches_recount(struct caches *caches, struct residency *residency);
/* Divides the budget anew, after tables have changed. */
void caches_rebalance(struct caches *caches);

/* Gives a table a cache of its own with `own_lines`, or with 0 a place in a shared one. */
enum status_code caches_attach(struct caches *caches, struct residency *residency,
                               uint64_t own_lines, struct status *status);
void caches_detach(struct caches *caches, struct residency *residency);

#endif
