/* A backing: where a table's rows live if host memory has only a copy of them, or with `host_rows`
 * a cache. Writes go to the backing, which makes all changes to the table, and the table owns it.
 *
 * A kind of backing is one `struct backing_ops`. It has a thread, which alone changes a table that
 * serves, with the functions at the end of this file and those of inflight.h. The disk's takes no
 * commits, and takes turns in that with its table's writer; see disk/disk_table.h.
 * engine/miss/deferred.c tells the whole way of a miss and of a write. */
#ifndef HOTROW_STORE_BACKING_BACKING_H
#define HOTROW_STORE_BACKING_BACKING_H

#include "daemon/store/backing/host_cache.h"

/* The rows that one request needs of a bounded table. */
struct backing_miss {
    struct table *table;
    struct row_set *set; /* to be filled in; if it takes no rows, they are only admitted */
    bool has_no_local;   /* The caller has looked for each id, under the same hold of the lock. */
    /* On any thread. The status is then `conflict` if the request is to start again. */
    void (*done)(struct backing_miss *miss);
    void *context;

    struct status status;
    uint64_t version; /* of the table when the set was probed */
    struct missing local;
    struct missing missing; /* what was not local */
    uint32_t *spare;        /* room for as many places */
    uint64_t awaited;       /* these three belong to inflight.h */
    void (*answered)(struct backing_miss *miss);
    bool (*is_outdated)(const struct backing_miss *miss, uint32_t place);
};

/* One write. Give it the fields down to `context`. */
struct backing_commit {
    struct table *table;
    struct row_set *basis; /* the ids whose rows the write builds on, or NULL */
    struct optional if_position;
    struct write_batch batch; /* with a basis, set each time that it is handed back unfinished */
    /* On any thread: with the basis read, or else finished. The status is then `conflict` if the
     * write is to start again on the table's successor. */
    void (*hand_back)(struct backing_commit *commit);
    void *context;

    bool finished;
    bool repeated;  /* The backing had had its position, and by now the table has too. */
    bool misplaced; /* The `conflict` is over `if_position`, so the write does not start again. */
    struct status status;
    uint64_t basis_writes; /* how many the backing had taken when the basis was read */
    uint64_t version;      /* of the table that has it */
};

struct backing;

/* Any thread may call these, and they must not block. */
struct backing_ops {
    /* Of a backing, a miss and a commit: each is the start of a larger struct, the rest zeroed. */
    size_t size, miss_size, commit_size;
    uint64_t most_commit_bytes;
    /* Reads the missing rows, and ends with `done`. */
    void (*fetch)(struct backing_miss *miss);
    /* Stores the write, and applies it to the table. After an unfinished `hand_back` it is called
     * again, with the batch computed or with a status that says why it cannot be. */
    void (*commit)(struct backing_commit *commit);
    /* With the table's last reference. It ends with backing_free(). */
    void (*close)(struct backing *backing);
};

/* Fetched rows that wait to enter a full table together, since each admission stops its lookups
 * twice. Zero is an empty one. */
struct admission_queue {
    struct lease lease;
    struct row_set set;
    struct id_map places;
};

struct backing {
    const struct backing_ops *ops;
    struct store *store;
    struct host_cache host_cache;
    _Atomic uint64_t figures[REMOTE_FIGURE_COUNT];

    pthread_mutex_t mutex; /* held during a change */
    _Atomic unsigned freezes;
    _Atomic bool left; /* the table has been dropped */
    /* Its rows were read while writes were being stored, so it may have rows of a write that it has
     * yet to apply, and whose position it lacks. */
    _Atomic bool unsettled;
    /* Of a held table: the version that the latest joint write gives its whole. It is set first. */
    _Atomic uint64_t joint_version;
    _Atomic bool is_cold; /* It has yet to read the rows that it held before the start. */

    /* Its thread's, once the table serves. */
    const struct streams *streams;
    struct id_map in_flight; /* the ids being fetched that have not been written meanwhile */
    struct admission_queue admissions;
    struct log_limit log_limit;
};

/* For a table that is being built, whose capacity is `host_rows` if that is not 0. `id_count` is 0
 * for sparse ids. */
enum status_code backing_attach(struct table *table, struct store *store,
                                const struct backing_ops *ops, uint64_t id_count,
                                uint64_t host_rows, uint64_t absent_ms, struct status *status);
void backing_free(struct backing *backing);

/* Work that needs a backing's thread lies between these two, and no such thread ends meanwhile.
 * Fails `unavailable` once the daemon is stopping. */
enum status_code backing_enter(struct store *store, struct status *status);
void backing_leave(struct store *store);
/* How long a thread that lookups pass through should poll before it sleeps. While rows are being
 * fetched that outlasts a fetch, or each miss would have to wake them all. */
uint64_t backing_spin_limit(const struct store *store);
/* Names the table in a backing's failure. What the daemon is denied is `unavailable` to a client.
 */
enum status_code backing_blame(const char *table, struct status *status);

/* For a set whose ids are listed. Give it `done` and `context`. NULL on failure. */
struct backing_miss *backing_miss_make(struct table *table, struct row_set *set,
                                       struct lease *lease, struct status *status);
/* Copies the local rows, and has the others fetched. The miss's lease, and all that it points to,
 * must last until this has returned and `done` has been called. Needs the slow or the host lock,
 * under which `done` may be called. */
void backing_read(struct backing_miss *miss);

/* Waits a while for the table to be settled. Fails `unavailable` if it is not, and has positions.
 */
enum status_code backing_await_settled(const struct table *table, struct status *status);

/* Waits for a change under way. No more is made until each freeze has been thawed. Any thread. */
void backing_freeze(struct backing *backing);
void backing_thaw(struct backing *backing);
/* Freezes it for good, before its table is dropped. */
void backing_drop(struct backing *backing);

/* The rest is for the thread that changes the table. Each spoils the set that it is given. */

/* Takes the mutex, or fails `busy` while the backing is frozen. */
enum status_code backing_begin_change(struct backing *backing, struct status *status);
/* These ids are being written, so no row that has been fetched for them may be admitted. */
void backing_forget(struct backing *backing, const uint64_t *ids, uint64_t count);
/* With the mutex: applies a write that the backing has taken, or without rows a deletion. */
enum status_code backing_apply(struct table *table, const struct streams *streams,
                               struct row_set *set, bool with_tags, struct source_position position,
                               struct status *status);
/* Takes in rows that have been read. A bounded table keeps the ones that it has, and evicts others
 * to make room. Fails `busy` while the backing is frozen. */
enum status_code backing_admit(struct table *table, const struct streams *streams,
                               struct row_set *set, struct status *status);

/* The same, but unless they are `urgent`, or many, they wait. Those that cannot enter are dropped.
 */
void admission_queue_enter(struct table *table, struct row_set *set, bool urgent);
/* Rows that wait are right only until the next write, so call this before applying one. */
void admission_queue_admit(struct table *table);
void admission_queue_clear(struct admission_queue *admissions);

#endif
