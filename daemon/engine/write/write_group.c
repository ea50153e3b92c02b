#include "daemon/engine/write/write_group.h"

#include <string.h>

#include "common/base/memory/host_memory.h"
#include "daemon/engine/write/carry.h"

#define FULL_BYTES (UINT64_C(8) << 20)

void write_group_init(struct write_group *group, struct lane *lane)
{
    group->lane = lane;
    group->count = 0;
    group->bytes = 0;
}

bool write_group_is_full(const struct write_group *group)
{
    const size_t most = group->lane->context->state ? STATE_GROUP_WRITES : 1;
    return group->count == most || group->bytes >= FULL_BYTES;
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
    if (!position.source || group->count == 0 || table_has_had(table, position))
        return false;
    return !table_position(table, position.source).given ||
           position.position <= write_group_position(group, table, position.source).value;
}

static struct write_result result_of(const struct table *table)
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
    enum status_code code =
        update_prepare(staging, table, group->writes, group->count, &write->batch);
    if (code == STATUS_OK && lane->context->state)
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
    request->result.write = result_of(table);
    request->result.write.repeated = repeated;
    table_release(table);
    request_finish(request, code);
}

static enum status_code apply(const struct pending_write *write, struct staging *staging)
{
    struct lane *lane = staging->lane;
    struct write_result *result = &staging->request->result.write;
    struct table *table = write->table;
    const struct optional previous = table_position(table, write->batch.position.source);
    TRY(write_apply(lane->store, lane->stream, table, &write->batch, &staging->request->status));
    *result = result_of(table);
    result->missing = write->batch.missing;
    table_note_write(table, write->batch.count);
    carry_write(staging, table, previous);
    return STATUS_OK;
}

static enum status_code log_writes(const struct write_group *group, struct status *status)
{
    struct pending_write logged[STATE_GROUP_WRITES];
    size_t count = 0;
    for (size_t i = 0; i < group->count; i++)
        if (!table_is_temporary(group->writes[i].table))
            logged[count++] = group->writes[i];
    return count == 0 ? STATUS_OK
                      : state_commit_writes(group->lane->context->state, logged, count, status);
}

void write_group_commit(struct write_group *group)
{
    struct status failure;
    const bool had_reserve = host_memory_use_reserve(true);
    const bool logged = log_writes(group, &failure) == STATUS_OK;
    for (size_t i = 0; i < group->count; i++) {
        const struct pending_write *write = &group->writes[i];
        struct staging *staging = &group->stagings[i];
        const bool applies = logged || table_is_temporary(write->table);
        if (!applies) {
            staging->request->status = failure;
            write_cancel(write->table, &write->batch);
        }
        const enum status_code code = applies ? apply(write, staging) : failure.code;
        lease_end(&staging->lease);
        table_release(write->table);
        request_finish(staging->request, code);
    }
    host_memory_use_reserve(had_reserve);
    write_group_init(group, group->lane);
}
