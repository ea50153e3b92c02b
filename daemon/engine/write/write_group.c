#include "daemon/engine/write/write_group.h"

#include <string.h>

#include "common/base/memory/host_memory.h"
#include "daemon/store/write/expiry.h"

#define FULL_BYTES (UINT64_C(8) << 20)

struct joint_group {
    struct pending_write *logged;
    void *room;
};

void write_group_init(struct write_group *group, struct lane *lane)
{
    group->lane = lane;
    group->count = group->applied = 0;
    group->bytes = 0;
    group->writes = group->own_writes;
    group->members = group->own_members;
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
    group->members = arena_alloc(arena, count, sizeof *group->members);
    joint->logged = arena_alloc(arena, count, sizeof *joint->logged);
    joint->room = arena_alloc(arena, write_joint_bytes(count), 1);
    return group->writes && group->members && joint->logged && joint->room;
}

bool write_group_is_full(const struct write_group *group)
{
    const size_t most = group->lane->context->state ? STATE_GROUP_WRITES : 1;
    return group->count == most || group->bytes >= FULL_BYTES;
}

static size_t count_writes_to(const struct write_group *group, size_t begin, size_t end,
                              const struct table *table)
{
    size_t count = 0;
    for (size_t i = begin; i < end; i++)
        count += group->writes[i].table == table;
    return count;
}

static uint64_t count_pending_rows(const struct write_group *group, const struct table *table)
{
    uint64_t rows = 0;
    for (size_t i = group->applied; i < group->count; i++)
        if (group->writes[i].table == table && group->writes[i].batch.rows)
            rows += group->writes[i].batch.count;
    return rows;
}

/* Expired rows go first, so that no write builds on one. Nor may it build on a row that the group
 * has yet to displace: it is then `early`, and is not stamped. */
static enum status_code prepare(struct write_group *group, struct pending_write *write,
                                struct staging *staging, bool *early)
{
    struct lane *lane = group->lane;
    struct table *table = write->table;
    const struct write_args *args = &staging->request->args.write;
    const uint64_t uptime_ns = args->uptime_ns.given ? args->uptime_ns.value : table_clock_uptime();
    const size_t earlier = count_writes_to(group, group->applied, group->count, table);
    write->version = table->version + earlier + 1;
    if (earlier == 0)
        TRY(expiry_enforce(lane->store, &lane->streams, table, uptime_ns,
                           &staging->request->status));
    TRY(update_prepare(staging, table, group->writes + group->applied,
                       group->count - group->applied, &write->batch));
    *early =
        earlier > 0 && expiry_must_precede(table, &write->batch, count_pending_rows(group, table));
    if (!*early)
        expiry_stamp(table, &write->batch, args->delta || tensor_given(&args->values), uptime_ns);
    return STATUS_OK;
}

/* After this, applying the write cannot fail for want of memory. */
static enum status_code reserve(struct write_group *group, struct pending_write *write,
                                struct staging *staging)
{
    struct lane *lane = group->lane;
    uint64_t earlier_additions = 0;
    for (size_t i = group->applied; i < group->count; i++)
        if (group->writes[i].table == write->table)
            earlier_additions += group->writes[i].batch.additions;
    return write_reserve(lane->store, &lane->streams, write->table, &write->batch,
                         earlier_additions, &staging->lease, &staging->request->status);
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

/* False, with nothing done, if the group has to be committed first. */
static bool join(struct write_group *group, struct request *request, struct table *table)
{
    struct lane *lane = group->lane;
    struct pending_write *write = &group->writes[group->count];
    struct group_member *member = &group->members[group->count];
    struct staging *staging = &member->staging;
    write->table = table;
    *staging = staging_for(lane, request, (struct out_range){0});
    member->origin = (struct write_origin){
        .group_base = table->version,
        .position = write_group_position(group, table, request->args.write.source)};
    const bool had_reserve = host_memory_use_reserve(request->kind == REQUEST_DELETE);
    bool early = false;
    enum status_code code = prepare(group, write, staging, &early);
    if (code == STATUS_OK && !early && (lane->context->state || group->joint))
        code = reserve(group, write, staging);
    host_memory_use_reserve(had_reserve);
    if (code == STATUS_OK && !early) {
        group->count++;
        group->bytes += write_batch_bytes(write->table, &write->batch);
        return true;
    }
    lease_end(&staging->lease);
    if (early)
        return false;
    table_release(write->table);
    request_finish(request, code);
    return true;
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
        while (!join(group, request, table))
            write_group_commit(group);
        return;
    }
    request->result.write = write_result_of(table);
    request->result.write.repeated = repeated;
    table_release(table);
    request_finish(request, code);
}

