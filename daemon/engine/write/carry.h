/* Carrying writes over a swap.
 *
 * From the moment at which a load with `replace` is submitted, each write to its name is copied as
 * it was asked for, unless it names a generation. Once the new table is built, the copies are
 * applied to it in order, the last of them while writes are paused. So an `add` is added to the new
 * row. A write that the new table cannot take, or that found no memory for its copy, fails the
 * swap.
 *
 * They are applied in the groups in which the old table had them, so rows expire and are displaced
 * between the same writes. Many such groups share a commit.
 *
 * A write with a position is left out if the new table has had it. It is also left out if the new
 * table stands further back in that stream than the old one stood before the write, or is not at
 * its `if_position`. So the table's position goes on telling the truth, and the stream is replayed
 * from there. Any thread. */
#ifndef HOTROW_ENGINE_WRITE_CARRY_H
#define HOTROW_ENGINE_WRITE_CARRY_H

#include "daemon/engine/staging.h"

/* Those of all the swaps that are waiting or under way. */
struct carries {
    pthread_mutex_t mutex;
    _Atomic(struct carry *) first;
};

/* Where a table stood when it took a write. */
struct write_origin {
    uint64_t group_base;      /* its version before the first write of that group */
    struct optional position; /* in the write's source */
};

void carries_init(struct carries *carries);

/* Gives a request its `carry` if it is a swap. End it only then. */
enum status_code carry_begin(const struct lane_context *context, struct request *request);
void carry_end(struct request *request);

/* For a new table that is a copy of the old one. Before the copy is made: from now on, writes that
 * name a generation are carried too. After: it has the writes up to this version already. */
void carry_every_write(struct carry *carry);
void carry_skip_through(struct carry *carry, uint64_t version);

/* For the table's writer, once it has applied the staging's request. */
void carry_write(struct staging *staging, const struct table *table, struct write_origin origin);
/* The table of this name has been dropped or renamed, and its writes go with it. */
void carry_forget(struct carries *carries, const char *table);

/* The uptime from which on writes have been kept. */
uint64_t carry_begun_ns(const struct carry *carry);
/* The bytes of the writes that wait. */
uint64_t carry_backlog(struct carry *carry);
/* Applies and logs those, for the lane that builds the table. */
enum status_code carry_apply(struct lane *lane, struct carry *carry, struct table *table,
                             struct status *status);

#endif
