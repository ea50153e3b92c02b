/* What a connection does by the clock: it gives up on a client that is too slow, or has gone.
 * Its loop's thread only. */
#ifndef HOTROW_SERVER_CONNECTION_TIMEOUTS_H
#define HOTROW_SERVER_CONNECTION_TIMEOUTS_H

#include "daemon/server/connection/connection.h"

#define TIMEOUTS_TICK_MS 100

/* Every TIMEOUTS_TICK_MS while connection_needs_ticks(). It may close the connection. */
void timeouts_check(struct connection *connection);

#endif
