/* Joining a table that is in Redis, and resyncing one. Both build a table beside the old one, if
 * any, on a lane of their own. The old one follows the log until the new one has nearly caught up,
 * and is then frozen, so the name never goes back in time. */
#ifndef HOTROW_ENGINE_ADMIN_JOIN_H
#define HOTROW_ENGINE_ADMIN_JOIN_H

#include "daemon/engine/lane.h"

/* True for a create, or a load, that asks for a remote table. */
bool join_takes(const struct request *request);
/* Each refuses what it can without asking Redis. Any thread. */
enum status_code join_check(const struct lane_context *context, struct request *request);
enum status_code join_check_load(const struct load_args *args, bool has_remote,
                                 struct status *status);

/* The remote thread's reloader, whose context is the lanes'. */
void join_again(void *context, struct table *table);

#endif
