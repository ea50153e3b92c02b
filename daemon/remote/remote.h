/* The remote thread: the daemon's side of Redis. It runs a libuv loop, on which it follows
 * every remote table's log, fetches the rows that requests want, and commits their writes.
 *
 * Other threads reach it by posting tasks, and only between backing_enter() and backing_leave().
 * It stops once the last of them has left. */
#ifndef HOTROW_REMOTE_REMOTE_H
#define HOTROW_REMOTE_REMOTE_H

#include "daemon/remote/config.h"
#include "daemon/remote/replica.h"

struct tasks {
    struct remote_task *first;
    struct remote_task **end;
};

/* Has a table resynced, on another thread. It gets a reference, and must end with
 * follow_reloaded(). It must not block. */
struct reloader {
    void (*start)(void *context, struct table *table);
    void *context;
};

struct remote {
    struct remote_config config;
    struct store *store;
    struct reloader reloader;
    /* The replacements and restarts of Redis's masters, once no write can still be under way
     * that began before them. */
    _Atomic uint64_t failovers;
    _Atomic uint64_t seen_failovers; /* the same, at once */
    _Atomic uint64_t tokens;         /* for entries: they count up from a random number */
    pthread_t thread;
    uv_async_t wake;
    pthread_mutex_t mutex; /* guards the next two */
    struct tasks posted;
    bool stopping;

    /* The thread's own. */
    uv_loop_t loop;
    uv_timer_t timer;
    struct redis_client *client; /* NULL once it is stopping */
    struct streams streams;
    struct replica *replicas;
    struct tasks waiting;
    uint64_t settled_ns;
};

struct redis_config remote_redis_config(const struct remote_config *config);
/* Checks all that can be without asking Redis. */
enum status_code remote_check_config(const struct remote_config *config, struct status *status);

/* `*remote` stays NULL if the configuration names no Redis. Redis need not be up. */
enum status_code remote_open(const struct remote_config *config, struct store *store,
                             struct reloader reloader, struct remote **remote,
                             struct status *status);
/* After `store->closing` is set: fails what is under way, and ends the thread. Takes NULL. */
void remote_stop(struct remote *remote);
/* Once no thread can call backing_enter() any more. */
void remote_close(struct remote *remote);

void remote_post(struct remote *remote, struct remote_task *task);

/* Gives a table that is being built a replica as its backing; see backing_attach(). */
enum status_code redis_backing_attach(struct remote *remote, struct table *table,
                                      const struct layout_head *head, uint64_t host_rows,
                                      struct status *status);

/* Waits until the thread has met Redis and left any master that has been replaced. It will notice
 * every later failover. */
enum status_code remote_await_redis(struct remote *remote, struct status *status);

/* The rest is for the remote thread. */

/* Fails `unavailable` once the client has closed. */
enum status_code remote_check_open(const struct remote *remote, struct status *status);
/* The time-out from now. */
uint64_t remote_deadline(const struct remote *remote);
/* Has a task run again after the next change, or in a moment. False, and it does not, if that
 * could pass the deadline. */
bool remote_wait(struct remote *remote, struct remote_task *task, uint64_t deadline_ns);
/* Runs the tasks that wait. */
void remote_note_change(struct remote *remote);

#endif
