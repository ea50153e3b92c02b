/* The one step that may finish later. A lane hands a request over, and goes on with the next. A
 * deferred lane asks the backings, serves others meanwhile, and resumes it once all have answered.
 *
 * A miss, in a bounded table:
 *  1. A lookup comes here only if ids are missing; see find_misses.c. If a small one knows that
 *     before its gather, it takes steps 2 and 3 on its own lane, and then gathers its other tables.
 *     A prefetch and a search always come here first.
 *  2. Ask: the distinct ids are listed in a fetch buffer for each table. No eviction can take a row
 *     from that, and it may hold more rows than the table. A lookup first tries to do with row
 *     references to the local ones.
 *  3. backing_read() copies the local rows, and gives the other ids to the backing's `fetch`.
 *  4. The backing's thread merges those with the fetches in flight, reads the rest, fills them in,
 *     and admits some to the table; see inflight.h.
 *  5. Resume: a lookup gathers with its buffers. A search goes back to its lane, and runs on
 *     them. A prefetch goes back to its lane, and finds the rows admitted.
 *
 * A write, to any table with a backing:
 *  1. Ask: it is checked and encoded as the write lane would, and given to the backing's `commit`.
 *  2. If it builds on its rows, the backing first reads those and hands it back, and the lane
 *     computes the new ones. That is repeated while other writes get in between.
 *  3. The backing stores it, and applies it to the table.
 *  4. Resume: the request is finished.
 *
 * What can go wrong:
 *  - The table is replaced. The answer is `conflict`, and the request asks again, of the successor,
 *    unless it has named a generation. A lookup also asks again if a row that it refers to is gone.
 *  - A joint write comes between a lookup's gather and its read of a table on disk. The lookup asks
 *    again, and then does both under one hold of the locks; see regather.c.
 *  - The table is dropped, or the backing fails or is late. The request fails with the table's
 *    name and the cause. For a write, that says whether it may yet be applied.
 *  - Asking fails, on a bad argument or for lack of memory. What was asked so far is awaited.
 *  - The daemon stops. No more requests are taken, and the backings fail those that wait.
 * Every way leads through `resume` to request_finish(), which frees all of this by end(). */
#include "daemon/engine/miss/deferred.h"

#include "daemon/engine/lane_kinds.h"

static void discard_buffers(struct deferred *deferred)
{
    for (struct fetch_buffer *buffer = deferred->buffers; buffer; buffer = buffer->next) {
        id_map_free(&buffer->places);
        table_release(buffer->stand_in);
        table_release(buffer->table);
    }
    deferred->buffers = NULL;
    lease_end(&deferred->staging.lease);
}

static void end(struct request *request)
{
    struct deferred *deferred = request->deferred;
    request->deferred = NULL;
    request->done = deferred->done;
    discard_buffers(deferred);
    backing_leave(deferred->staging.lane->store);
    request->done(request);
}

/* True if a table has been replaced. Otherwise the request's status tells how the misses went. */
static bool are_buffers_outdated(struct deferred *deferred)
{
    struct status *status = &deferred->staging.request->status;
    bool outdated = false;
    for (struct fetch_buffer *buffer = deferred->buffers; buffer && status->code == STATUS_OK;
         buffer = buffer->next) {
        if (buffer->miss->status.code == STATUS_CONFLICT) {
            outdated = true;
        } else if (buffer->miss->status.code != STATUS_OK) {
            *status = buffer->miss->status;
            backing_blame(buffer->table->name, status);
        }
    }
    return outdated && status->code == STATUS_OK;
}

static void ask(struct deferred *deferred);

static void resume(struct deferred *deferred)
{
    if (!are_buffers_outdated(deferred) && deferred->kind->resume(deferred))
        return;
    discard_buffers(deferred);
    deferred->awaited = 1;
    ask(deferred);
}

void deferred_answer(struct deferred *deferred)
{
    if (--deferred->awaited == 0)
        deferred_continue(deferred, resume);
}

static void on_read(struct backing_miss *miss)
{
    deferred_answer(miss->context);
}

