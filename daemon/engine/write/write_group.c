#include "daemon/engine/write/write_group.h"

#include <string.h>

#include "common/base/memory/host_memory.h"
#include "daemon/engine/write/carry.h"
#include "daemon/store/expiry.h"

#define FULL_BYTES (UINT64_C(8) << 20)

struct joint_group {
    struct pending_write *logged;
    struct optional *previous; /* each table's position before its write */
    void *room;
};

void write_group_init(struct write_group *group, struct lane *lane)
{
    group->lane = lane;
    group->count = 0;
    group->bytes = 0;
    group->writes = group->own_writes;
    group->stagings = group->own_stagings;
    group->joint = NULL;
}

bool write_group_init_joint(struct write_group *group, struct lane *lane, size_t count,
                            struct arena *arena)
{
    write_group_init(group, lane);
    struct joint_group *joint = group->joint = arena_alloc(arena, 1, sizeof *joint);
    if (!joint)
        return false;
    group->writes = arena_alloc(arena, count, sizeof *group->writes);
    group->stagings = arena_alloc(arena, count, sizeof *group->stagings);
    joint->logged = arena_alloc(arena, count, sizeof *joint->logged);
    joint->previous = arena_alloc(arena, count, sizeof *joint->previous);
    joint->room = arena_alloc(arena, write_joint_bytes(count), 1);
    return group->writes && group->stagings && joint->logged && joint->previous && joint->room;
}

bool write_group_is_full(const struct write_group *group)
{
    const size_t most = group->lane->context->state ? STATE_GROUP_WRITES : 1;
    return group->count == most || group->bytes >= FULL_BYTES;
}

static bool has_write_to(const struct pending_write *first, const struct pending_write *end,
                         const struct table *table)
{
    while (first < end && first->table != table)
        first++;
    return first < end;
}

/* Expired rows go first, so that no write builds on one. */
static enum status_code prepare(struct write_group *group, struct pending_write *write,
                                struct staging *staging)
{
    struct lane *lane = group->lane;
    struct table *table = write->table;
    const struct write_args *args = &staging->request->args.write;
    const uint64_t uptime_ns = args->uptime_ns.given ? args->uptime_ns.value : table_clock_uptime();
    if (table->host.order.kept && !has_write_to(group->writes, write, table))
        TRY(expiry_enforce(lane->store, lane->stream, table, uptime_ns, &staging->request->status));
    TRY(update_prepare(staging, table, group->writes, group->count, &write->batch));
    expiry_stamp(table, &write->batch, args->delta || tensor_given(&args->values), uptime_ns);
    return STATUS_OK;
}

/* After this, applying the write cannot fail for want of memory. */
static enum status_code reserve(struct write_group *group, struct pending_write *write,
                                struct staging *staging)
{
    struct lane *lane = group->lane;
    uint64_t earlier_additions = 0;
    write->version = write->table->version + 1;
    for (const struct pending_write *earlier = group->writes; earlier < write; earlier++) {
        if (earlier->table == write->table) {
            earlier_additions += earlier->batch.additions;
            write->version++;
        }
    }
    return write_reserve(lane->store, lane->stream, write->table, &write->batch, earlier_additions,
                         &staging->lease, &staging->request->status);
}

struct optional write_group_position(const struct write_group *group, const struct table *table,
                                     const char *source)
{
    for (size_t i = group->count; source && i-- > 0;) {
        const struct source_position pending = group->writes[i].batch.position;
        if (group->writes[i].table == table && pending.source &&
            strcmp(pending.source, source) == 0)
            return (struct optional){true, pending.position};
    }
    return table_position(table, source);
}

/* A repeat is answered only once the first is on disk, and a table has room for one new source. */
static bool must_wait(const struct write_group *group, const struct table *table,
                      struct source_position position)
{
    if (!position.source || group->count == 0 || group->joint || table_has_had(table, position))
        return false;
    return !table_position(table, position.source).given ||
           position.position <= write_group_position(group, table, position.source).value;
}

struct write_result write_result_of(const struct table *table)
{
    return (struct write_result){.version = table->version,
                                 .generation = table->generation,
                                 .rows = table->stats.rows,
                                 .dim = table->host.format.dim};
}

static void join(struct write_group *group, struct request *request, struct table *table)
{
    struct lane *lane = group->lane;
    struct pending_write *write = &group->writes[group->count];
    struct staging *staging = &group->stagings[group->count];
    write->table = table;
    *staging = staging_for(lane, request, (struct out_range){0});
    const bool had_reserve = host_memory_use_reserve(request->kind == REQUEST_DELETE);
    enum status_code code = prepare(group, write, staging);
    if (code == STATUS_OK && (lane->context->state || group->joint))
        code = reserve(group, write, staging);
    host_memory_use_reserve(had_reserve);
    if (code == STATUS_OK) {
        group->count++;
        group->bytes += write_batch_bytes(write->table, &write->batch);
        return;
    }
    lease_end(&staging->lease);
    table_release(write->table);
    request_finish(request, code);
}

