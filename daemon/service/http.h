/* /metrics and /healthz, served by a thread of libmicrohttpd's. One thread calls these.
 * Zero is a closed one. The address is taken early, so that a wrong one fails before a long load,
 * and refuses connections until the daemon serves. */
#ifndef HOTROW_SERVICE_HTTP_H
#define HOTROW_SERVICE_HTTP_H

#include "daemon/config/settings.h"
#include "daemon/server/server.h"

struct http {
    bool bound;
    int socket;
    struct MHD_Daemon *daemon;
};

/* Without an address, both do nothing. */
enum status_code http_bind(struct http *http, const union http_address *address,
                           struct status *status);
enum status_code http_serve(struct http *http, struct server *server, struct status *status);
/* Before the engine closes. */
void http_close(struct http *http);

#endif
