#include "daemon/engine/session.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define STOCK (UINT64_C(1) << 63)

struct session *session_open(struct admission *admission)
{
    static _Atomic uint64_t last_owner = OWNER_PUBLIC;
    const size_t bytes =
        round_up(sizeof(struct session) + admission->lane_count * sizeof(struct backlog),
                 _Alignof(struct session));
    struct session *session = aligned_alloc(_Alignof(struct session), bytes);
    if (session) {
        memset(session, 0, bytes);
        *session =
            (struct session){.admission = admission, .owner = ++last_owner, .references = STOCK};
        TAILQ_INIT(&session->tickets);
    }
    return session;
}

static void end(struct session *session)
{
    struct session_list *list = session->ends_in;
    if (!list) {
        free(session);
        return;
    }
    session->next_ended = list->first;
    while (!atomic_compare_exchange_weak(&list->first, &session->next_ended, session))
        ;
    lane_rouse(list->dropper);
}

static void give_back(struct session *session, uint64_t references)
{
    if (atomic_fetch_sub(&session->references, references) == references)
        end(session);
}

void session_close(struct session *session)
{
    give_back(session, STOCK - session->gauge.entered);
}

struct session *session_retain(struct session *session)
{
    if (session)
        session->references++;
    return session;
}

void session_release(struct session *session)
{
    if (session)
        give_back(session, 1);
}

/* True if that made one too many. */
static bool gauge_enter(struct gauge *gauge, uint64_t limit)
{
    const uint64_t entered = ++gauge->entered;
    if (entered <= gauge->seen_left + limit)
        return false;
    const uint64_t left = gauge->left;
    gauge->seen_left = left;
    return entered > left + limit;
}

enum status_code session_enter(struct session *session, struct status *status)
{
    if (!session)
        return STATUS_OK;
    struct admission *admission = session->admission;
    const bool too_many = gauge_enter(&admission->gauge, admission->limit);
    if (gauge_enter(&session->gauge, admission->session_limit))
        return status_fail(status, STATUS_BUSY,
                           "this connection has %" PRIu64
                           " requests under way, which is the limit: wait for replies",
                           admission->session_limit);
    if (too_many)
        return status_fail(status, STATUS_BUSY,
                           "the daemon has %" PRIu64
                           " requests under way, which is the limit: try again",
                           admission->limit);
    return STATUS_OK;
}

void session_leave(struct session *session)
{
    if (!session)
        return;
    session->admission->gauge.left++;
    session->gauge.left++;
    session_release(session);
}
