/* prefetch and release. A prefetch runs the cache pipeline on its own lane, beside the lookups, and
 * keeps what it found in a ticket. */
#include <stdlib.h>

#include "daemon/engine/cache/pipeline.h"
#include "daemon/engine/cache/tickets.h"
#include "daemon/engine/lane_kinds.h"
#include "daemon/engine/lookup/bounds.h"
#include "daemon/engine/miss/deferred.h"

static enum status_code locate(struct staging *staging, struct ticket *ticket)
{
    struct request *request = staging->request;
    const uint32_t count = ticket->list.count;
    struct feature **features = staging_host_alloc(staging, count, sizeof(struct feature *));
    struct table **tables = staging_host_alloc(staging, count, sizeof(struct table *));
    if (!features || !tables)
        return STATUS_OUT_OF_MEMORY;
    for (uint32_t i = 0; i < count; i++)
        features[i] = &ticket->list.features[i];

    struct pipeline pipeline = {.lane = staging->lane, .keep = &staging->lease, .prefetch = true};
    const struct locked_tables locks =
        features_lock(staging->lane, features, count, TABLE_SLOW, tables);
    if (request->status.code == STATUS_OK)
        pipeline_run(&pipeline, features, count, &request->status);
    for (uint32_t i = 0; i < count; i++)
        bounds_judge(&ticket->list.features[i]);
    features_unlock(&locks);
    for (uint32_t i = 0; i < count; i++) {
        struct feature *feature = &ticket->list.features[i];
        feature->given_ids.dtype = DTYPE_INT64;
        feature->given_ids.memory = MEMORY_DEVICE;
        feature->given_ids.data = (void *)feature->gather.ids.data;
    }

    ticket->line_locks = pipeline.line_locks;
    request->result.prefetch =
        (struct prefetch_result){.unique = pipeline.unique, .fetched = pipeline.fetched};
    return request->status.code;
}

static enum status_code prefetch(struct lane *lane, struct request *request)
{
    const bool locks = !request->args.lookup.unlocked;
    if (locks)
        TRY(tickets_check_room(lane, request->session, &request->status));
    struct ticket *ticket = calloc(1, sizeof *ticket);
    if (!ticket)
        return status_fail(&request->status, STATUS_OUT_OF_MEMORY, "cannot allocate a ticket");

    struct staging staging = staging_for(lane, request, (struct out_range){0});
    staging.keeps = locks;
    enum status_code code = features_prepare(&staging, &ticket->list);
    if (code == STATUS_OK)
        code = locate(&staging, ticket);
    if (code != STATUS_OK) {
        struct status ignored;
        lane->ops->wait(lane->stream, &ignored);
    }
    ticket->lease = staging.lease;
    if (code == STATUS_OK && locks)
        request->result.prefetch.ticket =
            (struct optional){true, ticket_issue(lane, request->session, ticket)};
    else
        ticket_end(lane, ticket);
    return code;
}

static enum status_code run(struct lane *lane, struct request *request)
{
    if (request->kind == REQUEST_PREFETCH)
        return prefetch(lane, request);
    struct ticket *ticket;
    TRY(ticket_take(lane, request, &ticket));
    ticket_end(lane, ticket);
    return STATUS_OK;
}

void prefetch_serve(struct lane *lane, struct request *request)
{
    if (!read_through_takes_prefetch(lane, request))
        request_finish(request, run(lane, request));
}
