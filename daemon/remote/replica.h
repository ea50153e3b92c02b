/* A replica ties a table to one generation in Redis, and makes all changes to the table, which owns
 * it. A resync makes a new table with a new replica.
 *
 * The table is Redis's state at the replica's position, or with `host_rows` a part of that. The
 * thread that builds it makes the first changes, and the remote thread all later ones, until the
 * replica is frozen. */
#ifndef HOTROW_REMOTE_REPLICA_H
#define HOTROW_REMOTE_REPLICA_H

#include "daemon/remote/audit.h"
#include "daemon/remote/fetch/admission_queue.h"
#include "daemon/remote/journal/entry.h"
#include "daemon/remote/task.h"
#include "daemon/store/backing/host_cache.h"

/* What the remote thread keeps for following a replica; see follow.h. */
struct follower {
    struct remote *remote;
    struct remote_task start;
    struct replica *next;
    struct redis_command *reading; /* or NULL */
    bool polling;
    bool removed; /* Redis has no table of this name, or has lost this generation */
    bool bereft;  /* Redis has lost rows, and that has been logged */
    bool auditing;
    bool doubts; /* the verdict */
    struct audit audit;
    uint64_t audit_ns; /* not before */
    bool troubled;
    unsigned claims; /* claims and pushes under way */
    bool claims_more;
    bool swap_awaited; /* since the last tick */
    uint64_t poll_ns;
    uint64_t behind_since_ns; /* 0 while nothing is known to be left to apply */
    uint64_t awaited_number;  /* which ends that */
    uint64_t logged;          /* the log's count at the last poll */
    const char *stale;        /* why it can follow no further, or NULL */
    struct log_limit log_limit;

    /* Shared with the thread that resyncs the table. */
    uint64_t failovers; /* that had settled when this copy was begun */
    _Atomic bool reloading;
    _Atomic uint64_t retry_ns;
    _Atomic uint64_t hurry_ns; /* when to give up warming, since requests wait; or 0 */
    uint64_t pause_ns;
};

struct replica {
    struct table *table;
    struct store *store;
    struct layout_head head;
    struct host_cache host_cache;

    pthread_mutex_t mutex; /* held during a change */
    _Atomic unsigned freezes;
    _Atomic bool left; /* the table has been dropped */
    struct position position;
    uint32_t page; /* for the next reading of the log */

    /* The remote thread's, once the table serves. */
    struct verdict verdict;
    struct follower follower;
    struct id_map in_flight; /* the ids being fetched that no entry has written meanwhile */
    struct admission_queue admissions;
    struct commit *turn; /* see commit.h */
};

/* For a table that is being built, whose capacity is `host_rows` if that is not 0. */
enum status_code replica_attach(struct table *table, struct store *store,
                                const struct layout_head *head, uint64_t host_rows,
                                uint64_t absent_ms, struct status *status);
void replica_free(struct replica *replica);

/* Waits for a change under way. No more is made until each freeze has been thawed. Any thread. */
void replica_freeze(struct replica *replica);
void replica_thaw(struct replica *replica);
/* Freezes it for good, before its table is dropped. */
void replica_leave(struct replica *replica);

/* Applies a reading of the log, which may be NULL. Fails `conflict` if that does not start at the
 * position, and `busy` while the replica is frozen. */
enum status_code replica_follow(struct replica *replica, struct stream *stream,
                                const struct redis_reply *entries, struct status *status);

/* Takes in rows from Redis, and spoils the set. A bounded table keeps the ones that it
 * has, and evicts others to make room. Fails `busy` while the replica is frozen. */
enum status_code replica_admit(struct replica *replica, struct stream *stream, struct row_set *set,
                               struct status *status);

/* The two steps of reading a bounded table, under one of its locks. The first takes the ids that
 * have a local row, or are remembered to have none, off the list, and moves the former to `local`,
 * which needs as much room. The second fills in their rows. */
void replica_probe(struct replica *replica, struct row_set *set, struct missing *missing,
                   struct missing *local);
void replica_copy(struct replica *replica, struct row_set *set, struct missing local);

#endif
