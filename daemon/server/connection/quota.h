/* A connection's dealings with the pool (pool.h). Its loop's thread only. */
#ifndef HOTROW_SERVER_CONNECTION_QUOTA_H
#define HOTROW_SERVER_CONNECTION_QUOTA_H

#include "daemon/server/connection/connection.h"

/* True if it may hold `more` bytes than it does. Otherwise it asks again when one of its calls or
 * replies has gone; or, with none of those, when its loop advances it. */
bool quota_ask(struct connection *connection, uint64_t more);
/* Returns what it no longer needs, and wakes the loops if somebody waits for that. */
void quota_settle(struct connection *connection);
void quota_stop_waiting(struct connection *connection);

#endif
