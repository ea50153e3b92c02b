/* The slow-request log. A loop's thread. */
#ifndef HOTROW_SERVER_RPC_SLOW_H
#define HOTROW_SERVER_RPC_SLOW_H

#include "daemon/engine/request.h"

/* Logs those finished calls of a list that took too long, and at most one a second. */
void slow_log(const struct request *requests, uint64_t now_ns);

#endif
