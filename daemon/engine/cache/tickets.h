/* Tickets: prefetched batches whose cache lines stay locked until they are looked up.
 * Any thread. A ticket ends by lookup, release, time-out or its session
 * closing, and every way goes through ticket_end(), so no lock outlives its ticket. */
#ifndef HOTROW_ENGINE_CACHE_TICKETS_H
#define HOTROW_ENGINE_CACHE_TICKETS_H

#include "daemon/engine/cache/line_locks.h"
#include "daemon/engine/lookup/feature.h"
#include "daemon/engine/session.h"

struct ticket {
    uint64_t id;
    uint32_t device; /* whose lines it locks, and whose lanes alone may take it */
    uint64_t deadline_ns;
    uint64_t bytes;
    struct session *session;
    struct feature_list list;
    struct line_locks line_locks;
    struct lease lease;
    TAILQ_ENTRY(ticket) in_session;
    TAILQ_ENTRY(ticket) in_all;
};

struct tickets {
    pthread_mutex_t mutex;
    /* Each device's that are not taken, by deadline. Its prefetch lane ends those that are due. */
    struct ticket_queue all[DEVICE_LIMIT];
    const struct lane_context *context;
    _Atomic uint64_t last_id;
    _Atomic uint64_t count; /* issued and not ended */
    _Atomic uint64_t bytes;
};

void tickets_init(struct tickets *tickets, const struct lane_context *context);

/* Makes the session's tickets due, now and from now on. */
void tickets_abandon(struct tickets *tickets, struct session *session);

/* Fails `busy` if the session, or the daemon, holds as many tickets as it may. */
enum status_code tickets_check_room(struct lane *lane, const struct session *session,
                                    struct status *status);
/* Gives a filled ticket, from malloc, to a session, and returns its id. */
uint64_t ticket_issue(struct lane *lane, struct session *session, struct ticket *ticket);

/* Of the ticket that a request names; 0 if there is none. */
uint32_t tickets_device(struct tickets *tickets, const struct request *request);
/* Takes the ticket that a request names, for the lane to end or to put back. */
enum status_code ticket_take(struct lane *lane, struct request *request, struct ticket **ticket);
void ticket_put_back(struct lane *lane, struct ticket *ticket);
/* For a lane that has not entered the caches. */
void ticket_end(struct lane *lane, struct ticket *ticket);

/* Ends the device's tickets that are due. Returns the next deadline, or 0. */
uint64_t tickets_expire(struct lane *lane);

#endif
