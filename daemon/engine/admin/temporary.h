/* Temporary tables: those that only their session sees, and that end with it unless they are
 * renamed. They are never written to the state directory, nor to a remote store. */
#ifndef HOTROW_ENGINE_ADMIN_TEMPORARY_H
#define HOTROW_ENGINE_ADMIN_TEMPORARY_H

#include "daemon/engine/lane.h"

/* Before a request is routed: notes that it asks for a temporary table, if it does, and puts its
 * remote options off until the rename. Any thread. */
enum status_code temporary_admit(const struct lane_context *context, struct request *request);
/* The owner of the table that a create or a load makes. */
uint64_t temporary_owner(struct lane *lane, const struct request *request, const char *name,
                         const struct table_options *options);

/* For the lane that drops the tables of ended sessions. */
uint64_t temporary_tend(struct lane *lane);
/* Drops the tables of the ended sessions, and frees those: for a lane, or once none is left. */
void temporary_end_sessions(const struct lane_context *context);

#endif
