/* The attachments: the views that clients have of the store's public tables. attachments.c tells
 * the whole sequence. Any thread that holds no table's locks, nor the store's mutex.
 *
 * Whatever waits for clients here does so for at most the stall time-out, and cannot fail: a client
 * that is late is cut off. */
#ifndef HOTROW_STORE_ATTACH_ATTACHMENTS_H
#define HOTROW_STORE_ATTACH_ATTACHMENTS_H

#include "daemon/store/attach/attachment.h"
#include "daemon/store/attach/watcher.h"

struct store;

struct attachments {
    uint64_t limit;
    uint64_t stall_timeout_ms;
    /* The first is held while clients are waited for, and the second only briefly. Changing the
     * list, a binding's table or a share's files needs both, and reading them needs either. */
    pthread_mutex_t mutex;
    pthread_mutex_t lists;
    LIST_HEAD(, attachment) all;
    uint64_t count;
    struct watcher watcher; /* from the first attachment on */
    uint64_t retry_due_ns;  /* like the next, for attachments_retry() alone */
    uint64_t failed_retries;
};

void attachments_init(struct attachments *attachments);
/* Cuts every client off. */
void attachments_close(struct store *store);

/* Attaching takes two steps, on one thread. The first may take long, since it moves tables into
 * shared memory. Send `*client_end` to the client, or close it, and then take the second. Unless it
 * is `again`, each name must have a table that can be attached. */
struct attaching {
    const char *const *names;
    size_t count;
    uint64_t owner; /* whose temporary tables hide public ones */
    bool again;
    struct device *device; /* or NULL for the host */
};

enum status_code attachments_open(struct store *store, const struct attaching *attaching,
                                  struct attachment **opened, int *client_end,
                                  struct status *status);
void attachments_start(struct store *store, struct attachment *attachment);

/* On that thread too: tries again to share the tables whose views were refused for want of memory
 * or of descriptors. Returns when to call it again, or 0 if there is no view. */
uint64_t attachments_retry(struct store *store);

/* True if some view on a device, or with NULL on the host, has this name. */
bool attachments_want(struct attachments *attachments, const char *name,
                      const struct device *device);
/* For a table that is about to take a public name: shares it if some view has that. It must have
 * no writer meanwhile, other than its backing. Without room for that, those views are refused. */
void attachments_prepare(struct store *store, struct table *table, const char *name);
/* The same ahead of time, for a table that serves. It takes the place of its writer meanwhile. */
void attachments_prepare_early(struct store *store, struct table *table, const char *name);

/* Every change to what names mean stands between these two. When the second returns, no client
 * reads by the old meanings. */
void attachments_begin_change(struct store *store);
void attachments_end_change(struct store *store);

/* With `mutex`. The first tells clients their untold bindings, and waits for their answers. */
void attachments_tell(struct attachments *attachments);
struct client_wait attachments_wait(const struct attachments *attachments);

/* Adds what clients have counted to their tables' counters. It never waits long. */
void attachments_count(struct attachments *attachments);

#endif
