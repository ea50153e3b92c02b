/* update, delete and drop. Two lanes write to tables once they serve.
 *
 * Every request comes to the write lane, which commits them in groups. It passes on those that take
 * long to the bulk lane, which runs them one by one while the write lane goes on with the other
 * tables. A write to the table that the bulk lane is busy with follows it there, and so gets its
 * turn. So does a write that may have to wait for a heavy lookup, or for a table's disk,
 * and every write that is to be logged while the log is at its bound. */
#include "common/base/clock.h"
#include "common/base/memory/host_memory.h"
#include "daemon/engine/keys.h"
#include "daemon/engine/lane_kinds.h"
#include "daemon/engine/miss/deferred.h"
#include "daemon/engine/write/carry.h"
#include "daemon/engine/write/sweep.h"
#include "daemon/engine/write/update_attributes.h"
#include "daemon/engine/write/write_group.h"
#include "daemon/store/write/expiry.h"
#include "daemon/store/write/write.h"

/* Each takes milliseconds: writing more than the first, and freeing the second. */
#define BULK_WRITE_BYTES (UINT64_C(1) << 20)
#define BULK_DROP_BYTES (UINT64_C(64) << 20)
#define ATTRIBUTE_COST 4 /* Strings and sets are checked, copied and hashed. */

/* NULL if the request has been refused, and so finished. */
static struct table *find_table(struct lane *lane, struct request *request)
{
    const struct table_reference reference = request->args.write.table;
    struct table *table;
    const enum status_code code = store_find(lane->store, request_owner(request), reference.name,
                                             reference.if_generation, &table, &request->status);
    if (code == STATUS_OK)
        return table;
    request_finish(request, code);
    return NULL;
}

/* While no other thread writes to the table, unless that has a backing. */
static bool is_large(const struct request *request, const struct table *table)
{
    const struct write_args *args = &request->args.write;
    if (request->kind == REQUEST_DROP)
        return table->stats.host_bytes > BULK_DROP_BYTES || table->home->storing;
    const uint64_t id_bytes = sizeof(uint64_t) * (tensor_given(&args->tags) ? 2 : 1) +
                              (request->kind == REQUEST_UPDATE ? table->host.format.stride : 0);
    const uint64_t count = tensor_count(&args->ids);
    return count * id_bytes + keys_copy_bytes(&args->ids) +
                   ATTRIBUTE_COST * given_attributes_bytes(args->attributes) >
               BULK_WRITE_BYTES ||
           expiry_may_take_long(table, request->kind == REQUEST_UPDATE ? count : 0) ||
           (!table->backing && write_may_take_long(table, count, request->kind == REQUEST_DELETE));
}

static bool waits_for_disk(const struct request *request, const struct table *table)
{
    const struct write_args *args = &request->args.write;
    return request->kind == REQUEST_UPDATE &&
           table->home->write_may_wait(table, tensor_count(&args->ids),
                                       update_builds_on_rows(args));
}

static bool is_bulk(const struct request *request, const struct table *table)
{
    return is_large(request, table) || waits_for_disk(request, table) ||
           table_has_bulk_readers(table) || table_has_bulk_readers(table_for_lookups(table));
}

/* A heavy lookup that has ended may soon come again, but another table's bulk write is the surer
 * wait. */
static bool leaves_write_lane(const struct request *request, const struct table *table,
                              const struct table *bulk_table)
{
    if (!bulk_table)
        return is_bulk(request, table);
    return table == bulk_table || table->in_joint_write || table->locks.bulk_readers > 0 ||
           table_for_lookups(table)->locks.bulk_readers > 0 || is_large(request, table) ||
           waits_for_disk(request, table);
}

static bool lengthens_log(const struct request *request, const struct table *table)
{
    return request->kind != REQUEST_DROP && !table_is_temporary(table) && !table->backing;
}

/* These two take over the reference to the table. */

static void pass_on(struct lane *lane, enum lane_name to, struct request *request,
                    struct table *table)
{
    table_release(table);
    request->next = NULL;
    lane_push(lane_beside(lane, to), request);
}

static void drop(struct lane *lane, struct request *request, struct table *table)
{
    const bool public = !table_is_temporary(table);
    const bool had_reserve = host_memory_use_reserve(true);
    enum status_code code = STATUS_OK;
    if (table->backing)
        backing_drop(table->backing);
    else if (public)
        code = state_commit_drop(lane->context->state, table, &request->status);
    if (code == STATUS_OK && public)
        carry_forget(lane->context->carries, table->name);
    if (code == STATUS_OK)
        store_drop(lane->store, table);
    host_memory_use_reserve(had_reserve);
    table_release(table);
    request_finish(request, code);
}

