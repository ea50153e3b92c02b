/* The watcher: a thread that notices when channels hang up, and whose life clients take for the
 * daemon's. One thread starts it and adds to it. Zero is one that has not started. */
#ifndef HOTROW_STORE_ATTACH_WATCHER_H
#define HOTROW_STORE_ATTACH_WATCHER_H

#include <linux/futex.h>
#include <pthread.h>
#include <semaphore.h>

#include "daemon/store/host/pages.h"

/* On the watcher's thread: once for each channel that hangs up, and with NULL after a second in
 * which none has. */
typedef void watcher_notice(void *context, void *hung_up);

struct watcher {
    bool running;
    pthread_t thread;
    int epoll;
    int stop;
    watcher_notice *notice;
    void *context;
    struct pages life; /* starts with the word that attached_daemon_lives() reads */
    struct robust_list_head robust_head;
    struct robust_list robust_entry;
    sem_t alive;
};

/* Does nothing if it runs already. */
enum status_code watcher_start(struct watcher *watcher, struct backend *backend,
                               watcher_notice *notice, void *context, struct status *status);
/* False without memory. */
bool watcher_add(struct watcher *watcher, int channel, void *owner);
void watcher_stop(struct watcher *watcher, struct backend *backend);

#endif