enum status_code deferred_read(struct deferred *deferred, struct fetch_buffer *buffer)
{
    struct staging *staging = &deferred->staging;
    struct table *table = buffer->table;
    const struct row_set listed = buffer->set;
    id_map_free(&buffer->places);
    if (!deferred->kind->only_admits) {
        TRY(row_set_open(&buffer->set, listed.count, table->host.format.stride, &staging->lease,
                         &staging->request->status));
        for (uint64_t i = 0; i < listed.count; i++)
            row_set_add(&buffer->set, listed.ids[i]);
    }
    struct backing_miss *miss = buffer->miss =
        backing_miss_make(table, &buffer->set, &staging->lease, &staging->request->status);
    if (!miss)
        return STATUS_OUT_OF_MEMORY;
    miss->has_no_local = buffer->row_refs.list && !table->options.fallback_id.given;
    miss->done = on_read;
    miss->context = deferred;
    deferred->awaited++;
    backing_read(miss);
    return STATUS_OK;
}

/* The slow lock keeps a writer waiting where it holds up no lookup. */
static void lock_and_read(struct deferred *deferred, struct fetch_buffer *buffer)
{
    table_read_lock(buffer->table, TABLE_SLOW);
    deferred_read(deferred, buffer);
    table_read_unlock(buffer->table, TABLE_SLOW);
}

static void ask(struct deferred *deferred)
{
    const struct status *status = &deferred->staging.request->status;
    deferred->kind->ask(deferred);
    for (struct fetch_buffer *buffer = deferred->buffers; buffer && status->code == STATUS_OK;
         buffer = buffer->next)
        if (!buffer->miss)
            lock_and_read(deferred, buffer);
    if (--deferred->awaited == 0)
        resume(deferred);
}

/* A heavy request keeps off the lanes of the small ones here too. */
static enum lane_name deferred_lane(const struct lane_kind *from)
{
    if (from->bulk)
        return from->on_host ? LANE_BULK_HOST : LANE_BULK_LOOKUP;
    return from->on_host ? LANE_HOST_DEFERRED : LANE_DEFERRED;
}

struct deferred *deferred_open(struct lane *from, struct request *request,
                               const struct deferred_kind *kind, void *subject)
{
    struct lane *lane = lane_beside(from, deferred_lane(from->kind));
    struct staging staging = staging_for(lane, request, (struct out_range){0});
    struct deferred *deferred = staging_host_alloc(&staging, 1, kind->size);
    if (!deferred || backing_enter(lane->store, &request->status) != STATUS_OK)
        return NULL;
    *deferred = (struct deferred){
        .staging = staging, .kind = kind, .subject = subject, .awaited = 1, .done = request->done};
    request->deferred = deferred;
    request->done = end;
    return deferred;
}

void deferred_ask(struct deferred *deferred)
{
    deferred_continue(deferred, ask);
}

bool deferred_start(struct lane *from, struct request *request, const struct deferred_kind *kind,
                    void *subject)
{
    struct deferred *deferred = deferred_open(from, request, kind, subject);
    if (deferred)
        deferred_ask(deferred);
    return deferred != NULL;
}

void deferred_continue(struct deferred *deferred, void (*step)(struct deferred *deferred))
{
    deferred->step = step;
    deferred->staging.request->next = NULL;
    lane_push(deferred->staging.lane, deferred->staging.request);
}

void deferred_serve(struct lane *lane, struct request *request)
{
    (void)lane;
    request->deferred->step(request->deferred);
    lane_note_progress();
}

bool deferred_hand_on(struct deferred *deferred, enum lane_name to)
{
    struct request *request = deferred->staging.request;
    request->next = NULL;
    if (request->status.code == STATUS_OK)
        lane_push(lane_beside(deferred->staging.lane, to), request);
    else
        request_finish(request, request->status.code);
    return true;
}

enum status_code deferred_follow(struct deferred *deferred, struct table **table,
                                 struct optional if_generation)
{
    while ((*table)->successor)
        *table = (*table)->successor;
    return table_check_generation(*table, if_generation, &deferred->staging.request->status);
}

/* A search reads a table on disk by itself. */
bool read_through_takes(struct lane *lane, struct request *request, const char *name,
                        const struct deferred_kind *kind)
{
    struct table *table;
    struct status ignored;
    if (!lane->store->has_had_bounded || request->deferred || !name ||
        store_find(lane->store, request_owner(request), name, (struct optional){0}, &table,
                   &ignored) != STATUS_OK)
        return false;
    const bool bounded = table_is_bounded(kind->only_admits ? table_for_lookups(table) : table);
    table_release(table);
    if (bounded && !deferred_start(lane, request, kind, NULL))
        request_finish(request, request->status.code);
    return bounded;
}
