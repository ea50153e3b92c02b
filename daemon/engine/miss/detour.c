#include "daemon/engine/miss/detour.h"

/* A heavy request keeps off the lanes of the small ones here too. */
static enum lane_name detour_lane(const struct lane_role *from)
{
    if (from->bulk)
        return from->on_host ? LANE_BULK_HOST : LANE_BULK_LOOKUP;
    return from->on_host ? LANE_HOST_DETOUR : LANE_DETOUR;
}

void *detour_begin(struct lane *from, struct request *request, size_t size)
{
    struct lane_context *context = from->context;
    struct staging staging =
        staging_for(&context->lanes[detour_lane(from->role)], request, (struct out_range){0});
    struct detour *detour = staging_host_alloc(&staging, 1, size);
    if (!detour || remote_enter(context->remote, &request->status) != STATUS_OK)
        return NULL;
    *detour = (struct detour){.staging = staging, .remote = context->remote};
    request->timed.start_ns = 0;
    return request->detour = detour;
}

void detour_continue(struct detour *detour, void (*step)(struct detour *detour))
{
    detour->step = step;
    detour->staging.request->next = NULL;
    lane_push(detour->staging.lane, detour->staging.request);
}

void detour_serve(struct lane *lane, struct request *waiting)
{
    (void)lane;
    while (waiting) {
        struct detour *detour = waiting->detour;
        waiting = waiting->next;
        detour->step(detour);
        lane_note_progress();
    }
}

void detour_end(struct request *request)
{
    struct detour *detour = request->detour;
    request->detour = NULL;
    parcels_discard(detour);
    remote_leave(detour->remote);
}

bool detour_is_bounded(struct lane *lane, const struct request *request, const char *name)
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

enum status_code detour_follow(struct detour *detour, struct table **table,
                               struct optional if_generation)
{
    while ((*table)->successor)
        *table = (*table)->successor;
    return table_check_generation(*table, if_generation, &detour->staging.request->status);
}
