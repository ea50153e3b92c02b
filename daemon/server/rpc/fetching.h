/* The memory that a call may hold while it waits for Redis: a copy of each row that it needs
 * of a table with `host_rows`. Its connection borrows that from the pool, like a reply's.
 * Which rows are local shows only later, so every id counts, as one of the widest such table. */
#ifndef HOTROW_SERVER_RPC_FETCHING_H
#define HOTROW_SERVER_RPC_FETCHING_H

#include "daemon/server/rpc/call.h"

/* For a call that has been decoded, on its loop's thread. 0 unless there has been such a table. */
uint64_t fetching_bytes(const struct call *call);

#endif
