/* A table: its host tier, its copies on the GPU, and who may touch them when.
 *
 * A reader holds one of four locks, and sees one version for as long as it does. Lookups take the
 * brief one; prefetches and the steps of a search take the slow one. A writer takes the slow lock
 * first, so while it waits for a slow reader, lookups still pass. Lookups on the CPU route take the
 * host lock, which a writer takes last, and never holds while it waits for the GPU.
 * Heavy lookups and prefetches take the bulk lock, which includes the slow one. A writer waits for
 * them before it asks for any other lock, so that meanwhile it holds back no small reader.
 * A writer that only overwrites rows gives up the brief lock before it changes the host's, so a
 * lookup that has the brief lock calls table_await_host() before it reads those.
 *
 * References keep only the struct alive. A dropped table has lost its rows: check `dropped` after
 * locking. A table that has been replaced takes no more writes, and keeps its rows for store_keep()
 * and its read views. The options, format, generation and atomic fields may be read without a lock.
 */
#ifndef HOTROW_STORE_TABLE_H
#define HOTROW_STORE_TABLE_H

#include "common/base/log.h"
#include "common/formats/reading/labels.h"
#include "daemon/store/device/gpu.h"
#include "daemon/store/host/host_tier.h"
#include "daemon/store/table_info.h"

enum table_lock {
    TABLE_SLOW,
    TABLE_BRIEF,
    TABLE_HOST,
    TABLE_BULK,
    TABLE_LOCK_COUNT,
};

/* Names are the public ones, or those of one session's temporary tables. */
#define OWNER_PUBLIC 0

struct table {
    _Atomic(const char *) name;         /* one of `names` */
    _Atomic(struct table_name *) names; /* all that it has had, since a reader may still use any */
    _Atomic uint64_t owner;
    uint64_t generation;
    _Atomic uint64_t version;
    _Atomic unsigned references;
    _Atomic unsigned keep_count;       /* see store_keep() */
    _Atomic(struct table *) successor; /* a reference, once it has been replaced */
    bool dropped;
    _Atomic bool lacks_rows; /* It was made anew in the place of a remote table that was lost. */
    struct table_options options;
    pthread_rwlock_t locks[TABLE_LOCK_COUNT];
    _Atomic unsigned bulk_readers;
    _Atomic uint64_t bulk_read_ns; /* when the last of them ended; 0 if there was none */
    pthread_rwlock_t view_lock;    /* see read_view.h */
    struct read_view *read_views;
    pthread_mutex_t capturing; /* see capture.h */
    struct capture *captures;
    uint64_t logged_bytes; /* since its checkpoint; the state's */

    struct host_tier host;
    struct labels
        labels; /* empty without words; they last as long as the struct, and need no lock */
    struct optional fallback_id;
    bool has_fallback_row;
    struct gpu_array fallback;

    _Atomic bool cached;
    bool may_be_cached; /* if it outgrows the budget while it is resident */
    /* A resident table's copies of the host tier's arrays. Reach them through table_view(). */
    struct {
        struct gpu_array rows;
        struct gpu_array deleted;
        struct gpu_array tags;
        struct gpu_array index;
    } resident;
    /* A cached table's. The cache, and the link, belong to caches.h. */
    enum policy policy;
    struct cache *cache;
    struct table *next_in_cache;
    struct table **link_in_cache; /* what points at it in that list */
    uint64_t rows_in_cache;       /* that the cache counts for it */
    struct gpu_array slots;       /* empty if its ids are hashed */
    struct gpu_array page_tables; /* the driver's, for its pinned rows */
    uint32_t tag;
    _Atomic unsigned miss_streak; /* lookups in a row that had a miss */

    /* A remote table's; see daemon/remote/replica.h. With `host_rows` its host tier is sparse, even
     * if its ids are dense: then `bounded_ids` is their number. */
    struct replica *replica;
    uint64_t bounded_ids;
    _Atomic uint64_t remote[REMOTE_FIGURE_COUNT];

    _Atomic uint64_t counters[COUNTER_COUNT];
    _Atomic uint64_t shown_rows;
    _Atomic uint64_t shown_host_bytes;
    _Atomic uint64_t shown_gpu_bytes;
    _Atomic uint64_t shown_cache_rows;
    struct log_limit bounds_limit;
};

/* With one reference and no rows. NULL without memory. */
struct table *table_new(const char *name, struct row_format format, bool sparse);
/* A copy of a name that lasts as long as the struct, or NULL. One thread at a time. */
const char *table_keep_name(struct table *table, const char *name);
/* That copy of a name which it has, or has had. Any thread. */
const char *table_name_as(const struct table *table, const char *name);
struct table *table_retain(struct table *table);
void table_release(struct table *table);
/* Releases a table that store_keep() gave. */
void table_let_go(struct table *table);

/* A read-write lock at which a waiting writer holds new readers back. */
void fair_lock_init(pthread_rwlock_t *lock);

void table_read_lock(struct table *table, enum table_lock lock);
void table_read_unlock(struct table *table, enum table_lock lock);
/* True if one holds the bulk lock, or did within a second. A write may then have to wait long. */
bool table_has_bulk_readers(const struct table *table);
/* The slow and the brief lock. Changing the host tier needs the host lock on top. */
void table_write_lock(struct table *table);
void table_write_unlock(struct table *table);
void table_write_unlock_one(struct table *table, enum table_lock lock);
void table_host_lock(struct table *table);
void table_host_unlock(struct table *table);
void table_await_host(struct table *table);

/* Needs a lock. Fails `not_found` if the table has been dropped, and `unavailable` if it lacks
 * rows. */
enum status_code table_check_alive(const struct table *table, struct status *status);
/* Fails `conflict` for another generation. */
enum status_code table_check_generation(const struct table *table, struct optional if_generation,
                                        struct status *status);
enum status_code table_not_found(const char *name, struct status *status);

static inline bool table_is_temporary(const struct table *table)
{
    return table->owner != OWNER_PUBLIC;
}

/* True if its host tier holds only some of the store's rows. */
static inline bool table_is_bounded(const struct table *table)
{
    return table->options.host_rows.given;
}

/* Ids from here on, taken as unsigned, are invalid. It needs no lock. */
static inline uint64_t table_id_count(const struct table *table)
{
    if (!table->host.sparse)
        return table->host.row_count;
    return table->bounded_ids > 0 ? table->bounded_ids : UINT64_MAX;
}

/* The table as kernels see it. Needs a lock, and for a cached table caches_enter() too. A resident
 * table's `rows` and `row_count` cover its row numbers. */
struct table_view table_view(const struct table *table);
/* Its host tier, as the CPU's kernels see it. Needs a lock. */
struct table_view table_host_view(const struct table *table);
/* A resident table's deleted bitmap and tags where kernels reach them, or NULL if it has none. */
const uint32_t *table_resident_deleted(const struct table *table);
const uint64_t *table_resident_tags(const struct table *table);

static inline void table_count(struct table *table, enum counter counter, int64_t amount)
{
    if (amount != 0)
        atomic_fetch_add_explicit(&table->counters[counter], (uint64_t)amount,
                                  memory_order_relaxed);
}

/* Brings the figures that table_describe() shows up to date, after a write. */
void table_show(struct table *table);
void table_describe(const struct table *table, struct table_info *info);

#endif
