#include "daemon/engine/write/sweep.h"

#include "common/base/clock.h"
#include "daemon/engine/write/write_group.h"
#include "daemon/store/write/expiry.h"

#define INTERVAL_NS UINT64_C(250000000)

struct sweep {
    struct write_group group;
    struct request requests[STATE_GROUP_WRITES];
};

/* A reference to the next table that keeps times, from `*place` in the catalogue on, or NULL. One
 * that a change of the catalogue makes it miss is found the next time. */
static struct table *next_table(struct store *store, size_t *place)
{
    struct table *found = NULL;
    pthread_mutex_lock(&store->mutex);
    for (; !found && *place < store->table_count; ++*place)
        if (store->tables[*place]->host.order.kept)
            found = table_retain(store->tables[*place]);
    pthread_mutex_unlock(&store->mutex);
    return found;
}

/* The state reports a disk that refuses, and the table stays due. */
static void end_request(struct request *request)
{
    static struct log_limit limit;
    const enum status_code code = request->status.code;
    if (code != STATUS_OK && code != STATUS_UNAVAILABLE && log_allow(&limit))
        log_write(LOG_LEVEL_WARNING, "expired rows have to wait: %s", request->status.message);
    arena_clear(&request->arena);
}

static void add(struct sweep *sweep, struct table *table)
{
    static int64_t no_ids;
    static struct slice no_keys;
    struct request *request = &sweep->requests[sweep->group.count];
    *request = (struct request){.kind = REQUEST_DELETE,
                                .args.write = {.ids = {.dtype = DTYPE_INT64,
                                                       .rank = 1,
                                                       .data = &no_ids,
                                                       .keys = table->host.keyed ? &no_keys : NULL},
                                               .is_sweep = true},
                                .done = end_request};
    write_group_add(&sweep->group, request, table_retain(table));
    if (write_group_is_full(&sweep->group))
        write_group_commit(&sweep->group);
}

static void pass_on(const struct lane_context *context, struct table *table)
{
    table->expiry.passed_on = context->sweeps->passed_on = true;
    lane_rouse(context_lane(context, LANE_BULK_WRITE, 0));
}

static void consider(struct sweep *sweep, struct table *table, const struct table *bulk_table)
{
    const bool is_ours =
        table != bulk_table && !table->in_joint_write && !table_is_temporary(table);
    if (is_ours && !expiry_is_due(table))
        return;
    if (is_ours && !table_has_bulk_readers(table) && !write_may_take_long(table, 0, true) &&
        !expiry_may_take_long(table, 0))
        add(sweep, table);
    else
        pass_on(sweep->group.lane->context, table);
}

/* False if no table keeps times. */
static bool sweep_tables(struct lane *lane)
{
    struct store *store = lane->store;
    struct sweep sweep;
    bool any = false;
    write_group_init(&sweep.group, lane);
    pthread_rwlock_rdlock(&store->switching);
    const struct table *bulk_table = store->bulk_table; /* before it can drop one that is found */
    size_t place = 0;
    for (struct table *table; (table = next_table(store, &place)); table_release(table)) {
        consider(&sweep, table, bulk_table);
        any = true;
    }
    write_group_commit(&sweep.group);
    pthread_rwlock_unlock(&store->switching);
    return any;
}

uint64_t sweep_tend(struct lane *lane)
{
    struct sweeps *sweeps = lane->context->sweeps;
    if (!sweeps->wanted || !sweeps->started || lane->store->closing)
        return 0;
    const uint64_t now_ns = clock_ns();
    if (now_ns >= sweeps->next_ns) {
        sweeps->next_ns = now_ns + INTERVAL_NS;
        sweeps->wanted = false;
        if (sweep_tables(lane))
            sweeps->wanted = true;
    }
    return sweeps->wanted ? max_u64(sweeps->next_ns, now_ns) : 0;
}

static void sweep_alone(struct lane *lane, struct table *table)
{
    struct store *store = lane->store;
    store_pause_writes(store);
    if (table->successor || table->dropped || !expiry_is_due(table)) {
        store_resume_writes(store);
        return;
    }
    struct sweep sweep;
    store_begin_bulk_write(store, table);
    write_group_init(&sweep.group, lane);
    add(&sweep, table);
    write_group_commit(&sweep.group);
    store_end_bulk_write(store);
}

void sweep_tend_bulk(struct lane *lane)
{
    if (!atomic_exchange(&lane->context->sweeps->passed_on, false))
        return;
    size_t place = 0;
    for (struct table *table; (table = next_table(lane->store, &place)); table_release(table))
        if (atomic_exchange(&table->expiry.passed_on, false) && !lane->store->closing)
            sweep_alone(lane, table);
}

enum status_code sweep_new_table(struct lane *lane, struct table *table, struct status *status)
{
    struct sweep sweep;
    write_group_init(&sweep.group, lane);
    add(&sweep, table);
    write_group_commit(&sweep.group);
    *status = sweep.requests->status;
    return status->code;
}

void sweep_soon(const struct lane_context *context)
{
    context->sweeps->next_ns = 0;
    context->sweeps->wanted = true;
    lane_rouse(context_lane(context, LANE_WRITE, 0));
}

enum status_code sweep_start(struct lane *lane, struct status *status)
{
    struct store *store = lane->store;
    enum status_code code = STATUS_OK;
    size_t place = 0;
    store_pause_writes(store);
    for (struct table *table; code == STATUS_OK && (table = next_table(store, &place));
         table_release(table))
        code = expiry_enforce(store, &lane->streams, table, table_clock_uptime(), status);
    store_resume_writes(store);
    lane->context->sweeps->started = code == STATUS_OK;
    return code;
}
