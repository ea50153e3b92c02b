/* A table: its identity and lifetime, and the parts that have headers of their own.
 *
 * References keep only the struct alive. A dropped table has lost its rows: check `dropped` after
 * locking. A table that has been replaced takes no more writes, and keeps its rows for store_keep()
 * and its read views. The options, format, generation and atomic fields may be read without a lock.
 */
#ifndef HOTROW_STORE_TABLE_H
#define HOTROW_STORE_TABLE_H

#include "common/base/log.h"
#include "common/formats/reading/labels.h"
#include "daemon/store/device/residency.h"
#include "daemon/store/host/host_tier.h"
#include "daemon/store/row_home.h"
#include "daemon/store/table_info.h"
#include "daemon/store/table_locks.h"
#include "daemon/store/table_positions.h"
#include "daemon/store/write/table_clock.h"

/* Names are the public ones, or those of one session's temporary tables. */
#define OWNER_PUBLIC 0

/* All of it may be read without a lock. table_show() sets the sizes. */
struct table_stats {
    _Atomic uint64_t counters[COUNTER_COUNT];
    _Atomic uint64_t rows;
    _Atomic uint64_t host_bytes;
    _Atomic uint64_t written_rows;
    _Atomic uint64_t written_ns;    /* by the coarse clock: its last write, or else its making */
    _Atomic time_t checkpoint_time; /* 0 without one */
    struct log_limit bounds_limit;  /* on warnings of ids that are out of bounds */
};

/* See expiry.h. The clock does not change once the table serves; the rest is its writer's. */
struct table_expiry {
    struct table_clock clock;
    int64_t stored_ahead;   /* table_clock_ahead(), as the state has it */
    uint64_t floor;         /* The rows that were written up to this time have gone. */
    uint64_t gone;          /* so many of them since the last write */
    uint64_t enforced_ns;   /* the uptime at which it was last looked at */
    bool owed;              /* a write */
    _Atomic bool passed_on; /* to the lane that sweeps what takes long */
};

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

    struct table_locks locks;
    const struct table_overlay *overlay; /* during a large write; see overlay.h */
    _Atomic bool in_joint_write;         /* It counts as the store's `bulk_table`. */
    /* These three belong to read_view.h. */
    pthread_mutex_t snapshot_mutex;
    uint64_t snapshots_begun; /* rises under that and the slow lock */
    struct read_view *snapshot_views;
    _Atomic uint64_t logged_bytes; /* since its checkpoint; the state's */

    const struct row_home *home;
    struct disk_table *disk; /* what `disk_home` knows of it, and nobody else */
    struct host_tier host;
    struct schema *schema; /* the host tier's, unless that is empty */
    struct labels labels;  /* empty without words; they last as long as the struct, unlocked */
    struct residency *residencies; /* one for each device, by its number */
    uint32_t residency_count;
    _Atomic bool cached; /* on every device, or on none */
    bool may_be_cached;  /* if it outgrows a budget while it is resident */
    struct table_expiry expiry;
    struct table_positions positions;

    /* NULL unless its rows live elsewhere; see backing.h. With `host_rows` its host tier is sparse,
     * even if its ids are dense: then `bounded_ids` is their number. */
    struct backing *backing;
    uint64_t bounded_ids;

    /* If its rows are not at hand, lookups read a bounded table, which holds some. That is a part
     * of the whole, whose references, generation, shown version and counters it goes by. */
    struct table *held;
    struct table *whole;

    _Atomic(struct share *) share; /* once it has been attached; see attach/share.h */

    struct table_stats stats;
};

/* With one reference and no rows. NULL without memory. */
struct table *table_new(struct device *devices, uint32_t device_count, const char *name,
                        struct row_format format, bool sparse);
/* Gives a new table a copy of these attributes, and that of its keys if they are strings. */
enum status_code table_declare(struct table *table, const struct schema *schema,
                               struct status *status);
/* A copy of a name that lasts as long as the struct, or NULL. One thread at a time. */
const char *table_keep_name(struct table *table, const char *name);
/* That copy of a name which it has, or has had. Any thread. */
const char *table_name_as(const struct table *table, const char *name);
struct table *table_retain(struct table *table);
void table_release(struct table *table);
/* Releases a table that store_keep() gave. */
void table_let_go(struct table *table);

/* Needs a lock. Fails `not_found` if the table has been dropped, and `unavailable` if it lacks
 * rows. */
enum status_code table_check_alive(const struct table *table, struct status *status);
/* Fails `conflict` for another generation. */
enum status_code table_check_generation(const struct table *table, struct optional if_generation,
                                        struct status *status);
enum status_code table_not_found(const char *name, struct status *status);

static inline const struct residency *residencies_end(const struct table *table)
{
    return table->residencies + table->residency_count;
}

struct residency *residency_on(const struct table *table, const struct device *device);

static inline bool table_is_temporary(const struct table *table)
{
    return table->owner != OWNER_PUBLIC;
}

/* True if host_tier_row() gives them. Otherwise its home reads them; see row_home.h. */
static inline bool table_has_rows_at_hand(const struct table *table)
{
    return !table->home->reading;
}

/* True if its host tier holds only some of its backing's rows. */
static inline bool table_is_bounded(const struct table *table)
{
    return table->options.host_rows.given && table_has_rows_at_hand(table);
}

/* The table that lookups read in place of this one, and the way back. */
static inline struct table *table_for_lookups(const struct table *table)
{
    return table->held ? table->held : (struct table *)table;
}

static inline struct table *table_whole(const struct table *table)
{
    return table->whole ? table->whole : (struct table *)table;
}

/* Ids from here on, taken as unsigned, are invalid. It needs no lock. */
static inline uint64_t table_id_count(const struct table *table)
{
    if (!table->host.sparse)
        return table->host.row_count;
    return table->bounded_ids > 0 ? table->bounded_ids : UINT64_MAX;
}

/* Its host tier, as the CPU's kernels see it. Needs a lock. */
struct table_view table_host_view(const struct table *table);

static inline void table_count(struct table *table, enum counter counter, int64_t amount)
{
    if (amount != 0)
        atomic_fetch_add_explicit(&table_whole(table)->stats.counters[counter], (uint64_t)amount,
                                  memory_order_relaxed);
}

/* For the metrics: a write of so many ids has been applied. */
void table_note_write(struct table *table, uint64_t ids);
/* Brings the figures that table_describe() shows up to date, after a write. */
void table_show(struct table *table);
/* With what its home takes now, which also changes between writes. It needs no lock. */
uint64_t table_host_bytes(const struct table *table);
void table_describe(const struct table *table, struct table_info *info);

#endif