/* Rows are displaced after a table's last write. That stands whatever becomes of this, and a sweep
 * tries again. */
static void note_applied(const struct write_group *group, size_t which)
{
    const struct pending_write *write = &group->writes[which];
    struct group_member *member = &group->members[which];
    struct request *request = member->staging.request;
    if (count_writes_to(group, which + 1, group->count, write->table) == 0)
        expiry_end_writes(group->lane->store, &group->lane->streams, write->table,
                          &(struct status){0});
    request->status.code = STATUS_OK;
    request->result.write = write_result_of(write->table);
    request->result.write.missing = write->batch.missing;
    if (!request->args.write.is_sweep && write_batch_ids(&write->batch) > 0)
        table_note_write(write->table, write_batch_ids(&write->batch));
    carry_write(&member->staging, write->table, member->origin);
}

/* These two leave each write's outcome in its request's status. */

static void apply(const struct write_group *group, size_t which)
{
    const struct pending_write *write = &group->writes[which];
    if (write_apply(group->lane->store, &group->lane->streams, write->table, &write->batch,
                    &group->members[which].staging.request->status) == STATUS_OK)
        note_applied(group, which);
}

static void apply_jointly(struct write_group *group)
{
    struct status failure;
    const enum status_code code =
        write_apply_jointly(group->lane->store, &group->lane->streams, group->writes, group->count,
                            group->joint->room, &failure);
    for (; group->applied < group->count; group->applied++) {
        if (code == STATUS_OK)
            note_applied(group, group->applied);
        else
            group->members[group->applied].staging.request->status = failure;
    }
}

void write_group_apply_ahead(struct write_group *group)
{
    const bool had_reserve = host_memory_use_reserve(true);
    while (group->applied < group->count)
        apply(group, group->applied++);
    host_memory_use_reserve(had_reserve);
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

static void cancel(const struct write_group *group, size_t which, const struct status *failure)
{
    group->members[which].staging.request->status = *failure;
    if (which >= group->applied)
        write_cancel(group->writes[which].table, &group->writes[which].batch);
}

static void finish(const struct write_group *group, size_t which)
{
    struct staging *staging = &group->members[which].staging;
    lease_end(&staging->lease);
    table_release(group->writes[which].table);
    request_finish(staging->request, staging->request->status.code);
}

/* A write is answered only once the rows that it displaces have gone. */
static bool can_finish(const struct write_group *group, size_t which, size_t applied)
{
    const struct table *table = group->writes[which].table;
    return which < applied && (!table->options.max_rows.given ||
                               count_writes_to(group, applied, group->count, table) == 0);
}

void write_group_commit(struct write_group *group)
{
    struct status failure;
    const bool had_reserve = host_memory_use_reserve(true);
    const bool logged = log_writes(group, &failure) == STATUS_OK;
    if (logged && group->joint)
        apply_jointly(group);
    for (size_t i = 0, finished = 0; i < group->count; i++) {
        if (!logged && (group->joint || !table_is_temporary(group->writes[i].table)))
            cancel(group, i, &failure);
        else if (i >= group->applied)
            apply(group, i);
        while (finished < group->count && can_finish(group, finished, i + 1))
            finish(group, finished++);
    }
    host_memory_use_reserve(had_reserve);
    write_group_init(group, group->lane);
}

void write_group_cancel(struct write_group *group, const struct status *failure)
{
    for (size_t i = 0; i < group->count; i++) {
        cancel(group, i, failure);
        finish(group, i);
    }
    write_group_init(group, group->lane);
}
