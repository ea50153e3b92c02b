#include "daemon/engine/cache/tickets.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/base/clock.h"
#include "common/base/memory/host_memory.h"

/* A line's lock count has 16 bits, and the lanes take a few locks of their own. */
#define MAX_TICKETS 60000
#define MAX_TICKET_BYTES (UINT64_C(4) << 30)

void tickets_init(struct tickets *tickets, const struct lane_context *context)
{
    *tickets = (struct tickets){
        .mutex = PTHREAD_MUTEX_INITIALIZER, .context = context, .last_id = clock_fresh_number()};
    for (int device = 0; device < DEVICE_LIMIT; device++)
        TAILQ_INIT(&tickets->all[device]);
}

static void enlist(struct tickets *tickets, struct ticket *ticket)
{
    struct ticket *before = NULL;
    if (ticket->session->closed)
        ticket->deadline_ns = 0;
    else
        before = TAILQ_LAST(&tickets->all[ticket->device], ticket_queue);
    while (before && before->deadline_ns > ticket->deadline_ns)
        before = TAILQ_PREV(before, ticket_queue, in_all);
    if (before)
        TAILQ_INSERT_AFTER(&tickets->all[ticket->device], before, ticket, in_all);
    else
        TAILQ_INSERT_HEAD(&tickets->all[ticket->device], ticket, in_all);
}

static void unlist(struct tickets *tickets, struct ticket *ticket)
{
    TAILQ_REMOVE(&tickets->all[ticket->device], ticket, in_all);
    TAILQ_REMOVE(&ticket->session->tickets, ticket, in_session);
    ticket->session->ticket_count--;
}

void tickets_abandon(struct tickets *tickets, struct session *session)
{
    struct ticket *ticket;
    bool due[DEVICE_LIMIT] = {0};
    pthread_mutex_lock(&tickets->mutex);
    session->closed = true;
    TAILQ_FOREACH(ticket, &session->tickets, in_session)
    {
        TAILQ_REMOVE(&tickets->all[ticket->device], ticket, in_all);
        enlist(tickets, ticket);
        due[ticket->device] = true;
    }
    pthread_mutex_unlock(&tickets->mutex);
    for (uint32_t device = 0; device < DEVICE_LIMIT; device++)
        if (due[device])
            lane_rouse(context_lane(tickets->context, LANE_PREFETCH, device));
}

enum status_code tickets_check_room(struct lane *lane, const struct session *session,
                                    struct status *status)
{
    struct tickets *tickets = lane->context->tickets;
    if (!session)
        return status_fail(status, STATUS_BAD_REQUEST, "a ticket needs a connection to belong to");
    pthread_mutex_lock(&tickets->mutex);
    const uint64_t held = session->ticket_count;
    pthread_mutex_unlock(&tickets->mutex);
    if (held >= lane->limits->tickets)
        return status_fail(status, STATUS_BUSY,
                           "this connection holds %" PRIu64
                           " tickets, which is the limit: look some up, or release them",
                           held);
    if (tickets->count >= MAX_TICKETS || tickets->bytes >= MAX_TICKET_BYTES)
        return status_fail(status, STATUS_BUSY,
                           "the daemon holds %" PRIu64 " tickets of %" PRIu64
                           " bytes, and can take no more",
                           tickets->count, tickets->bytes);
    /* Small tickets would otherwise pile up in the reserve. */
    if (host_memory_check(sizeof(struct ticket), status) != STATUS_OK)
        return status_prefix(status, "the ticket ");
    return STATUS_OK;
}

void ticket_put_back(struct lane *lane, struct ticket *ticket)
{
    struct tickets *tickets = lane->context->tickets;
    pthread_mutex_lock(&tickets->mutex);
    enlist(tickets, ticket);
    TAILQ_INSERT_TAIL(&ticket->session->tickets, ticket, in_session);
    ticket->session->ticket_count++;
    pthread_mutex_unlock(&tickets->mutex);
    lane_rouse(lane_beside(lane, LANE_PREFETCH));
}

uint64_t ticket_issue(struct lane *lane, struct session *session, struct ticket *ticket)
{
    struct tickets *tickets = lane->context->tickets;
    const uint64_t id = ticket->id = ++tickets->last_id;
    ticket->device = lane->device->number;
    ticket->session = session_retain(session);
    ticket->deadline_ns = clock_ns() + lane->limits->ticket_timeout_ms * 1000000;
    ticket->bytes = ticket->lease.bytes + ticket->list.count * sizeof *ticket->list.features;
    tickets->count++;
    tickets->bytes += ticket->bytes;
    ticket_put_back(lane, ticket);
    return id;
}

/* With the mutex. */
static struct ticket *find(const struct request *request)
{
    struct ticket *found = request->session ? TAILQ_FIRST(&request->session->tickets) : NULL;
    while (found && found->id != request->args.lookup.ticket.value)
        found = TAILQ_NEXT(found, in_session);
    return found;
}

uint32_t tickets_device(struct tickets *tickets, const struct request *request)
{
    pthread_mutex_lock(&tickets->mutex);
    const struct ticket *ticket = find(request);
    const uint32_t device = ticket ? ticket->device : 0;
    pthread_mutex_unlock(&tickets->mutex);
    return device;
}

enum status_code ticket_take(struct lane *lane, struct request *request, struct ticket **ticket)
{
    struct tickets *tickets = lane->context->tickets;
    const struct optional id = request->args.lookup.ticket;
    if (!id.given)
        return status_fail(&request->status, STATUS_BAD_REQUEST, "ticket is required");
    pthread_mutex_lock(&tickets->mutex);
    struct ticket *found = find(request);
    const uint32_t device = found ? found->device : lane->device->number;
    if (found && device == lane->device->number)
        unlist(tickets, found);
    pthread_mutex_unlock(&tickets->mutex);
    if (device != lane->device->number)
        return status_fail(&request->status, STATUS_BAD_REQUEST,
                           "ticket %" PRIu64 " was prefetched on device %u, but this lookup is for "
                           "device %u: give both the same device",
                           id.value, device, lane->device->number);
    if (!found)
        return status_fail(&request->status, STATUS_NOT_FOUND,
                           "this connection has no ticket %" PRIu64
                           ": a ticket ends with its lookup, its release or a time-out",
                           id.value);
    *ticket = found;
    return STATUS_OK;
}

void ticket_end(struct lane *lane, struct ticket *ticket)
{
    struct tickets *tickets = lane->context->tickets;
    line_locks_end(lane, &ticket->line_locks);
    if (ticket->session) {
        tickets->count--;
        tickets->bytes -= ticket->bytes;
        session_release(ticket->session);
    }
    lease_end(&ticket->lease);
    features_free(&ticket->list);
    free(ticket);
}

uint64_t tickets_expire(struct lane *lane)
{
    struct tickets *tickets = lane->context->tickets;
    for (;;) {
        pthread_mutex_lock(&tickets->mutex);
        struct ticket *first = TAILQ_FIRST(&tickets->all[lane->device->number]);
        const uint64_t deadline_ns = first ? first->deadline_ns : 0;
        const bool due = first && (lane->stopping || deadline_ns <= clock_ns());
        if (due)
            unlist(tickets, first);
        pthread_mutex_unlock(&tickets->mutex);
        if (!due)
            return deadline_ns;
        ticket_end(lane, first);
    }
}
