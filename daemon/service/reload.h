/* SIGHUP and --reload: reads the configuration again, and hands each configured table whose file or
 * section may have changed to the engine (daemon/engine/admin/configured.c), one after another.
 * Whatever fails is logged, and the old table serves on. The server's main thread only. */
#ifndef HOTROW_SERVICE_RELOAD_H
#define HOTROW_SERVICE_RELOAD_H

#include <uv.h>

#include "daemon/config/options.h"
#include "daemon/server/server.h"
#include "daemon/service/reload_channel.h"

struct reload {
    struct server *server;
    struct options options;      /* the latest; at first a copy that has no arena of its own */
    struct former_table *former; /* those whose sections have gone */
    struct reload_channel channel;
    uv_signal_t signal;
    uv_timer_t extension; /* asks the service manager for more time */
    uv_async_t loaded;
    struct request request;
    atomic_bool ended; /* that request; set by the engine */
    bool running;
    bool again;                     /* another request came meanwhile */
    size_t position;                /* of the table being loaded */
    struct fingerprint fingerprint; /* of that one */
    size_t swapped;
    size_t failed;
};

/* Comes before the first loads: it notes what their files are, and holds back the signal.
 * `options` are borrowed. */
void reload_prepare(struct reload *reload, const struct options *options);
enum status_code reload_listen(struct reload *reload, struct server *server, struct status *status);
/* After the server has closed. */
void reload_clear(struct reload *reload);

#endif
