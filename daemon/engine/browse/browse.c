#include "daemon/engine/browse/browse.h"

#include <inttypes.h>

#include "daemon/engine/lane_kinds.h"

enum status_code browse_check_count(const struct staging *staging, const char *argument,
                                    uint64_t count)
{
    const uint64_t most = staging->lane->limits->ids;
    if (count <= most)
        return STATUS_OK;
    return status_fail(&staging->request->status, STATUS_TOO_LARGE,
                       "%s has %" PRIu64 " entries, and the limit is %" PRIu64, argument, count,
                       most);
}

enum status_code browse_locked(struct staging *staging, struct table *table, uint64_t rows,
                               enum status_code (*read)(struct staging *staging,
                                                        const struct table *table))
{
    struct status *status = &staging->request->status;
    if (table_is_bounded(table))
        return status_fail(status, STATUS_BAD_REQUEST,
                           "%s needs all of a table in host memory, but table \"%s\" has host_rows",
                           staging->request->kind == REQUEST_GET ? "get" : "scan", table->name);
    const enum table_lock lock = rows > BROWSE_LIGHT_ROWS ? TABLE_BULK : TABLE_SLOW;
    table_read_lock(table, lock);
    enum status_code code = table_check_alive(table, status);
    if (code == STATUS_OK)
        code = read(staging, table);
    table_read_unlock(table, lock);
    return code;
}

static enum status_code
browse(struct lane *lane, struct request *request, struct table_reference name,
       enum status_code (*answer)(struct staging *staging, struct table *table))
{
    struct table *table;
    TRY(store_keep(lane->store, request_owner(request), name.name, name.if_generation, &table,
                   &request->status));
    struct staging staging = staging_for(lane, request, (struct out_range){0});
    const enum status_code code = answer(&staging, table);
    lease_end(&staging.lease);
    table_let_go(table);
    return code;
}

static enum status_code run(struct lane *lane, struct request *request)
{
    if (request->kind == REQUEST_GET)
        return browse(lane, request, request->args.get.table, browse_get);
    if (request->kind == REQUEST_SCAN)
        return browse(lane, request, request->args.scan.table, browse_scan);
    return browse(lane, request, request->args.labels.table, browse_labels);
}

void browse_serve(struct lane *lane, struct request *request)
{
    request_finish(request, run(lane, request));
}
