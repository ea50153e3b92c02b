/* A replica is a remote table's backing, and ties it to one generation in Redis. A resync makes a
 * new table with a new replica.
 *
 * The table is Redis's state at the replica's position, or with `host_rows` a part of that. The
 * thread that builds it makes the first changes, and the remote thread all later ones, until the
 * backing is frozen. */
#ifndef HOTROW_REMOTE_REPLICA_H
#define HOTROW_REMOTE_REPLICA_H

#include "daemon/remote/audit.h"
#include "daemon/remote/journal/entry.h"
#include "daemon/store/backing/backing.h"

struct remote;

/* A step for the remote thread to take, embedded in what it concerns. */
struct remote_task {
    void (*run)(struct remote *remote, struct remote_task *task);
    struct remote_task *next;
};

#define REMOTE_TASK_OWNER(task, type, field) ((type *)((char *)(task)-offsetof(type, field)))

/* What the remote thread keeps for following a replica; see follow.h. */
struct follower {
    struct remote *remote;
    struct remote_task start;
    struct replica *next;
    struct redis_command *reading; /* or NULL */
    bool polling;
    bool removed;   /* Redis has no table of this name, or has lost this generation */
    bool lost_rows; /* Redis has lost rows, and that has been logged */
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

    /* Shared with the thread that resyncs the table. */
    uint64_t failovers; /* that had settled when this copy was begun */
    _Atomic bool reloading;
    _Atomic uint64_t retry_ns;
    _Atomic uint64_t hurry_ns; /* when to give up warming, since requests wait; or 0 */
    uint64_t pause_ns;
};

struct replica {
    struct backing backing; /* whose mutex guards the position too */
    struct table *table;
    struct layout_head head;
    struct position position;
    uint64_t settled_number; /* from which on the backing is not `unsettled` */
    uint32_t page;           /* for the next reading of the log */

    /* The remote thread's, once the table serves. */
    struct verdict verdict;
    struct follower follower;
    struct commit *turn; /* see commit.h */
};

static inline struct replica *replica_of(const struct table *table)
{
    return (struct replica *)table->backing;
}

static inline struct remote *remote_of(const struct table *table)
{
    return replica_of(table)->follower.remote;
}

/* Applies a reading of the log, which may be NULL. Fails `conflict` if that does not start at the
 * position, and `busy` while the backing is frozen. */
enum status_code replica_follow(struct replica *replica, const struct streams *streams,
                                const struct redis_reply *entries, struct status *status);

#endif
