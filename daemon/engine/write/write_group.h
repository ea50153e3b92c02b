/* Group commit: the updates and deletes that are waiting go to the log together, with one sync, and
 * are then applied in order and answered. For a lane that has their tables to itself.
 * Without a state directory a group is one write. */
#ifndef HOTROW_ENGINE_WRITE_WRITE_GROUP_H
#define HOTROW_ENGINE_WRITE_WRITE_GROUP_H

#include "daemon/engine/write/carry.h"
#include "daemon/engine/write/update.h"

/* What a group keeps beside each write. */
struct group_member {
    struct staging staging;
    struct write_origin origin;
};

struct write_group {
    struct lane *lane;
    size_t count;
    size_t applied; /* so many, from the first on */
    uint64_t bytes;
    struct pending_write *writes; /* These two are its own, unless it is joint. */
    struct group_member *members;
    struct joint_group *joint; /* or NULL */
    struct pending_write own_writes[STATE_GROUP_WRITES];
    struct group_member own_members[STATE_GROUP_WRITES];
};

void write_group_init(struct write_group *group, struct lane *lane);
/* A joint group takes one write for each of so many tables, however large, and readers see all of
 * them or none. It serves once. False without memory. */
bool write_group_init_joint(struct write_group *group, struct lane *lane, size_t count,
                            struct arena *arena);
bool write_group_is_full(const struct write_group *group);
/* The table's position once the group has been applied. */
struct optional write_group_position(const struct write_group *group, const struct table *table,
                                     const char *source);
/* Takes over the reference to the table. A request that is refused, or whose position the table has
 * had, is finished at once. If that depends on the group's writes, they are committed first. */
void write_group_add(struct write_group *group, struct request *request, struct table *table);
/* Applies the writes so far, as a commit would, but leaves logging and answering them to the next
 * one. Only for a table that nobody reads yet, and that is given up if one of them fails. */
void write_group_apply_ahead(struct write_group *group);
/* Finishes every request, and leaves the group empty. */
void write_group_commit(struct write_group *group);
/* The same, but each fails, and nothing changes. */
void write_group_cancel(struct write_group *group, const struct status *failure);

/* That of a write which has left the table as it is now. */
struct write_result write_result_of(const struct table *table);

#endif
