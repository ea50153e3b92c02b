/* What a connection does by the clock: it gives up on a client that is too slow, or has gone.
 * Its loop's thread only. */
#ifndef HOTROW_SERVER_CONNECTION_SWEEP_H
#define HOTROW_SERVER_CONNECTION_SWEEP_H

#include "daemon/server/connection/connection.h"

#define SWEEP_MS 100

bool sweep_is_needed(const struct connection *connection);
/* Every SWEEP_MS while that is so. It may close the connection. */
void sweep_connection(struct connection *connection);

#endif
