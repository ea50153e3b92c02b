/* A commit takes one write through Redis: its entry is appended, its rows are stored, and it is
 * done once this sidecar has applied it from the log.
 *
 * A write that builds on its rows first reads them from Redis, and its owner computes the new
 * ones. The entry is refused if another has written one of its ids since, and then all that starts
 * again; so it counts exactly once. A sidecar's writes that have met such a conflict take turns.
 *
 * A write whose position the journal has had is not appended. It is done once this sidecar has
 * reached that position, since until then a failover could still take the first write back. A
 * repeat may be one that cannot be computed any more, as when its sum has grown too large. So the
 * journal is asked about a write that its owner has refused, too.
 *
 * A step that a failover interrupts waits for the audit, and is taken again. */
#ifndef HOTROW_REMOTE_JOURNAL_COMMIT_H
#define HOTROW_REMOTE_JOURNAL_COMMIT_H

#include "daemon/remote/fetch/pull.h"
#include "daemon/remote/journal/push.h"
#include "daemon/remote/remote.h"

struct commit {
    struct backing_commit write;
    struct remote_task task;
    struct remote *remote; /* NULL until it has been posted */
    uint64_t deadline_ns;
    bool contended;
    uint64_t first_number; /* of the replica's position, when it was not yet */
    bool appended;
    bool interrupted;
    struct status refusal; /* its owner's, which holds unless it is a repeat */
    uint64_t token;
    void (*again)(struct remote *remote, struct remote_task *task); /* the step to take again */
    struct position basis_position;
    struct entry_id awaited;
    struct pull pull;
    struct push push;
};

/* The backing's `commit`. */
void commit_post(struct backing_commit *write);

#endif
