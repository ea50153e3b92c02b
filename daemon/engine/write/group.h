/* Group commit: the updates and deletes that are waiting go to the log together, with one sync, and
 * are then applied in order and answered. For a lane that has their tables to itself.
 * Without a state directory a group is one write. */
#ifndef HOTROW_ENGINE_WRITE_GROUP_H
#define HOTROW_ENGINE_WRITE_GROUP_H

#include "daemon/engine/write/update.h"

struct group {
    struct lane *lane;
    size_t count;
    uint64_t bytes;
    struct pending_write writes[STATE_GROUP_WRITES];
    struct staging stagings[STATE_GROUP_WRITES];
};

void group_init(struct group *group, struct lane *lane);
bool group_is_full(const struct group *group);
/* Takes over the reference to the table. A request that is refused is finished at once. */
void group_add(struct group *group, struct request *request, struct table *table);
/* Finishes every request, and leaves the group empty. */
void group_commit(struct group *group);

#endif