static enum status_code check_position(struct write_group *group, struct request *request,
                                       const struct table *table, bool *repeated)
{
    const struct write_args *args = &request->args.write;
    struct source_position position;
    TRY(update_check_position(args, &position, &request->status));
    if (must_wait(group, table, position))
        write_group_commit(group);
    *repeated = table_has_had(table, position);
    return *repeated ? STATUS_OK
                     : positions_check_last(args->source, args->if_position,
                                            write_group_position(group, table, args->source).value,
                                            &request->status);
}

void write_group_add(struct write_group *group, struct request *request, struct table *table)
{
    bool repeated = false;
    const enum status_code code = check_position(group, request, table, &repeated);
    if (code == STATUS_OK && !repeated) {
        join(group, request, table);
        return;
    }
    request->result.write = write_result_of(table);
    request->result.write.repeated = repeated;
    table_release(table);
    request_finish(request, code);
}

static void note_applied(const struct pending_write *write, struct staging *staging,
                         struct optional previous)
{
    struct write_result *result = &staging->request->result.write;
    *result = write_result_of(write->table);
    result->missing = write->batch.missing;
    if (!staging->request->args.write.is_sweep)
        table_note_write(write->table, write_batch_ids(&write->batch));
    carry_write(staging, write->table, previous);
}

static enum status_code apply(const struct pending_write *write, struct staging *staging)
{
    struct lane *lane = staging->lane;
    struct table *table = write->table;
    const struct optional previous = table_position(table, write->batch.position.source);
    TRY(write_apply(lane->store, lane->stream, table, &write->batch, &staging->request->status));
    note_applied(write, staging, previous);
    return STATUS_OK;
}

static enum status_code log_writes(const struct write_group *group, struct status *status)
{
    struct pending_write own[STATE_GROUP_WRITES];
    struct pending_write *logged = group->joint ? group->joint->logged : own;
    size_t count = 0;
    for (size_t i = 0; i < group->count; i++)
        if (!table_is_temporary(group->writes[i].table))
            logged[count++] = group->writes[i];
    return count == 0 ? STATUS_OK
                      : state_commit_writes(group->lane->context->state, logged, count, status);
}

static void finish(const struct pending_write *write, struct staging *staging,
                   enum status_code code)
{
    lease_end(&staging->lease);
    table_release(write->table);
    request_finish(staging->request, code);
}

static void cancel(const struct pending_write *write, struct staging *staging,
                   const struct status *failure)
{
    staging->request->status = *failure;
    write_cancel(write->table, &write->batch);
    finish(write, staging, failure->code);
}

/* After a table's last write. That stands whatever this does, and a sweep tries again. */
static void displace_rows(const struct write_group *group, const struct pending_write *write)
{
    if (write->table->host.order.kept &&
        !has_write_to(write + 1, group->writes + group->count, write->table))
        expiry_end_writes(group->lane->store, group->lane->stream, write->table,
                          &(struct status){0});
}

static void apply_jointly(const struct write_group *group)
{
    const struct joint_group *joint = group->joint;
    const struct pending_write *writes = group->writes;
    struct status failure;
    for (size_t i = 0; i < group->count; i++)
        joint->previous[i] = table_position(writes[i].table, writes[i].batch.position.source);
    const enum status_code code = write_apply_jointly(group->lane->store, group->lane->stream,
                                                      writes, group->count, joint->room, &failure);
    for (size_t i = 0; i < group->count; i++) {
        if (code == STATUS_OK) {
            note_applied(&writes[i], &group->stagings[i], joint->previous[i]);
            displace_rows(group, &writes[i]);
        } else {
            group->stagings[i].request->status = failure;
        }
        finish(&writes[i], &group->stagings[i], code);
    }
}

void write_group_commit(struct write_group *group)
{
    struct status failure;
    const bool had_reserve = host_memory_use_reserve(true);
    const bool logged = log_writes(group, &failure) == STATUS_OK;
    if (logged && group->joint) {
        apply_jointly(group);
        group->count = 0;
    }
    for (size_t i = 0; i < group->count; i++) {
        const struct pending_write *write = &group->writes[i];
        struct staging *staging = &group->stagings[i];
        if (!logged && (!table_is_temporary(write->table) || group->joint)) {
            cancel(write, staging, &failure);
            continue;
        }
        const enum status_code code = apply(write, staging);
        if (code == STATUS_OK)
            displace_rows(group, write);
        finish(write, staging, code);
    }
    host_memory_use_reserve(had_reserve);
    write_group_init(group, group->lane);
}

void write_group_cancel(struct write_group *group, const struct status *failure)
{
    for (size_t i = 0; i < group->count; i++)
        cancel(&group->writes[i], &group->stagings[i], failure);
    write_group_init(group, group->lane);
}
