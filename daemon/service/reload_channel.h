/* How `hotrowd --reload PID` asks for a reload and hears how it went, which a signal cannot tell.
 *
 * The daemon listens on a socket in the abstract namespace that is named after its process, and
 * admits those who could send it the signal: its own user and root. To connect is to ask. The
 * answer is a letter for the outcome, and then a line for each failure or notice. The daemon's side
 * is for the thread of its event loop. */
#ifndef HOTROW_SERVICE_RELOAD_CHANNEL_H
#define HOTROW_SERVICE_RELOAD_CHANNEL_H

#include <stdbool.h>
#include <uv.h>

#include "common/base/status.h"

#define RELOAD_MOST_WAITERS 64
#define RELOAD_REPORT_BYTES 65536

struct reload_channel {
    uv_pipe_t listening;
    void (*on_request)(void *context);
    void *context;
    int waiters[RELOAD_MOST_WAITERS]; /* sockets, the oldest first */
    size_t waiter_count;
    size_t served_count; /* of those that asked before this reload began */
    char report[RELOAD_REPORT_BYTES];
};

/* Set `on_request` and `context` first. The handle closes with the event loop. */
enum status_code reload_channel_open(struct reload_channel *channel, uv_loop_t *events,
                                     struct status *status);
/* Those who still wait learn that the daemon has stopped. */
void reload_channel_close(struct reload_channel *channel);

/* A reload begins, fails or tells of something any number of times, and ends. */
void reload_channel_begin(struct reload_channel *channel);
void reload_channel_fail(struct reload_channel *channel, const char *message);
void reload_channel_tell(struct reload_channel *channel, const char *notice);
void reload_channel_end(struct reload_channel *channel);

/* The other side: waits for a whole reload, and logs those lines. True if nothing failed. */
bool reload_channel_ask(pid_t daemon);

#endif
