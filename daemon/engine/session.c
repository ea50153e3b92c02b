#include "daemon/engine/session.h"

#include <inttypes.h>
#include <stdlib.h>

struct session *session_new(struct admission *admission)
{
    struct session *session = calloc(1, sizeof *session);
    if (session) {
        session->admission = admission;
        session->references = 1;
        TAILQ_INIT(&session->tickets);
    }
    return session;
}

struct session *session_retain(struct session *session)
{
    if (session)
        session->references++;
    return session;
}

void session_release(struct session *session)
{
    if (session && --session->references == 0)
        free(session);
}

enum status_code session_enter(struct session *session, struct status *status)
{
    if (!session_retain(session))
        return STATUS_OK;
    struct admission *admission = session->admission;
    const bool too_many = ++admission->unfinished > admission->limit;
    if (++session->unfinished > admission->session_limit)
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
    session->admission->unfinished--;
    session->unfinished--;
    session_release(session);
}
