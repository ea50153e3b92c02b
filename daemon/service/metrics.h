/* The daemon's counters in Prometheus's text format. Any thread. */
#ifndef HOTROW_SERVICE_METRICS_H
#define HOTROW_SERVICE_METRICS_H

#include <stdio.h>

#include "daemon/server/server.h"

/* Fails only without memory. */
enum status_code metrics_print(struct server *server, FILE *stream, struct status *status);

#endif
