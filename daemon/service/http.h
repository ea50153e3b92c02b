/* /metrics and /healthz, served by a thread of libmicrohttpd's. One thread calls these.
 * Zero is a closed one. The address is taken early, so that a wrong one fails before a long load,
 * and refuses connections until the daemon serves. */
#ifndef HOTROW_SERVICE_HTTP_H
#define HOTROW_SERVICE_HTTP_H

#include <netinet/in.h>

#include "daemon/config/setting.h"
#include "daemon/server/server.h"

/* Its family is 0 where there is none. */
union http_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct http {
    bool bound;
    int socket;
    struct MHD_Daemon *daemon;
};

/* A union http_address, from 127.0.0.1:9464 or [::1]:9464. Refuses any in a build without
 * libmicrohttpd. */
setting_reader http_read_address;

/* Without an address, both do nothing. */
enum status_code http_bind(struct http *http, const union http_address *address,
                           struct status *status);
enum status_code http_serve(struct http *http, struct server *server, struct status *status);
/* Before the engine closes. */
void http_close(struct http *http);

#endif
