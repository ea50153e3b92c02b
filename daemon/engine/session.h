/* A session: one client's share of the engine. It owns tickets and temporary tables, waits its turn
 * at each lane, and may have only so many requests unfinished. It lives until it is closed and its
 * last request and ticket have ended. Any thread; these functions take NULL too, for a request
 * without one. */
#ifndef HOTROW_ENGINE_SESSION_H
#define HOTROW_ENGINE_SESSION_H

#include <sys/queue.h>

#include "daemon/engine/lane.h"

TAILQ_HEAD(ticket_queue, ticket);

/* Counts unfinished requests. Those that come and those that go are counted by different threads,
 * which share a cache line only near the limit. */
struct gauge {
    _Alignas(64) _Atomic uint64_t entered;
    _Atomic uint64_t seen_left;
    _Alignas(64) _Atomic uint64_t left;
};

/* What bounds the requests of all sessions. */
struct admission {
    uint64_t limit;
    uint64_t session_limit;
    size_t lane_count; /* of all devices */
    struct gauge gauge;
};

/* Sessions that have ended, and may have left temporary tables. */
struct session_list {
    _Atomic(struct session *) first;
    struct lane *dropper; /* is roused for each */
};

struct session {
    struct admission *admission;
    uint64_t owner; /* of its temporary tables; no other session ever has this number */
    _Atomic(struct session_list *) ends_in; /* set once it asks for a temporary table */
    struct session *next_ended;
    struct gauge gauge;
    /* An open session has a large stock, from which each request takes one without a write. */
    _Alignas(64) _Atomic uint64_t references;

    /* Guarded by the tickets' mutex. */
    _Atomic bool closed; /* may be read without it */
    uint64_t ticket_count;
    struct ticket_queue tickets;

    _Alignas(64) struct backlog backlogs[]; /* each belongs to the lane of that number */
};

/* NULL without memory. No request may enter after the closing, which takes no NULL. */
struct session *session_open(struct admission *admission);
void session_close(struct session *session);
struct session *session_retain(struct session *session);
void session_release(struct session *session);

static inline uint64_t session_owner(const struct session *session)
{
    return session ? session->owner : OWNER_PUBLIC;
}

/* Counts a request in, and fails `busy` if it is one too many. Count it out in either case. */
enum status_code session_enter(struct session *session, struct status *status);
void session_leave(struct session *session);

#endif
