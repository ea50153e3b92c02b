/* Following a table: its log is read and applied, and its state is polled for the lag, for entries
 * that nobody is storing, and for a reason to resync the table. Those are a new generation, a
 * log that has been trimmed past the replica's position, and a failover in Redis, which may have
 * left rows there whose entries are lost. A table is never resynced from a server that has lost
 * what it holds; see audit.h. For the remote thread, except where noted. */
#ifndef HOTROW_REMOTE_FOLLOW_H
#define HOTROW_REMOTE_FOLLOW_H

#include "daemon/remote/remote.h"

/* From the thread that has built the table, as that is about to serve. It is followed until it is
 * replaced or dropped. */
void follow_start(struct remote *remote, struct replica *replica);
/* From the thread that was asked to resync the table. After a failure it is asked again. */
void follow_reloaded(struct replica *replica, const struct status *failure);

/* Does what is due for each table. */
void follow_tend(struct remote *remote);

/* For a task that has found the generation gone, or the replica frozen. It waits, and this returns
 * success, unless the table has been replaced (`conflict`) or there is no hope (another code). */
enum status_code follow_await_swap(struct remote *remote, struct replica *replica,
                                   struct remote_task *task, uint64_t deadline_ns,
                                   struct status *status);

/* Whether the replica's verdict holds. */
bool follow_is_audited(const struct replica *replica);
/* For a task that has found that it does not. It waits, as above. */
enum status_code follow_await_audit(struct replica *replica, struct remote_task *task,
                                    uint64_t deadline_ns, struct status *status);

#endif