/* A drop finds the group empty. */
static void take(struct write_group *group, struct request *request)
{
    struct lane *lane = group->lane;
    /* This comes first: the bulk lane may drop its table, and be done, right after that is found.
     */
    const struct table *bulk_table = lane->store->bulk_table;
    struct table *table = find_table(lane, request);
    if (!table)
        return;
    const bool waits_for_log =
        state_log_is_at_bound(lane->context->state) && lengthens_log(request, table);
    if (!table->backing && (waits_for_log || leaves_write_lane(request, table, bulk_table)))
        pass_on(lane, LANE_BULK_WRITE, request, table);
    else if (request->kind == REQUEST_DROP)
        drop(lane, request, table);
    else if (table->backing)
        write_through(lane, request, table);
    else
        write_group_add(group, request, table);
}

/* Those that arrive while the group is being prepared join it. Returns the requests that are left.
 */
static struct request *serve_group(struct lane *lane, struct request *waiting)
{
    struct write_group group;
    write_group_init(&group, lane);
    for (int taken = 0; waiting && taken < STATE_GROUP_WRITES; taken++) {
        struct request *request = waiting;
        if (request->kind == REQUEST_DROP && group.count > 0)
            break;
        waiting = request->next;
        take(&group, request);
        if (write_group_is_full(&group))
            break;
        if (!waiting)
            waiting = lane_take_round(lane);
    }
    write_group_commit(&group);
    return waiting;
}

void write_serve(struct lane *lane, struct request *waiting)
{
    while (waiting) {
        pthread_rwlock_rdlock(&lane->store->switching);
        waiting = serve_group(lane, waiting);
        pthread_rwlock_unlock(&lane->store->switching);
        if (waiting)
            sweep_tend(lane);
    }
}

/* Small writes that have come here for their table's sake still share a commit. None may wait
 * for a disk while other tables' writes are paused. */
static void add_companions(struct write_group *group, const struct table *table,
                           struct request **waiting)
{
    for (int taken = 1; *waiting && taken < STATE_GROUP_WRITES && !write_group_is_full(group);) {
        struct request *request = *waiting;
        const struct table_reference reference = request->args.write.table;
        struct table *found = NULL;
        struct status ignored;
        store_find(group->lane->store, request_owner(request), reference.name,
                   reference.if_generation, &found, &ignored);
        if (found != table || request->kind == REQUEST_DROP || is_large(request, table) ||
            (group->lane->store->bulk_table != table && waits_for_disk(request, table))) {
            table_release(found);
            return;
        }
        *waiting = request->next;
        write_group_add(group, request, found);
        taken++;
    }
}

static void write_alone(struct lane *lane, struct request *request, struct table *table,
                        struct request **waiting)
{
    if (table->backing) { /* The name has been joined since. */
        pass_on(lane, LANE_WRITE, request, table);
    } else if (request->kind == REQUEST_DROP) {
        drop(lane, request, table);
    } else {
        struct write_group group;
        const bool large = is_large(request, table);
        write_group_init(&group, lane);
        write_group_add(&group, request, table);
        if (!large && group.count > 0)
            add_companions(&group, table, waiting);
        write_group_commit(&group);
    }
}

/* A small write keeps the others paused, or they would follow it here without end. */
static void serve_alone(struct lane *lane, struct request *request, struct request **waiting)
{
    struct store *store = lane->store;
    store_pause_writes(store);
    struct table *table = find_table(lane, request);
    if (table && is_bulk(request, table)) {
        store_begin_bulk_write(store, table);
        write_alone(lane, request, table, waiting);
        store_end_bulk_write(store);
        return;
    }
    if (table)
        write_alone(lane, request, table, waiting);
    store_resume_writes(store);
}

/* The lane goes on meanwhile with drops, sweeps and temporary tables. */
static bool must_park(struct lane *lane, const struct request *request)
{
    if (!lane->parked && !state_log_holds_writes(lane->context->state))
        return false;
    struct table *table = NULL;
    store_find(lane->store, request_owner(request), request->args.write.table.name,
               (struct optional){0}, &table, &(struct status){0});
    const bool must = table && lengthens_log(request, table);
    table_release(table);
    return must;
}

void bulk_write_serve(struct lane *lane, struct request *waiting)
{
    struct request **end = &lane->parked;
    while (waiting) {
        struct request *request = waiting;
        waiting = request->next;
        if (!must_park(lane, request)) {
            serve_alone(lane, request, &waiting);
            continue;
        }
        while (*end)
            end = &(*end)->next;
        request->next = NULL;
        *end = request;
    }
}

uint64_t bulk_write_tend(struct lane *lane)
{
    struct request *parked = lane->parked;
    if (parked && !state_log_holds_writes(lane->context->state)) {
        lane->parked = NULL;
        bulk_write_serve(lane, parked);
    }
    return lane->parked ? clock_ns() + STATE_LOG_POLL_NS : 0;
}
