#include "daemon/engine/miss/deferred.h"

/* A heavy request keeps off the lanes of the small ones here too. */
static enum lane_name deferred_lane(const struct lane_kind *from)
{
    if (from->bulk)
        return from->on_host ? LANE_BULK_HOST : LANE_BULK_LOOKUP;
    return from->on_host ? LANE_HOST_DEFERRED : LANE_DEFERRED;
}

void *deferred_begin(struct lane *from, struct request *request, size_t size)
{
    struct lane_context *context = from->context;
    struct staging staging =
        staging_for(&context->lanes[deferred_lane(from->kind)], request, (struct out_range){0});
    struct deferred *deferred = staging_host_alloc(&staging, 1, size);
    if (!deferred || remote_enter(context->remote, &request->status) != STATUS_OK)
        return NULL;
    *deferred = (struct deferred){.staging = staging, .remote = context->remote};
    request->timed.start_ns = 0;
    return request->deferred = deferred;
}

void deferred_continue(struct deferred *deferred, void (*step)(struct deferred *deferred))
{
    deferred->step = step;
    deferred->staging.request->next = NULL;
    lane_push(deferred->staging.lane, deferred->staging.request);
}

void deferred_serve(struct lane *lane, struct request *waiting)
{
    (void)lane;
    while (waiting) {
        struct deferred *deferred = waiting->deferred;
        waiting = waiting->next;
        deferred->step(deferred);
        lane_note_progress();
    }
}

void deferred_end(struct request *request)
{
    struct deferred *deferred = request->deferred;
    request->deferred = NULL;
    fetch_buffers_discard(deferred);
    remote_leave(deferred->remote);
}

bool read_through_applies(struct lane *lane, const struct request *request, const char *name)
{
    struct table *table;
    struct status ignored;
    if (!name || store_find(lane->store, request_owner(request), name, (struct optional){0}, &table,
                            &ignored) != STATUS_OK)
        return false;
    const bool bounded = table_is_bounded(table);
    table_release(table);
    return bounded;
}

enum status_code deferred_follow(struct deferred *deferred, struct table **table,
                                 struct optional if_generation)
{
    while ((*table)->successor)
        *table = (*table)->successor;
    return table_check_generation(*table, if_generation, &deferred->staging.request->status);
}
