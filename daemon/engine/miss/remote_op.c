#include "daemon/engine/miss/remote_op.h"

/* A heavy request keeps off the lanes of the small ones here too. */
static enum lane_name remote_op_lane(const struct lane_kind *from)
{
    if (from->bulk)
        return from->on_host ? LANE_BULK_HOST : LANE_BULK_LOOKUP;
    return from->on_host ? LANE_HOST_REMOTE_OP : LANE_REMOTE_OP;
}

void *remote_op_begin(struct lane *from, struct request *request, size_t size)
{
    struct lane_context *context = from->context;
    struct staging staging =
        staging_for(&context->lanes[remote_op_lane(from->kind)], request, (struct out_range){0});
    struct remote_op *remote_op = staging_host_alloc(&staging, 1, size);
    if (!remote_op || remote_enter(context->remote, &request->status) != STATUS_OK)
        return NULL;
    *remote_op = (struct remote_op){.staging = staging, .remote = context->remote};
    request->timed.start_ns = 0;
    return request->remote_op = remote_op;
}

void remote_op_continue(struct remote_op *remote_op, void (*step)(struct remote_op *remote_op))
{
    remote_op->step = step;
    remote_op->staging.request->next = NULL;
    lane_push(remote_op->staging.lane, remote_op->staging.request);
}

void remote_op_serve(struct lane *lane, struct request *waiting)
{
    (void)lane;
    while (waiting) {
        struct remote_op *remote_op = waiting->remote_op;
        waiting = waiting->next;
        remote_op->step(remote_op);
        lane_note_progress();
    }
}

void remote_op_end(struct request *request)
{
    struct remote_op *remote_op = request->remote_op;
    request->remote_op = NULL;
    fetch_buffers_discard(remote_op);
    remote_leave(remote_op->remote);
}

bool remote_op_is_bounded(struct lane *lane, const struct request *request, const char *name)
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

enum status_code remote_op_follow(struct remote_op *remote_op, struct table **table,
                                  struct optional if_generation)
{
    while ((*table)->successor)
        *table = (*table)->successor;
    return table_check_generation(*table, if_generation, &remote_op->staging.request->status);
}
