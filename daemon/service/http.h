/* /metrics, /healthz and /readyz, served by a thread of libmicrohttpd's. One thread calls these.
 * Zero is a closed one. It opens before the tables load, so that a wrong address fails early, and a
 * probe can tell a long start from a dead daemon. */
#ifndef HOTROW_SERVICE_HTTP_H
#define HOTROW_SERVICE_HTTP_H

#include "daemon/config/settings.h"
#include "daemon/server/server.h"

struct http {
    struct MHD_Daemon *daemon;
    uint16_t port;
    _Atomic(struct server *) server; /* Set it once the daemon serves. */
};

/* Without an address, it does nothing. */
enum status_code http_open(struct http *http, const union http_address *address,
                           struct status *status);
/* Before the engine closes. */
void http_close(struct http *http);

#endif
