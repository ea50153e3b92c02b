/* Whether the daemon makes progress, for the watchdog and for /healthz. */
#ifndef HOTROW_SERVICE_HEALTH_H
#define HOTROW_SERVICE_HEALTH_H

#include <uv.h>

#include "daemon/server/server.h"

/* Fails `unavailable` if the daemon is stopping, or a thread that serves reads has been stuck for
 * half the watchdog's time; without a watchdog, for 30 seconds. Any thread. */
enum status_code health_check(struct server *server, struct status *status);

/* Feeds the manager's watchdog, if there is one, from the server's main thread and for as long as
 * no thread is stuck. `timer` must last until the server has closed. */
void health_feed_watchdog(uv_timer_t *timer, struct server *server);

#endif
