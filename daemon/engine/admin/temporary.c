#include "daemon/engine/admin/temporary.h"

#include <stdlib.h>

#include "daemon/engine/session.h"

enum status_code temporary_admit(const struct lane_context *context, struct request *request)
{
    if (request->kind != REQUEST_CREATE && request->kind != REQUEST_LOAD)
        return STATUS_OK;
    struct table_options *options = request->kind == REQUEST_CREATE ? &request->args.create.options
                                                                    : &request->args.load.options;
    if (!options->temporary)
        return STATUS_OK;
    if (!request->session)
        return status_fail(&request->status, STATUS_BAD_REQUEST,
                           "a temporary table needs a connection to belong to");
    if (options->remote && !context->remote)
        return status_fail(&request->status, STATUS_BAD_REQUEST,
                           "remote needs a daemon that was started with --remote");
    request->session->ends_in = context->ended_sessions;
    if (options->remote) {
        options->once_renamed.remote = true;
        options->once_renamed.host_rows = options->host_rows;
        options->remote = false;
        options->host_rows = (struct optional){0};
    }
    return STATUS_OK;
}

/* A session could not see a public table behind a temporary one of its own, so the name means that.
 */
uint64_t temporary_owner(struct lane *lane, const struct request *request, const char *name,
                         const struct table_options *options)
{
    const uint64_t owner = request_owner(request);
    return options->temporary || store_peek(lane->store, owner, name).temporary ? owner
                                                                                : OWNER_PUBLIC;
}

/* Nobody can write to them any more, so they need none of the writers' locks. */
static void drop_tables(struct store *store, uint64_t owner)
{
    for (struct table *table; (table = store_any_temporary(store, owner));) {
        store_drop(store, table);
        table_release(table);
    }
}

void temporary_end_sessions(const struct lane_context *context)
{
    struct session *session = atomic_exchange(&context->ended_sessions->first, NULL);
    for (struct session *next; session; session = next) {
        next = session->next_ended;
        drop_tables(context->store, session->owner);
        free(session);
    }
}

uint64_t temporary_tend(struct lane *lane)
{
    temporary_end_sessions(lane->context);
    return 0;
}
